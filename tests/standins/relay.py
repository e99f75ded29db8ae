"""relay.py PORT: hands each connection to the socket on standard input on to that loopback port."""

import socket
import sys
from contextlib import suppress
from threading import Thread


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


listener = socket.socket(fileno=0)
while True:
    ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    for pair in (ends, ends[::-1]):
        Thread(target=copy, args=pair).start()
    del ends, pair
