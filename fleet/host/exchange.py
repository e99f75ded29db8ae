"""HTTP requests that a host makes to a server on itself, and the replies that it keeps."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

FILL = "@FILL@"


@dataclass(frozen=True)
class _ProbeStep:
    probe: str = field(default="none", kw_only=True)
    """The probe that it belongs to. The host times and skips steps by probe."""


@dataclass(frozen=True)
class Request(_ProbeStep):
    name: str
    """Lower-case letters, digits and dashes; unique among one server's requests."""
    path: str
    body: str | None = None
    """JSON to POST; None for a GET."""


@dataclass(frozen=True)
class Fill(_ProbeStep):
    """Requests that the host sizes to the slot that the server really gives.

    The host sends `count`, whose text is all of `lines` joined, and finds the tokens in its reply:
    the number after `"count":` or `"prompt_tokens":`, else the length of the `"tokens"` list. It
    finds the slot's size in an earlier reply with `context_pattern`. In each body it then replaces
    every FILL with an equal share of the lines, cycled, so that they come to `percent` of the slot
    less `reserve` tokens. With `all_slots` it sends one request per slot at once, cycling through
    `bodies`; with `shared_pool` too, it first divides the slot's size among them.
    Replies are named `NAME-0`, `NAME-1` and so on. A slot too small to fill gets none.
    """

    name: str
    path: str
    bodies: tuple[str, ...]
    lines: tuple[str, ...]
    """Text that needs no escaping in JSON, each with its own trailing space."""
    count: Request
    shape_reply: str
    """The name of the earlier request whose reply the two patterns search."""
    context_pattern: str
    """A POSIX extended regular expression whose first group is the tokens per slot."""
    slots_pattern: str
    context: int | None
    """Used where the pattern finds nothing; `slots` likewise."""
    slots: int | None
    percent: int = 95
    reserve: int = 128
    all_slots: bool = False
    shared_pool: bool = False


@dataclass(frozen=True)
class Streams(_ProbeStep):
    """A load: many timed requests, whose bodies the host writes itself.

    With `input`, it sends `count`, whose text is `sample` of `words`, and sizes each prompt by the
    reply. With `script` it does the same, and has a body for each line. With neither, it cycles
    through `bodies` with a tag that differs for each pass. Patterns are POSIX extended regular
    expressions over one line of a reply.
    """

    path: str
    bodies: tuple[tuple[str, str], ...]
    """Each as the JSON before and after the host's text."""
    levels: tuple[tuple[int, int, int], ...]
    """Streams at once, or else microseconds between requests; and how many requests."""
    duration_cs: int | None
    max_streams: int
    seed: int
    input: int | None
    prefix: int
    words: str
    """Each takes `width` characters, or with `script` a line."""
    digits: str
    """128 different words of `width` characters."""
    width: int
    sample: int
    count: Request | None
    token_pattern: str
    count_keys: str
    """The JSON keys that hold counts of tokens, with spaces between."""
    blank_pattern: str
    end_pattern: str
    error_pattern: str
    script: str | None
    """A replay, in the lines of fleet.measure.replay.script."""
    warm_ups: int
    """So many of them come first, one at a time, and are not timed."""


Step = Request | Fill | Streams


@dataclass(frozen=True)
class Reply:
    status: int | None
    """The HTTP status; None where no whole reply came."""
    body: str
    seconds: float | None = None
    timed_out: bool = False

    @cached_property
    def json(self) -> Any:
        """The parsed body, or None where it is not JSON."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None


Replies = Mapping[str, Reply]
"""By request name. A request that was never sent has no entry."""


@dataclass(frozen=True)
class Loadable:
    """One of a server's many models, as a host needs it to bring that model back."""

    name: str
    loaded_pattern: str
    """Matches the list of models while this one is in memory."""
    load: Request
    proof: Request
    proof_pattern: str
    busy_path: str | None = None


@dataclass(frozen=True)
class Liveness:
    """What a host needs to tell, alone, that a server is ready, idle, alive and the same model.

    Patterns are POSIX extended regular expressions over a reply's body.
    """

    health_path: str
    """Answers 200 once the model is loaded."""
    token: Request
    """The least work that proves it: one token, one vector or one ranking."""
    token_pattern: str
    identity_path: str
    identity_pattern: str
    """Its first group names the model that is loaded."""
    busy_path: str | None
    busy_pattern: str
    """Matches while a request is in flight."""
    asleep_pattern: str | None = None
    """Matches a reply to `describe` while the model is unloaded. A later request would wake it."""
    loading_pattern: str | None = None
    """On a server of many models, matches the list at `identity_path` while one is loading."""
    proof_kind: str = "token"
    """What `token` asks for: a token, a vector or a ranking."""
    older_health_path: str | None = None
    """For a version that answers `health_path` with 404. It may take seconds."""
