"""An arm's verdict, from how it booted, served and ended."""

import signal
from dataclasses import dataclass

from fleet.engines.bootlog import BootLog
from fleet.measure.evidence import Ending
from fleet.measure.memory import tightest, unexercised_mib
from fleet.quantities import format_duration, format_mib
from fleet.records.census import Arm, Verdict
from fleet.records.manifest import CensusManifest


@dataclass(frozen=True)
class ArmOutcome:
    ending: Ending
    boot: BootLog
    was_ready: bool
    no_token: str | None
    """Why its first request for a token gave none."""
    last_line: str | None
    may_spill: bool
    """It asked for host memory, or production itself uses no GPU."""
    died_under_load: bool = False


def verdict_of(arm: Arm, outcome: ArmOutcome, manifest: CensusManifest) -> tuple[Verdict, str]:
    """`arm` holds what was requested, served and measured."""
    if reason := _out_of_memory(outcome):
        return "no_fit", reason
    if reason := _failure(outcome, manifest):
        return "no_fit" if outcome.died_under_load else "failed", reason
    if reason := _spill(outcome):
        return "no_fit", reason
    if reason := _shortfall(arm):
        return "reshaped", reason
    device, margin_mib = tightest(arm.memory), manifest.census.margin_mib
    if device is None:
        return "fits", "it served, but its memory could not be read"
    room = f"{format_mib(device.free_at_peak_mib)} of {device.device} free at its peak"
    if growth := unexercised_mib(arm):
        room += f", less about {format_mib(growth)} that its cache will take as it fills"
    if (device.free_at_peak_mib or 0) - growth < margin_mib:
        return "tight", f"{room}, under the margin of {format_mib(margin_mib)}"
    return "fits", room


def _out_of_memory(outcome: ArmOutcome) -> str | None:
    boot, ending = outcome.boot, outcome.ending
    when = _when(outcome)
    # A server may recover from a failed allocation as it boots, and then that is not its error.
    if boot.out_of_memory and boot.error == boot.out_of_memory:
        return f"an allocation failed {when}: {boot.out_of_memory}"
    if ending.kind == "died" and ending.oom_kills and (ending.status == 137 or not boot.error):
        return f"the kernel killed it for memory {when}"
    return None


def _failure(outcome: ArmOutcome, manifest: CensusManifest) -> str | None:
    said = outcome.boot.error or outcome.last_line
    quote = f": {said}" if said else ""
    match outcome.ending.kind:
        case "died":
            return f"it died {_when(outcome)}{_status(outcome.ending.status)}{quote}"
        case "boot-timeout":
            return f"it was not healthy within {format_duration(manifest.boot_timeout_s)}{quote}"
        case "hung":
            limit = format_duration(manifest.probe_timeout_s)
            return f"it was healthy, but did not answer within {limit}"
        case "flood":
            return f"it wrote a log without end{quote}"
    return outcome.no_token and f"it was healthy, but generated no token: {outcome.no_token}"


def _when(outcome: ArmOutcome) -> str:
    if outcome.died_under_load:
        return "under load"
    return "under a probe" if outcome.was_ready else "at boot"


def _status(status: int | None) -> str:
    if status is not None and status - 128 in set(signal.Signals):
        return f" ({signal.Signals(status - 128).name})"
    return "" if status is None else f" (exit {status})"


def _spill(outcome: ArmOutcome) -> str | None:
    if outcome.may_spill:
        return None
    devices = outcome.boot.ledger.devices
    on_cpu = "it runs on the CPU" if devices and all(d.on_host for d in devices) else None
    spill = outcome.boot.spill or on_cpu
    return spill and f"it spilled off the GPU unasked: {spill}"


def _shortfall(arm: Arm) -> str | None:
    asked, served = arm.requested, arm.served
    pairs = (
        (served.slots, asked.slots, "slots"),
        (served.context_per_slot, asked.context_per_slot, "tokens a slot"),
    )
    short = [
        f"{got:,} {what} of {want:,}" for got, want, what in pairs if got and want and got < want
    ]
    if served.kv_type == "f16" and (asked.kv_type or "").startswith("q"):
        short.append(f"an f16 cache in place of the {asked.kv_type}")
    return f"it serves {' and '.join(short)} asked for" if short else None
