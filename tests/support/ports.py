"""Ports that no other test is given, though their server has yet to start or has been stopped."""

import socket
from collections import deque

from fleet.lab import home

CLAIMS_KEPT = 60
_claims = deque()


def free_port():
    while True:
        port, claim = home.free_port(), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0fleet-test-port-{port}")
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > CLAIMS_KEPT:
            _claims.popleft().close()
        return port
