"""A whole host in a network namespace that it shares with its test, and with nothing else."""

import ctypes
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.wholehost import WholeHost, fetch, whole_host

_CLONE_NEWNET = 0x40000000


class IsolatedHost(WholeHost):
    """It may change the firewall, and its ports are the same on every run."""

    def _ports(self):
        return 2222, 8081, 8082

    def _power(self):
        return [*super()._power(), "--capability=CAP_NET_ADMIN"]


@contextmanager
def isolated_host(folder, binds=()):
    """Meanwhile this thread, and whatever it starts, has only that network's loopback."""
    fetch()
    with _own_network(), whole_host(folder, binds, IsolatedHost) as host:
        yield host


@contextmanager
def _own_network():
    with Path("/proc/thread-self/ns/net").open("rb") as outer:
        _call("unshare", _CLONE_NEWNET)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            _call("setns", outer.fileno(), _CLONE_NEWNET)


def _call(name, *args):
    """Python has these two only from 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
