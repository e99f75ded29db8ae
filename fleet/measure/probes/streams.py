"""The marks that a host keeps of one level of a load, read into the times of each request.

A line is `stream MICROSECONDS` as a curl sets off, `start TIME` and `status CODE` around a request,
a bare time as bytes arrive, and then what those bytes held: `t` a token, `b` an event with no
text, `end`, a count, or `error`. See templates/census/load.sh.
"""

import re
from dataclasses import dataclass, field

from fleet.engines.replies import excerpt, trouble
from fleet.host.exchange import Reply
from fleet.inventory.workload import MAX_STREAMS

_TIME = re.compile(r"(\d\d):(\d\d):(\d\d\.\d{6})")
_MESSAGE = re.compile(r'"(?:message|error|detail)": ?"((?:[^"\\]|\\.)*)')
_DAY_S = 86400
COUNTS = {
    "prompt_tokens": "input",
    "prompt_eval_count": "input",
    "completion_tokens": "output",
    "eval_count": "output",
    "cached_tokens": "cached",
}
"""OpenAI's keys and Ollama's."""


@dataclass
class TimedRequest:
    """Times are seconds on the host's clock."""

    began: float
    ended: float
    first_token: float | None = None
    last_token: float | None = None
    longest_gap: float = 0
    events: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    status: int = 0
    error: str = ""
    finished: bool = False
    timed_out: bool = False
    unsent: str | None = None
    """Why it never left the host's own client."""

    @property
    def tokens(self) -> int:
        """An event may hold several, so the server's count goes first."""
        return self.counts.get("output") or self.events

    def failure(self, *, streamed: bool) -> str | None:
        if self.unsent or self.timed_out or not self.status:
            return self.unsent or trouble(Reply(None, "", timed_out=self.timed_out))
        if self.status != 200 or self.error:
            # The host keeps only the start of an error, which is then no longer JSON.
            said = _MESSAGE.search(self.error)
            kind = "an error in the stream" if self.status == 200 else f"HTTP {self.status}"
            return f"{kind}: {excerpt(said[1] if said else self.error, 200)}".removesuffix(": ")
        if not self.finished:
            return "the answer broke off"
        return "the answer held no token" if streamed and self.first_token is None else None

    def note_token(self) -> None:
        if self.last_token is None:
            self.first_token = self.ended
        else:
            self.longest_gap = max(self.longest_gap, self.ended - self.last_token)
        self.last_token = self.ended
        self.events += 1


@dataclass
class Marks:
    requests: list[TimedRequest] = field(default_factory=list)
    """Those that came to an outcome."""
    whole: bool = False
    """False where the window's deadline ended the level."""
    client_ticks: int = 0
    """The CPU time of the streams themselves."""


def read_marks(text: str) -> Marks:
    marks, clock = Marks(), _StreamClock(0)
    request: TimedRequest | None = None
    for line in text.split("\n"):
        word, _, rest = line.partition(" ")
        number = int(rest) if re.fullmatch("[0-9]{1,18}", rest) else 0
        if word == "stream":
            clock, request = _StreamClock(number / 1e6), None
        elif word == "start" and request is None and (now := clock.read(rest)) is not None:
            request = TimedRequest(now, now)
        elif word == "ticks":
            marks.client_ticks = number
        elif word == "whole":
            marks.whole = True
        elif word == "dropped":
            why = f"not sent, with {MAX_STREAMS} requests still unanswered"
            marks.requests.append(TimedRequest(0, 0, unsent=why))
        elif request and word == "status":
            request.status = number
            marks.requests.append(request)
            request = None
        elif request:
            _note(request, word, rest, number, clock)
    return marks


def _note(request: TimedRequest, word: str, rest: str, number: int, clock: "_StreamClock") -> None:
    # Before the first token, an event with no text only names the speaker.
    if word == "t" or (word == "b" and request.events):
        request.note_token()
    elif word in COUNTS:
        request.counts[COUNTS[word]] = number
    elif word == "end":
        request.finished = True
    elif word == "error":
        request.error = rest
    elif word == "late":
        request.timed_out = True
    elif (now := clock.read(word)) is not None:
        request.ended = now


@dataclass
class _StreamClock:
    """curl stamps a time of day, and before version 8 two curls may disagree by a whole second.

    So only the steps between one curl's stamps count, from the moment that bash let it go.
    """

    now: float
    last: float | None = None

    def read(self, stamp: str) -> float | None:
        if not (match := _TIME.fullmatch(stamp)):
            return None
        seconds = int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
        if self.last is not None:
            self.now += max(0, (seconds - self.last + _DAY_S / 2) % _DAY_S - _DAY_S / 2)
        self.last = seconds
        return self.now
