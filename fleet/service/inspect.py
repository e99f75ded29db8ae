"""One look at a host and its services, which every job begins with."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from fleet.engines import engine_named
from fleet.errors import Refused
from fleet.host.base import Host, interpreter
from fleet.host.scripts import Script, Sections, script
from fleet.inventory.schema import Service
from fleet.rendering import Setting, assignments
from fleet.service.host_facts import read_host
from fleet.service.questions import Ask, Questioner, keyless_requests, question_settings
from fleet.service.report import read_state
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState
from fleet.service.target import Target

_SECONDS = 180


@dataclass(frozen=True)
class Depth:
    """How far an inspection goes."""

    ask: Ask = "nothing"
    """The last thing that the server is asked. Only for a token is a sleeping one woken."""
    try_start: bool = False
    """The runtime goes through all of a start but the server."""
    escalate: bool = False
    """A service that root would see more of is looked at as root, where sudo allows that."""
    room: bool = False
    """What only a window needs: space for its logs, idle CPUs, the processes to pause."""
    without_key: bool = False
    """A server that has a key is also asked without it."""


def inspect(target: Target, depth: Depth) -> ServiceState:
    settings = dict(target.settings())
    if depth.room:
        settings |= {"STATE": target.state, "PAUSE": target.service.pause}
    text = inspect_script([target.service], depth, _SECONDS, shared=settings)
    pause = target.service.pause if depth.room else ()
    state = _only(target.host, target.service, target.send(text, _SECONDS + 30), pause)
    return questioner(target, depth).follow_up(state)


def questioner(target: Target, depth: Depth) -> Questioner:
    return Questioner(target, depth.ask, time.monotonic() + _SECONDS, depth.without_key)


def inspect_as_login(host: Host, service: Service) -> ServiceState:
    """Needs no rights, and asks the server nothing."""
    text = inspect_script([service], Depth(), _SECONDS)
    return _only(host, service, host.run(text, timeout=_SECONDS + 30))


def inspect_script(
    services: Sequence[Service],
    depth: Depth,
    seconds: float,
    *,
    known_boots: Sequence[str | None] = (),
    shared: Mapping[str, Setting] | None = None,
    unasked: Sequence[Service] = (),
) -> Script:
    """It ends within `seconds`, with whatever it has by then.

    With `known_boots`, each service's boot log is sent unless it is of that boot.
    """
    boots = [boot or "none" for boot in known_boots] or [""] * len(services)
    settings: dict[str, Setting] = {
        "STATE": None,
        **(shared or {}),
        "BUDGET": max(1, round(seconds * 100)),
        "TRY_START": depth.try_start,
        "NEEDS_CURL": bool(services) and depth.escalate,
        "ROOT_SHELL": interpreter(seconds, sudo=True) if depth.escalate else (),
        "SERVICES": [
            _block(s, Depth() if s in unasked else depth, boot)
            for s, boot in zip(services, boots, strict=True)
        ],
    }
    return script("service/inspect.sh", settings)


def _block(service: Service, depth: Depth, known_boot: str) -> str:
    own = {**runtime_of(service).settings(), "LOG_KEY": service.keys.log, "KNOWN_BOOT": known_boot}
    return assignments(own) + _questions(service.engine, service.task, depth)


@cache
def _questions(engine: str, task: str | None, depth: Depth) -> str:
    """Kept, because an audit asks the same of most hosts."""
    api = engine_named(engine).api
    works = depth.ask in ("token", "completion")
    keyless = keyless_requests(api, generate=works) if depth.without_key else ()
    questions = question_settings(api, depth.ask, keyless=keyless)
    if api.many_models or task not in (None, "generate"):
        questions["GENERATE"] = ()
    # Whether to spare a user's cached prompt is decided on the controller, from the first replies.
    unusual = (api.unusual_pattern, api.prompt_cache_pattern if depth.ask == "completion" else None)
    return assignments({"UNUSUAL_PATTERN": "|".join(filter(None, unusual)), **questions})


def _only(
    host: Host, service: Service, sections: Sections, pause: Sequence[str] = ()
) -> ServiceState:
    state = read_state(service, read_host(sections, pause), sections)
    if state is None or not state.complete:
        raise Refused(
            f"{host.name} did not describe its service in time.", "Look for a hung mount."
        )
    return state


def with_target(target: Target, state: ServiceState) -> Target:
    """With what later scripts need to know of the inspection."""
    sources = (*state.definition.files, *state.sources)
    return replace(
        target,
        log=state.log,
        sources=sources,
        container=state.container.name,
        plain_view=state.plain_view,
        dependents=state.dependents,
    )
