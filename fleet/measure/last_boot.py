"""What production's own log says of its last boot and its speed, for a first forecast."""

import re
from dataclasses import dataclass

from fleet.errors import FleetError
from fleet.measure.speed import Speed
from fleet.service.state import ServiceState
from fleet.service.target import Target

_LONGEST_BOOT_S = 4 * 3600
_TIMING = re.compile(r"(prompt )?eval time = +([\d.]+) ms / +(\d+) (?:tokens|runs)")
_ELAPSED = re.compile(r"(\d+)\.(\d\d\.\d{3})\.\d{3} ")
"""llama.cpp's stamp: minutes and seconds since it started."""
_FEWEST_READ, _FEWEST_WRITTEN = 32, 8


@dataclass(frozen=True)
class LastBoot:
    boot_s: float | None = None
    speed: Speed | None = None


def last_boot(target: Target, state: ServiceState) -> LastBoot:
    """Sends production no request."""
    if not state.active:
        return LastBoot()
    try:
        said = target.run("census/last_boot.sh", timeout=60)
    except FleetError:
        return LastBoot()
    boot_s = read_boot_s(state.files.started, said["ready-at"].text, said["ready-line"].text)
    return LastBoot(boot_s, read_speed(said["timings"].text))


def read_boot_s(started: float | None, ready_at: str, ready_line: str) -> float | None:
    """From the server's start to the line that says it is ready. Both are seconds since 1970."""
    spans = []
    if started and re.fullmatch(r"\d+(\.\d+)?", ready_at.strip()):
        spans.append(float(ready_at) - started)
    if elapsed := _ELAPSED.match(ready_line):
        spans.append(int(elapsed[1]) * 60 + float(elapsed[2]))
    return next((round(span, 2) for span in spans if 0 < span < _LONGEST_BOOT_S), None)


def read_speed(timings: str) -> Speed | None:
    """The best of llama.cpp's recent requests, since others were slowed by their neighbours."""
    rates = [
        (bool(read), int(n), 1000 * int(n) / float(ms))
        for read, ms, n in _TIMING.findall(timings)
        if float(ms)
    ]
    prefill = [(rate, n) for read, n, rate in rates if read and n >= _FEWEST_READ]
    decode = [rate for read, n, rate in rates if not read and n >= _FEWEST_WRITTEN]
    if not (prefill and decode):
        return None
    prefill_tps, tokens = max(prefill)
    return Speed(prefill_tps, max(decode), tokens)
