"""Traffic: find the service, look at it, and read what its server has recorded."""

from fleet.engines.traffic import LogSource
from fleet.errors import BadInput, Refused
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.inventory.names import suggestion
from fleet.inventory.workload import parse_slo
from fleet.jobs.options import python_api
from fleet.jobs.traffic.options import TrafficOptions
from fleet.measure.traffic.reading import service_traffic
from fleet.progress import SILENT, Progress
from fleet.records.traffic import Traffic
from fleet.service.inspect import Depth, inspect
from fleet.service.served import head_of
from fleet.service.state import ServiceState
from fleet.window.survey import find_target


@python_api(TrafficOptions, required="host")
def read_traffic(options: TrafficOptions, *, progress: Progress = SILENT) -> Traffic:
    """What users have asked of a service, and how it answered. The host is only read.

    The arguments are the options of `fleet traffic`.
    """
    loaded = load(options.inventory)
    host, name = head_of(loaded, options.host, options.service)
    with open_site(loaded, host, progress, any_destination=True) as site:
        name, service = site.service(name)
        progress.step(f"Reading the traffic of {name} on {site.name}")
        target, _ = find_target(site.host, name, service)
        state = inspect(target, Depth("describe"))
        if missing := state.status.missing:
            raise Refused(missing.message, "Check its entry in the inventory.")
        state = _about(state, options.model) if options.model else state
        slo = options.slo or service.slo
        return service_traffic(target, state, options.since_s, slo=parse_slo(slo) if slo else ())


def _about(state: ServiceState, name: str) -> ServiceState:
    source = state.engine.traffic
    if not (state.many_models and isinstance(source, LogSource) and source.names_models):
        raise BadInput(
            "--model: only a llama.cpp router records which model a request was for.",
            "Leave it out.",
        )
    if model := next((model for model in state.models if model.is_named(name)), None):
        return state.about(model)
    known = [model.name for model in state.models]
    raise BadInput(f"--model: the router lists no {name[:60]!r}.", suggestion(name, known))
