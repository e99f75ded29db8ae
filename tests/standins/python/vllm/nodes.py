"""Ranks on several hosts, as vLLM 0.32.0's were seen to behave.

The master port listens on every address, and each worker keeps a connection to it. A dead worker
leaves /health at 200 and requests hanging. A worker outlives its head. One that comes to a head
which has met its workers is kept waiting, and fails when that head ends.
"""

import os
import signal
import socket
import threading
import time
from contextlib import suppress

from standin import MODE, die, say

SHAPE = ("tensor_parallel_size", "pipeline_parallel_size", "nnodes", "max_model_len")


def meet(args):
    """The head's view of its workers. A worker never returns."""
    if args.nnodes == 1:
        return None
    if args.headless != (args.node_rank > 0):
        die("ValueError: every rank but the first must be --headless")
    if os.environ["GLOO_SOCKET_IFNAME"] not in dict(socket.if_nameindex()).values():
        die("RuntimeError: Unable to find address for GLOO_SOCKET_IFNAME")
    if f"dead-{args.node_rank}" == MODE:
        die(f"RuntimeError: rank {args.node_rank} was told to die")
    greeting = f"{[getattr(args, name) for name in SHAPE]}\n".encode()
    return _work(args, greeting) if args.headless else Workers(args, greeting)


def _work(args, greeting):
    while True:
        try:
            own = (os.environ["VLLM_HOST_IP"], 0)
            link = socket.create_connection((args.master_addr, args.master_port), 2, own)
            break
        except OSError:
            time.sleep(0.1)
    link.settimeout(None)
    if not _is_welcomed(link, greeting):
        die("RuntimeError: Read error: Connection reset by peer")
    say("INFO 01-01 00:00:03 [serve.py:1] Launching vLLM headless multiproc executor")
    if f"late-{args.node_rank}" == MODE:
        time.sleep(1.5)
        die(f"RuntimeError: rank {args.node_rank} was told to die after joining")
    with suppress(OSError):
        while data := link.recv(1):
            link.sendall(data)
    while True:
        signal.pause()


def _is_welcomed(link, greeting):
    with suppress(OSError):
        link.sendall(greeting)
        return link.recv(1)
    return False


class Workers:
    def __init__(self, args, greeting):
        self.server = socket.create_server(("0.0.0.0", args.master_port))
        self.links, self.lock = [], threading.Lock()
        while len(self.links) < args.nnodes - 1:
            link, _ = self.server.accept()
            if (said := link.makefile("rb").readline()) == greeting:
                link.sendall(b"!")
                self.links.append(link)
            elif said:
                die("RuntimeError: the ranks differ in their configuration")
        threading.Thread(target=self._keep_others_waiting, daemon=True).start()
        if MODE.startswith("late") or MODE == "stuck":
            signal.pause()

    def _keep_others_waiting(self):
        while True:
            link, _ = self.server.accept()
            threading.Thread(target=_hear_out, args=(link,), daemon=True).start()

    def step(self, body):
        with self.lock:
            for link in self.links:
                with suppress(OSError):
                    link.sendall(b".")
                    if link.recv(1):
                        continue
                threading.Event().wait()
            if body["prompt"] == "a long job":
                return body["max_tokens"]
        return 0


def _hear_out(link):
    with link, suppress(OSError):
        while link.recv(4096):
            pass


class Metrics:
    """One request at a time, so that a long one keeps the others waiting."""

    def __init__(self):
        self.tokens, self.running, self.turn = 0, 0, threading.Lock()

    def count(self, step):
        self.running += 1
        with self.turn:
            for _ in range(step()):
                time.sleep(0.1)
                self.tokens += 1
            self.tokens += 1
        self.running -= 1

    def text(self):
        return (
            f'vllm:generation_tokens_total{{engine="0"}} {self.tokens}.0\n'
            f'vllm:num_requests_running{{engine="0"}} {self.running}.0\n'
        )
