"""Does it serve? What a server's replies say about it."""

import re
from dataclasses import dataclass, replace

from fleet.checks.garbage import find_garbage, find_loop, find_nonsense
from fleet.engines.api import Api
from fleet.engines.encoding import DOCUMENTS, order_fault, vector_fault
from fleet.engines.replies import excerpt, trouble
from fleet.host.exchange import Liveness, Replies, Reply
from fleet.quantities import format_duration
from fleet.records.audit import Answer
from fleet.service.questions import ANSWER, TOKENS
from fleet.service.state import ServiceState

_AT_WORK_CPUS = 0.1
_WORST_FIRST: tuple[Answer, ...] = (
    *("wedged", "garbled", "error", "unreachable", "unauthorized"),
    *("loading", "busy", "ok", "ready", "asleep"),
)


@dataclass(frozen=True)
class Response:
    answer: Answer | None
    message: str = ""
    decode_tps: float | None = None
    too_slow: str | None = None
    """It generates, but did not finish the completion in time."""
    cut_short: bool = False
    """It was not asked to generate, or there was no time left for that."""
    busy_unproven: bool = False
    """It is silent and seems busy, but has no counters that could show progress."""
    stays_asleep: bool = False
    """No request would wake it."""

    @property
    def serves(self) -> bool:
        """A busy server is a serving one."""
        return self.answer in ("ok", "ready", "busy", "asleep") and not self.stays_asleep


def token_problem(liveness: Liveness, replies: Replies) -> str | None:
    """Why the reply is no token. The host holds a restore to the same pattern."""
    reply = replies.get(liveness.token.name)
    if reply and reply.status == 200 and re.search(liveness.token_pattern, reply.body):
        return None
    return trouble(reply)


def why_not_serving(state: ServiceState) -> str | None:
    """A sentence, or None where it serves. The service was inspected with a request for a token."""
    if not state.active:
        return "It is not running."
    response = response_of(state)
    return None if response.serves else response.message or "It was not asked in time."


def response_of(state: ServiceState) -> Response:
    """Of a server of many models, the worst among those that are loaded."""
    if not state.many_models:
        return _of_one(state)
    if (listing := _listing(state)).answer != "ready":
        return listing
    each = responses_by_model(state)
    name = min(each, key=lambda n: _WORST_FIRST.index(each[n].answer or "ready"), default=None)
    if name is None:
        return listing
    own = each.get(state.model.name) if state.model else None
    slow = (f"{n}: {response.too_slow}" for n, response in each.items() if response.too_slow)
    return replace(
        each[name],
        message=f"{name}: {each[name].message}",
        decode_tps=own.decode_tps if own else None,
        too_slow=next(slow, None),
        cut_short=any(response.cut_short for response in each.values()),
    )


def responses_by_model(state: ServiceState) -> dict[str, Response]:
    """A model that loads or sleeps on demand is not asked, and is no finding."""
    found = {}
    for model in state.models if state.many_models else ():
        if model.status == "loaded":
            own = state.about(model)
            gone = any(r.status == 400 and "is not loaded" in r.body for r in own.replies.values())
            found[model.name] = Response("ready") if gone or model.fragile else _of_one(own)
    return found


def _listing(state: ServiceState) -> Response:
    health = state.replies.get("health")
    if health is None or health.status != 200:
        return _of_one(state)
    if state.api.models(state.replies, state.clock[0]) is not None:
        return Response("ready")
    for name, reply in state.replies.items():
        if reply.status != 200:
            return _silent(state, name) if reply.timed_out else _refusal(reply)
    if len(state.replies) == 1:
        return Response(None, cut_short=True)
    return Response("error", "It gave no list of its models.")


def _of_one(state: ServiceState) -> Response:
    health = state.replies.get("health")
    if health is None:
        return Response(None, cut_short=state.url is not None)
    if health.status != 200:
        return _unhealthy(state, health)
    if state.served.asleep and not state.api.wakes_on_request:
        message = "It was put to sleep, and answers nobody until it gets `POST /wake_up`."
        return Response("asleep", message, stays_asleep=True)
    if state.served.asleep:
        return Response("asleep", "It has unloaded its model while idle, and was left asleep.")
    if "token" not in state.replies:
        return _without_generation(state)
    name = "completion" if "completion" in state.replies else "token"
    reply = state.replies[name]
    if reply.timed_out:
        return _silent(state, name)
    if reply.status != 200:
        return _refusal(reply)
    if name == "token":
        problem = token_problem(state.api.liveness(), state.replies)
        if problem:
            return Response("garbled", f"It sent no token: {problem}.")
        return Response("ready", cut_short=True)
    return _generated(state, reply) if state.task == "generate" else _encoded(state.api, reply)


def _unhealthy(state: ServiceState, health: Reply) -> Response:
    age, port = format_duration(state.uptime), state.service.port
    runs = "It counts as running" if state.uptime is None else f"It has run for {age}"
    young = state.uptime is not None and state.uptime < state.service.boot_timeout_s
    if health.timed_out:
        return _silent(state, "health")
    if health.status not in (None, 503):
        return _refusal(health)
    said = trouble(health) if health.status or state.addresses else f"port {port} is closed"
    elsewhere = state.settings.port not in (None, port)
    if young and not elsewhere and (health.status or not state.addresses):
        return Response("loading", f"It started {age} ago and is not ready yet: {said}.")
    if health.status:
        return Response("wedged", f"{runs}, but is not serving: {said}.")
    told = f" It was started with port {state.settings.port}." if elsewhere else ""
    return Response("unreachable", f"{runs}, but {said}.{told}")


def _without_generation(state: ServiceState) -> Response:
    for name, reply in state.replies.items():
        if reply.timed_out:
            return _silent(state, name)
        if reply.status in (401, 403):
            return _refusal(reply)
    busy, slots = state.served.busy_slots, state.served.shape.slots
    if busy and slots and busy >= slots:
        return Response("busy", f"Every slot is at work ({busy} of {slots}).")
    return Response("ready", cut_short=True)


def _silent(state: ServiceState, request: str) -> Response:
    waited, busy = format_duration(state.patience[request]), state.served.busy_slots
    if busy:
        message = f"With {busy} in flight, another request got no answer in {waited}."
        return Response("busy", message, busy_unproven=state.api.counters(state.replies) is None)
    if request == "completion":
        done = (
            f"one token, but not {TOKENS}" if state.task == "generate" else "one reply, but no more"
        )
        return Response("ready", too_slow=f"It gave {done} within {waited}.")
    effort = state.effort.get(request)
    if busy is None and effort and effort.clients and effort.cpus >= _AT_WORK_CPUS:
        work = f"it kept {effort.cpus:.1f} CPUs busy with {effort.clients} connected"
        return Response("busy", f"It gave no answer in {waited}, but {work}.", busy_unproven=True)
    what = "no token" if request == "token" else f"no reply to its {request} request"
    idle = "with no other request in flight" if busy == 0 else "and does not say that it is busy"
    return Response("wedged", f"It gave {what} in {waited}, {idle}.")


def _refusal(reply: Reply) -> Response:
    if reply.status in (401, 403):
        return Response("unauthorized", "It wants an API key, and none that works was found.")
    if reply.status in (429, 503):
        return Response("busy", f"It turned a request away: {trouble(reply)}.")
    said = "a reply of more than 1 MiB" if reply.status == 0 else trouble(reply)
    return Response("error", f"A request failed: {said}.")


def _encoded(api: Api, reply: Reply) -> Response:
    if api.task == "embed":
        what, found = "vectors", api.read_vectors(reply)
        fault = found and vector_fault(found, len(DOCUMENTS))
    else:
        what, found = "scores", api.read_scores(reply)
        fault = found and order_fault(found)
    if found is None:
        return Response("garbled", f"It sent no {what}: {trouble(reply)}.")
    return Response("garbled", f"Its {what} are unsound: {fault}.") if fault else Response("ok")


def _generated(state: ServiceState, reply: Reply) -> Response:
    completion = state.api.read_completion(reply)
    if completion is None:
        return Response("garbled", f"It sent no completion: {trouble(reply)}.")
    text = completion.text
    if fault := find_garbage(text) or find_loop(text) or find_nonsense(text, ANSWER):
        return Response("garbled", f"Its text is corrupt: {fault} ({excerpt(text, 40)!r}).")
    tps = completion.decode_tps
    # A text that ended early is mostly the wait for its first token.
    if tps is None and completion.tokens == TOKENS and reply.seconds:
        tps = TOKENS / reply.seconds
    # Beside other requests, a rate says nothing about the server.
    return Response("ok", decode_tps=None if state.served.busy_slots or not tps else round(tps, 2))
