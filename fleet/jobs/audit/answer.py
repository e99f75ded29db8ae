"""What a server's replies say about it."""

from dataclasses import dataclass

from fleet.checks.probes.garbage import find_garbage, find_loop
from fleet.engines.replies import excerpt, trouble
from fleet.host.exchange import Reply
from fleet.jobs.audit.evidence import Evidence
from fleet.jobs.audit.request import TOKENS
from fleet.quantities import format_duration
from fleet.records.audit import Answer


@dataclass(frozen=True)
class Heard:
    answer: Answer | None
    message: str = ""
    decode_tps: float | None = None
    too_slow: str | None = None
    """It generates, but did not finish the completion in time."""
    cut_short: bool = False
    """There was no time left for a request."""


def hear(seen: Evidence) -> Heard:
    health = seen.replies.get("health")
    if health is None:
        return Heard(None, cut_short="url" in seen.sections)
    if health.status != 200:
        return _unhealthy(seen, health)
    if seen.served.asleep:
        return Heard("asleep", "It has unloaded its model while idle, and was left asleep.")
    if "token" not in seen.replies:
        return _without_generation(seen)
    name = "completion" if "completion" in seen.replies else "token"
    reply = seen.replies[name]
    if reply.timed_out:
        return _silent(seen, name)
    if reply.status != 200:
        return _refusal(reply)
    return _generated(seen, reply) if name == "completion" else Heard("ready", cut_short=True)


def _unhealthy(seen: Evidence, health: Reply) -> Heard:
    age, port = format_duration(seen.uptime), seen.service.port
    runs = "It counts as running" if seen.uptime is None else f"It has run for {age}"
    young = seen.uptime is not None and seen.uptime < seen.service.boot_timeout_s
    if health.timed_out:
        return _silent(seen, "health")
    if health.status not in (None, 503):
        return _refusal(health)
    said = trouble(health) if health.status or seen.addresses else f"port {port} is closed"
    elsewhere = seen.settings.port not in (None, port)
    if young and not elsewhere and (health.status or not seen.addresses):
        return Heard("loading", f"It started {age} ago and is not ready yet: {said}.")
    if health.status:
        return Heard("wedged", f"{runs}, but is not serving: {said}.")
    told = f" It was started with port {seen.settings.port}." if elsewhere else ""
    return Heard("unreachable", f"{runs}, but {said}.{told}")


def _without_generation(seen: Evidence) -> Heard:
    for name, reply in seen.replies.items():
        if reply.timed_out:
            return _silent(seen, name)
        if reply.status in (401, 403):
            return _refusal(reply)
    busy, slots = seen.served.busy_slots, seen.served.shape.slots
    if busy and slots and busy >= slots:
        return Heard("busy", f"Every slot is at work ({busy} of {slots}).")
    return Heard("ready", cut_short=not seen.quick)


def _silent(seen: Evidence, request: str) -> Heard:
    waited, busy = format_duration(seen.patience(request)), seen.served.busy_slots
    if busy:
        return Heard("busy", f"With {busy} in flight, another request got no answer in {waited}.")
    if request == "completion":
        return Heard("ready", too_slow=f"It gave one token, but not {TOKENS} within {waited}.")
    what = "no token" if request == "token" else f"no reply to its {request} request"
    idle = "with no other request in flight" if busy == 0 else "and does not say that it is busy"
    return Heard("wedged", f"It gave {what} in {waited}, {idle}.")


def _refusal(reply: Reply) -> Heard:
    if reply.status in (401, 403):
        return Heard("unauthorized", "It wants an API key, and none that works was found.")
    if reply.status in (429, 503):
        return Heard("busy", f"It turned a request away: {trouble(reply)}.")
    said = "a reply of more than 1 MiB" if reply.status == 0 else trouble(reply)
    return Heard("error", f"A request failed: {said}.")


def _generated(seen: Evidence, reply: Reply) -> Heard:
    completion = seen.engine.api.read_completion(reply)
    if completion is None:
        return Heard("garbled", f"It sent no completion: {trouble(reply)}.")
    if fault := find_garbage(completion.text) or find_loop(completion.text):
        return Heard("garbled", f"Its text is corrupt: {fault} ({excerpt(completion.text, 40)!r}).")
    tps = completion.decode_tps
    # A text that ended early is mostly the wait for its first token.
    if tps is None and completion.tokens == TOKENS and reply.seconds:
        tps = TOKENS / reply.seconds
    # Beside other requests, a rate says nothing about the server.
    return Heard("ok", decode_tps=None if seen.served.busy_slots or not tps else round(tps, 2))
