"""What a server is asked, which follows from its kind.

An inspection puts the usual questions in its one script. A server that turns out to have a prefix,
TLS, another task or many models is asked again from here.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet.engines.api import Api, ListedModel, Surroundings
from fleet.engines.encoding import DOCUMENTS
from fleet.host.exchange import Reply, Request
from fleet.host.scripts import ScriptRunner
from fleet.rendering import Setting
from fleet.service.http import api_url, request_words
from fleet.service.report import with_replies
from fleet.service.state import ModelReplies, ServiceState

Ask = Literal["nothing", "describe", "token", "completion"]

PROMPT = "The capital of France is"
ANSWER = "Paris"
TOKENS = 24
"""Enough to see corrupt output, and too few for a healthy small model to fall into a loop."""

_LEAST_S = 2

PROXY = "Bind it to 127.0.0.1, behind a proxy that checks the key on every path."

_TOOK_IT = (200, 400, 422)
"""A server that finds fault with the body has let the request in."""


def work_for(api: Api, ask: Ask) -> list[Request]:
    """The least work goes first, so that a slow server is not taken for a wedged one."""
    if ask not in ("token", "completion"):
        return []
    return [api.liveness().token, *([sample_request(api)] if ask == "completion" else [])]


def _wakes(api: Api, ask: Ask) -> bool:
    """Only a job's token wakes a server. One that no request wakes may die of it."""
    return ask == "token" and api.wakes_on_request


def sample_request(api: Api) -> Request:
    if api.task != "generate":
        return api.encode("completion", DOCUMENTS)
    return api.timed("completion", PROMPT, max_tokens=TOKENS, model=None)


def question_settings(
    api: Api, ask: Ask, *, describe: bool = True, keyless: Sequence[Request] = ()
) -> dict[str, Setting]:
    """For templates/service/server.sh."""
    liveness = api.liveness()
    return {
        "HEALTH_PATH": None if ask == "nothing" else liveness.health_path,
        "OLDER_HEALTH_PATH": liveness.older_health_path,
        "ASLEEP_PATTERN": None if _wakes(api, ask) else liveness.asleep_pattern,
        "AT_WORK_PATTERN": liveness.busy_pattern if ask == "token" else None,
        "KEYLESS": request_words(keyless),
        "DESCRIBE": request_words(api.describe() if describe else ()),
        "GENERATE": request_words(work_for(api, ask)),
    }


@dataclass(frozen=True)
class Questioner:
    runner: ScriptRunner
    ask: Ask
    deadline: float
    """By `time.monotonic`. What there is no time left for is not asked."""
    without_key: bool = False
    skip_completion: Callable[[ServiceState], bool] | None = None
    """Whether a server that has described itself is to be given no work."""

    def follow_up(self, state: ServiceState) -> ServiceState:
        """A server of the usual kind has been asked everything, and costs nothing here."""
        if state.url is None or self.ask == "nothing":
            return state
        url = api_url(state.url, state.known_settings)
        if url != state.url or "health" not in state.replies or state.task != "generate":
            state = self._described(replace(state, url=url, replies={}, keyless={}))
            state = state if state.many_models else self._put_to_work(state)
        if not state.many_models:
            return self._as_another_task(state)
        listing = {"health", *(request.name for request in state.api.describe()), "props"}
        state = replace(state, replies={n: r for n, r in state.replies.items() if n in listing})
        for model in state.models:
            if model.status == "loaded":
                state = self.of_model(state, model)
        return state

    def of_model(self, state: ServiceState, model: ListedModel) -> ServiceState:
        """It gets work only if it is in memory, and sure to stay as it is."""
        own = state.about(model)
        own = (
            self._past_its_proxy(own, model) if own.api.loads_when_asked else self._ask(own, model)
        )
        model = replace(own.model or model, task=own.task)
        found = ModelReplies(model, own.replies, own.patience, own.effort)
        return replace(state, by_model={**state.by_model, model.name: found})

    def _ask(self, own: ServiceState, model: ListedModel) -> ServiceState:
        own = self._send(own, question_settings(own.api, "describe"))
        model = own.api.detailed(model, own.replies, own.known_settings, _surroundings(own))
        # An audit that gave it work every few minutes would keep it in memory for ever.
        if model.expires and self.ask == "completion":
            model = replace(model, fragile=True)
        own = replace(own, model=model)
        if model.status == "loaded" and not model.fragile:
            own = self._as_another_task(self._put_to_work(own))
        return own

    def _past_its_proxy(self, own: ServiceState, model: ListedModel) -> ServiceState:
        """Through the proxy, a question would keep the model loaded, or load it again."""
        # In a container's own network, that address is not the host's.
        elsewhere = bool(own.container) and own.container["network"] != "host"
        if model.status != "loaded" or model.fragile or not model.url or elsewhere:
            return replace(own, model=replace(model, fragile=model.fragile or model.resident))
        asked = self._ask(replace(own, url=model.url), model)
        if all(reply.status == 200 for reply in asked.replies.values()):
            return asked
        # A user's request for another model may have had it unloaded meanwhile.
        proxy = self._described(replace(own, model=None))
        now = {each.name: each.status for each in proxy.api.models(proxy.replies, 0) or ()}
        if now.get(model.name) == "loaded":
            return asked
        return replace(own, model=replace(model, status="unloaded", url=None))

    def _described(self, state: ServiceState) -> ServiceState:
        keyless = keyless_requests(state.api, generate=False) if self.without_key else ()
        return self._send(state, question_settings(state.api, "describe", keyless=keyless))

    def _put_to_work(self, state: ServiceState) -> ServiceState:
        health = state.replies.get("health")
        left_asleep = state.served.asleep and not _wakes(state.api, self.ask)
        if not work_for(state.api, self.ask) or left_asleep or not health or health.status != 200:
            return state
        if self.skip_completion and self.skip_completion(state):
            return state
        return self._send(state, question_settings(state.api, self.ask, describe=False))

    def _as_another_task(self, state: ServiceState) -> ServiceState:
        """Where the server will do none of them, its first refusal stands."""
        tried = state
        for task in () if state.service.task else state.api.tasks(state.task)[1:]:
            if tried.api.lacks_task(tried.replies.get("token")):
                fresh = replace(state, shown_task=task, replies=_without_work(state))
                tried = self._put_to_work(fresh)
        return state if tried.api.lacks_task(tried.replies.get("token")) else tried

    def _send(self, state: ServiceState, questions: dict[str, Setting]) -> ServiceState:
        left = self.deadline - time.monotonic()
        if left < _LEAST_S:
            return state
        settings = {**questions, "URL": state.url, "BUDGET": round(left * 100)}
        return with_replies(
            state, self.runner.run("service/follow_up.sh", settings, timeout=left + 30)
        )


def _surroundings(state: ServiceState) -> Surroundings:
    gpus = state.visible_gpus(state.running.command.env if state.running else state.values)
    commands = tuple(process.command.argv for process in state.processes.values())
    return Surroundings(commands, sum(gpu.total_mib or 0 for gpu in gpus))


def _without_work(state: ServiceState) -> dict[str, Reply]:
    return {n: reply for n, reply in state.replies.items() if n not in ("token", "completion")}


def keyless_requests(api: Api, *, generate: bool = True) -> list[Request]:
    """One for each path that generates, named by it. Without `generate` the bodies are empty.

    They are sent without the API key, because a key that is set may not be enforced.
    """
    token = api.liveness().token
    body = token.body if generate else "{}"
    return [Request(path, path, body) for path in (token.path, *api.other_generating_paths)]


def open_paths(replies: Mapping[str, Reply]) -> tuple[str, ...]:
    return tuple(path for path, reply in replies.items() if reply.status in _TOOK_IT)
