"""The limits on a service's main memory: its unit's, its slices', its container's, its cgroups'."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from fleet.quantities import MIB
from fleet.service.state import ServiceState

_UNIT_SETTINGS = ("MemoryMax", "MemoryHigh", "MemoryLimit")


@dataclass(frozen=True)
class MemoryLimit:
    mib: float
    source: str
    """What sets it, as `MemoryMax= of chat.service`."""


def memory_limit(state: ServiceState) -> MemoryLimit | None:
    """The lowest. A setting is named rather than the cgroup that it limits."""
    limits = (
        MemoryLimit(int(size) / MIB, source)
        for size, source in _limits(state)
        if size.isdecimal() and int(size)
    )
    return min(limits, key=lambda limit: int(limit.mib), default=None)


def _limits(state: ServiceState) -> Iterator[tuple[str, str]]:
    details = state.details
    yield state.container["memory"], "its container's memory limit"
    for setting in _UNIT_SETTINGS:
        yield details.get(setting, ""), f"{setting}= of {details.get('Id')}"
    for key, size in details.items():
        if of_slice := re.fullmatch(r"limit (\S+\.slice) (\w+)", key):
            yield size, f"{of_slice[2]}= of {of_slice[1]}"
    for key, size in details.items():
        if of_cgroup := re.fullmatch(rf"limit {state.pid} (\S+) (.*)", key):
            yield size, f"{of_cgroup[1]} of the cgroup {of_cgroup[2]}"
