"""Where the baseline is measured. No probe is sent to a production that users can reach."""

from collections.abc import Iterator, Sequence

from fleet.engines.api import Api
from fleet.host.exchange import Request, Step
from fleet.inventory.schema import Service
from fleet.jobs.census.arms import BASELINE, Candidate
from fleet.measure.probes import chosen
from fleet.measure.probes.message import ask
from fleet.records.audit import Finding
from fleet.records.probes import ProbeSetup
from fleet.service.findings import caution
from fleet.service.state import ServiceState

CONTROL = Candidate(BASELINE, {}, generated=True)
"""Production's own launch, booted like an arm."""


def needs_baseline(service: Service, state: ServiceState) -> bool:
    """Whether any chosen probe is judged against production's result."""
    probes = chosen(service.probes, service.prompts, state.task).values()
    return state.serves_its_model and any(probe.on_production for probe in probes)


def control_can_wait(service: Service, state: ServiceState) -> bool:
    """Whether an arm can be judged without a baseline, as long as it passes every probe."""
    probes = chosen(service.probes, service.prompts, state.task).values()
    return not service.drain and all(one.stands_alone or not one.on_production for one in probes)


def control_findings(problems: Sequence[Finding]) -> Iterator[Finding]:
    """A control arm that cannot run costs the comparison, and not the census."""
    if problems:
        why = problems[0].message.rstrip(".")
        yield caution("no-baseline", f"Production's own launch cannot run as a control arm: {why}.")


def route_checks(api: Api, setup: ProbeSetup, steps: Sequence[Step]) -> list[Request]:
    """A request for one token to each route that the probes use, with the probes' model name."""
    if api.task != "generate":
        return []
    paths = {step.path for step in steps}
    smallest = (
        ask("route-chat", setup, "Hi", max_tokens=1),
        api.timed("route-timed", "Hi", max_tokens=1, model=setup.model_name),
        api.completion("route-completion", "Hi", max_tokens=1, model=setup.model_name),
    )
    return list({one.path: one for one in smallest if one.path in paths}.values())
