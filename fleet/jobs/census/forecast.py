"""How long a window will keep production down."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from fleet.records.census import KIND, Arm, Census
from fleet.records.store import readable_runs

_RECENT = 10
_GUESSED_BOOT_S = 3
_GUESSED_READ_BYTES_PER_S = 1e9
_GUESSED_PROBE_S = 8


@dataclass(frozen=True)
class Forecast:
    downtime_s: float
    restart_s: float
    """Production's own boot, to its first token."""
    runs: int
    """The earlier runs that it rests on. With none it is a guess from the models' sizes."""
    stop_s: float | None = None
    """What production's stop has taken in them."""


def earlier_runs(host: str, service: str) -> list[Census]:
    """Newest first."""
    runs = readable_runs(KIND, Census)
    return [run for run in runs if (run.host, run.service) == (host, service)][:_RECENT]


def forecast(
    history: Sequence[Census],
    production: Arm | None,
    arms: Sequence[Arm],
    probes: Sequence[str],
    least_s: float = 0,
) -> Forecast:
    """`production` is None where it is not running, and so will not be started.

    `least_s` is the time that a paced load takes on each arm.
    """
    history = [run for run in history if run.restore.seconds is not None]
    restarts = [run.restore.seconds for run in history if run.restore.seconds is not None]
    stops = [run.stop_s for run in history if run.stop_s is not None]
    restart = 0.0 if production is None else median(restarts or [_guessed_boot(production)])
    past = [arm for run in history for arm in run.arms]
    work = sum(max(_arm_seconds(arm, past, probes), least_s) for arm in arms)
    return Forecast(
        round(median(stops or [1]) + work + restart, 1),
        restart,
        len(history),
        stops[0] if stops else None,
    )


def _arm_seconds(arm: Arm, past: Sequence[Arm], probes: Sequence[str]) -> float:
    """The same arm's last time; else that of those that served, probed as this one will be."""
    timed = [
        (old, old.ended_s - old.started_s)
        for old in past
        if old.ended_s is not None and old.started_s is not None
    ]
    alike = [
        (old, s)
        for old, s in timed
        if old.boot_s and set(probes) == set(old.probes) - {"prompts", "command"}
    ]
    dead = [(old, s) for old, s in timed if not old.boot_s]
    for old, seconds in (*alike, *dead):
        if old.overrides == arm.overrides:
            return seconds
    if not alike:
        boots = [old.boot_s for old in past if old.boot_s]
        return median(boots or [_guessed_boot(arm)]) + _GUESSED_PROBE_S * len(probes)
    return median(seconds * _deeper(arm, old, probes) for old, seconds in alike)


def _deeper(arm: Arm, old: Arm, probes: Sequence[str]) -> float:
    """The fill takes most of an arm's time, and grows with the slot."""
    new, before = arm.requested.context_per_slot, old.served.context_per_slot
    return max(1, new / before) if "fill" in probes and new and before else 1


def _guessed_boot(arm: Arm) -> float:
    files = filter(None, (arm.identity.model, *arm.identity.other_files))
    return _GUESSED_BOOT_S + sum(file.size_bytes for file in files) / _GUESSED_READ_BYTES_PER_S
