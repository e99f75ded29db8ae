"""Pre-flight's rules for arms that run while production serves."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet.capacity.free_gpus import HeldGpus, is_unused, sort_cards
from fleet.checks.gate import CheckedLaunch
from fleet.host.gpus import Gpu
from fleet.host.gpus.masks import MASKS, mask_for
from fleet.inventory.schema import Service
from fleet.jobs.census.arm_rules import gpus_of
from fleet.jobs.census.room import Claim, Room
from fleet.jobs.census.sizing import Sizer
from fleet.records.audit import Finding
from fleet.service.capture import SANDBOX_FOLDER
from fleet.service.definition import Definition
from fleet.service.editing.effects import side_effects
from fleet.service.editing.killers import KILLERS
from fleet.service.editing.survey import programs_called
from fleet.service.findings import refusal
from fleet.service.launch import Changes
from fleet.service.runtimes import arm_runner
from fleet.service.state import ServiceState
from fleet.service.target import Target

_SETS_A_MASK = re.compile(rf"({'|'.join(MASKS)})=")
_FIX = "Leave out --no-outage, or move that to the unit's ExecStartPre=, which such arms skip."


def beside_findings(target: Target, state: ServiceState) -> Iterator[Finding]:
    if not state.active:
        yield refusal("unit-down", "Production is not running.", "Leave out --no-outage.")
    yield from arm_runner(state).beside_findings()
    for word in sorted(programs_called(state.definition) & {*KILLERS, "pgrep", "pidof"}):
        yield refusal("disturbs", f"The script calls {word}, which could find production.", _FIX)


def shares_a_device(production_gpus: Collection[int], gpus: Collection[int]) -> bool:
    return not gpus or bool({*gpus} & {*production_gpus})


def shared_load_findings(
    production_gpus: Collection[int], loaded: Sequence[Collection[int]]
) -> Iterator[Finding]:
    """`loaded` holds the GPUs of each arm that would take a load beside production."""
    if any(shares_a_device(production_gpus, gpus) for gpus in loaded):
        device = "GPU" if production_gpus else "CPUs"
        yield refusal(
            "disturbs",
            f"A load on production's own {device} would starve its users, and measure them too.",
            "Leave out --no-outage, or give --probes without `load`.",
        )


@dataclass(frozen=True)
class Beside:
    sizer: Sizer
    room: Room
    cards: tuple[Gpu, ...]
    """Free ones, on which an arm would run in place of production's."""
    asked: bool
    """Without --no-outage, the question is only whether it could have been given."""

    def placed(self, changes: Changes) -> Changes:
        mask = self._mask(changes) if self.asked else {}
        return replace(changes, variables={**changes.variables, **mask})

    def claims(self, arm: CheckedLaunch, changes: Changes) -> tuple[Claim, ...]:
        return self.room.claims(arm, self._gpus(arm, changes))

    def findings(self, arm: CheckedLaunch, copy: Definition, changes: Changes) -> list[Finding]:
        """`copy` is what the arm would run."""
        return [*self._disturbances(arm, copy), *self.room.findings(arm, self._gpus(arm, changes))]

    def _gpus(self, arm: CheckedLaunch, changes: Changes) -> tuple[Gpu, ...]:
        would_move = not self.asked and self._mask(changes)
        return self.cards if would_move else gpus_of(self.sizer.state, self.sizer.production, arm)

    def _disturbances(self, arm: CheckedLaunch, copy: Definition) -> Iterator[Finding]:
        whole = replace(copy, files={**self.sizer.state.definition.files, **copy.files})
        effects = side_effects(whole, SANDBOX_FOLDER)
        log = arm.settings.log
        if arm.gate.empties or (log and log == self.sizer.production.settings.log):
            effects.append("writes production's log")
        for effect in effects:
            yield refusal("disturbs", f"its launch {effect}, which could disturb production", _FIX)

    def _mask(self, changes: Changes) -> dict[str, str]:
        """Variables that put an arm on the free cards, unless it chooses its own."""
        if not self.cards or changes.variables.keys() & set(MASKS):
            return {}
        return mask_for(self.cards, self.sizer.state.host.gpus)


def free_cards(sizer: Sizer, services: Mapping[str, Service]) -> tuple[Gpu, ...]:
    """Idle cards like production's, and as many, that the inventory gives to no service."""
    state, own = sizer.state, sizer.gpus
    scripts = (t for path, t in state.definition.files.items() if path != state.definition.env_file)
    code = " ".join((*state.definition.words, *scripts))
    launch = state.next.launch
    # A variable would not move an arm whose script, unit or container chooses the cards.
    chosen = _SETS_A_MASK.search(code) or "ROCR_VISIBLE_DEVICES" in state.values
    if not own or chosen or "confined" in state.details or (launch and launch.container):
        return ()
    claims = {index: name for name, service in services.items() for index in service.gpus or ()}
    idle = [
        gpu
        for gpu in sort_cards(state.host.gpus, claims, HeldGpus()).free
        if gpu not in own and is_unused(gpu)
        if (gpu.name, gpu.total_mib) == (own[0].name, own[0].total_mib)
    ]
    return tuple(idle[: len(own)]) if len(idle) >= len(own) else ()
