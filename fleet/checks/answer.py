"""Does it answer? What a server's replies say about it."""

import re
from dataclasses import dataclass

from fleet.checks.probes.garbage import find_garbage, find_loop
from fleet.engines.replies import excerpt, trouble
from fleet.host.exchange import Liveness, Replies, Reply
from fleet.quantities import format_duration
from fleet.records.audit import Answer
from fleet.service.inspect import TOKENS
from fleet.service.state import ServiceState


@dataclass(frozen=True)
class Response:
    answer: Answer | None
    message: str = ""
    decode_tps: float | None = None
    too_slow: str | None = None
    """It generates, but did not finish the completion in time."""
    cut_short: bool = False
    """It was not asked to generate, or there was no time left for that."""


def why_no_token(liveness: Liveness, replies: Replies) -> str | None:
    """The host holds a restore to the same pattern."""
    reply = replies.get(liveness.token.name)
    if reply and reply.status == 200 and re.search(liveness.token_pattern, reply.body):
        return None
    return trouble(reply)


def no_token(state: ServiceState) -> str | None:
    """Why an active service that was asked for a token gave none."""
    why = why_no_token(state.engine.api.liveness(), state.replies) if state.active else None
    return why if "token" in state.replies else why and (response_of(state).message or why)


def response_of(state: ServiceState) -> Response:
    health = state.replies.get("health")
    if health is None:
        return Response(None, cut_short=state.url is not None)
    if health.status != 200:
        return _unhealthy(state, health)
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
    return _generated(state, reply) if name == "completion" else Response("ready", cut_short=True)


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
        return Response(
            "busy", f"With {busy} in flight, another request got no answer in {waited}."
        )
    if request == "completion":
        return Response("ready", too_slow=f"It gave one token, but not {TOKENS} within {waited}.")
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


def _generated(state: ServiceState, reply: Reply) -> Response:
    completion = state.engine.api.read_completion(reply)
    if completion is None:
        return Response("garbled", f"It sent no completion: {trouble(reply)}.")
    if fault := find_garbage(completion.text) or find_loop(completion.text):
        return Response(
            "garbled", f"Its text is corrupt: {fault} ({excerpt(completion.text, 40)!r})."
        )
    tps = completion.decode_tps
    # A text that ended early is mostly the wait for its first token.
    if tps is None and completion.tokens == TOKENS and reply.seconds:
        tps = TOKENS / reply.seconds
    # Beside other requests, a rate says nothing about the server.
    return Response("ok", decode_tps=None if state.served.busy_slots or not tps else round(tps, 2))
