"""Questions put to a running server, and what its answers show.

A probe is a module here with a `PROBE`, and its name in the inventory's `ProbeName`. The operator's
command is run and not requested, so `command` has only a judge.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib import import_module
from typing import get_args

from fleet.engines import Engine
from fleet.host.exchange import Replies, Step
from fleet.inventory.schema import ProbeName
from fleet.measure.probes import encoder_drift, encoder_rate, load
from fleet.measure.probes.base import Probe, ProbeEvidence, skipped
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import Task

__all__ = ["ENCODER_PROBES", "PROBES", "ProbeSetup", "chosen", "judge", "probes_for", "steps"]

_NAMES = list(get_args(ProbeName))
# The operator's prompts run whenever the inventory has any, so --probes has no name for them.
_NAMES.insert(_NAMES.index("rate"), "prompts")

PROBES: Mapping[str, Probe] = {name: import_module(f"{__name__}.{name}").PROBE for name in _NAMES}
"""In the order in which they run."""
ENCODER_PROBES = {"rate": encoder_rate.PROBE, "drift": encoder_drift.PROBE, "load": load.PROBE}


def probes_for(task: Task) -> Mapping[str, Probe]:
    return PROBES if task == "generate" else ENCODER_PROBES


def chosen(names: Collection[str], prompts: Collection[str], task: Task) -> dict[str, Probe]:
    """The named probes that suit the task, and the operator's prompts if there are any."""
    wanted = {*names, "prompts"} if prompts else names
    return {name: probe for name, probe in probes_for(task).items() if name in wanted}


def steps(engine: Engine, setup: ProbeSetup) -> tuple[Step, ...]:
    api = engine.api.about(setup.settings)
    # apr refuses a chat request that names no model, though its command gives it no name.
    setup = replace(setup, model=api.named(setup.model_name))
    asked = (
        replace(step, probe=name)
        for name, probe in chosen(setup.names, setup.prompts, setup.settings.task).items()
        if probe.on_production or not setup.baseline
        for step in probe.steps(api, setup)
    )
    return (*api.describe(), *asked)


def judge(
    engine: Engine,
    setup: ProbeSetup,
    replies: Replies,
    reference: Replies | None,
    files: Mapping[str, str] | None = None,
) -> dict[str, ProbeResult]:
    api, seen = (
        engine.api.about(setup.settings),
        ProbeEvidence(replies, reference or {}, files or {}),
    )
    return {
        name: probe.judge(api, setup, seen)
        if probe.on_production or not setup.baseline
        else skipped("never sent to production")
        for name, probe in chosen(setup.names, setup.prompts, setup.settings.task).items()
    }
