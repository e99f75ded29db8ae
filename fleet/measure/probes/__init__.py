"""Questions put to a running server, and what its answers show.

A probe is a module with two pure functions: `steps` lists its requests, and `judge` reads the
replies. The host sends the requests in between. The load and the operator's command leave other
evidence than replies, so each has a judge of its own.
"""

from collections.abc import Iterator
from typing import Protocol

from fleet.engines import Engine
from fleet.engines.api import Api
from fleet.host.exchange import Replies, Step
from fleet.measure.probes import (
    chat,
    drift,
    encoder_drift,
    encoder_rate,
    fill,
    load,
    prompts,
    rate,
    tools,
    vision,
)
from fleet.measure.probes.command import judge_command
from fleet.records.probes import ProbeResult, ProbeSetup

__all__ = ["ProbeSetup", "judge", "judge_command", "load", "steps"]


class Probe(Protocol):
    def steps(self, api: Api, setup: ProbeSetup) -> tuple[Step, ...]: ...

    def judge(
        self, api: Api, setup: ProbeSetup, replies: Replies, reference: Replies | None
    ) -> ProbeResult: ...


# The fill is the likeliest to kill the server, so it goes last.
IN_ORDER: dict[str, Probe] = {
    "chat": chat,
    "tools": tools,
    "vision": vision,
    "prompts": prompts,
    "rate": rate,
    "drift": drift,
    "fill": fill,
}
FOR_ENCODERS: dict[str, Probe] = {"rate": encoder_rate, "drift": encoder_drift}


def steps(engine: Engine, setup: ProbeSetup) -> tuple[Step, ...]:
    api = engine.api.about(setup.settings)
    asked = {name: probe.steps(api, setup) for name, probe in _chosen(setup)}
    last = (*load.steps(api, setup), *asked.pop("fill", ()))
    return (*api.describe(), *(step for own in asked.values() for step in own), *last)


def judge(
    engine: Engine, setup: ProbeSetup, replies: Replies, reference: Replies | None
) -> dict[str, ProbeResult]:
    """`reference` holds production's replies to the same steps."""
    api = engine.api.about(setup.settings)
    return {name: probe.judge(api, setup, replies, reference) for name, probe in _chosen(setup)}


def _chosen(setup: ProbeSetup) -> Iterator[tuple[str, Probe]]:
    known = IN_ORDER if setup.settings.task == "generate" else FOR_ENCODERS
    for name, probe in known.items():
        if name in setup.names or (name == "prompts" and setup.prompts):
            yield name, probe
