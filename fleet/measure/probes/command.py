"""The operator's own command, which the host runs against each arm."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.measure.probes.base import failed, inconclusive, passed
from fleet.records.probes import ProbeResult
from fleet.values import updated

MAX_METRICS = 64
_TAIL = 65536


def judge_command(status: int, output: str) -> ProbeResult:
    """The detail is the output's last line, unless that line ends the JSON metrics."""
    metrics, rest = _last_object(output[-_TAIL:])
    last = excerpt("".join(lines_of(rest if metrics and not status else output)[-1:]), 200)
    return updated(_outcome(status, last), metrics=metrics)


def _last_object(output: str) -> tuple[dict[str, float], str]:
    """Its numbers, and what was printed after it. It begins a line, and may take several."""
    for opening in reversed(list(re.finditer(r"(?m)^\{", output))):
        with suppress(ValueError, RecursionError):
            found, end = json.JSONDecoder().raw_decode(output, opening.start())
            return dict(islice(_numbers(found, ""), MAX_METRICS)), output[end:]
    return {}, output


def _numbers(found: dict[str, object], within: str) -> Iterator[tuple[str, float]]:
    for key, value in found.items():
        name = within + key.encode(errors="replace").decode()
        if isinstance(value, dict):
            yield from _numbers(value, f"{name}.")
        elif isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300:
            yield excerpt(name), value


def _outcome(status: int, last: str) -> ProbeResult:
    if status == 0:
        return passed(last or None)
    if status in (124, 137):
        return inconclusive("timeout", "it did not end in time")
    return failed("exit", f"exit {status}: {last}".removesuffix(": "))
