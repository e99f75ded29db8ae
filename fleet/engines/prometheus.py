"""Requests in flight, from an engine's /metrics."""

import re

from fleet.host.exchange import Reply

BUSY = r"requests_running([{][^}]*[}])? [1-9]"
"""A POSIX extended regular expression."""

_RUNNING = re.compile(r"^\S*requests_running(?:\{[^}\n]*\})? (\d{1,9})", re.MULTILINE)


def requests_running(reply: Reply | None) -> int | None:
    counts = _RUNNING.findall(reply.body) if reply and reply.status == 200 else []
    return sum(map(int, counts)) if counts else None
