"""An engine's HTTP interface: the requests to send, and what their replies mean."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.engines.commandline import Settings, Shape
from fleet.engines.replies import count_at, payload, post, text_at
from fleet.host.exchange import Replies, Reply, Request


@dataclass(frozen=True)
class Served:
    """What a running server says about itself."""

    model: str | None = None
    """The name that a request must give."""
    model_path: str | None = None
    shape: Shape = field(default_factory=Shape)
    vision: bool | None = None
    busy_slots: int | None = None
    asleep: bool = False
    on_cpu: bool | None = None


@dataclass(frozen=True)
class Liveness:
    """What a host needs to tell, alone, that a server is ready, idle, alive and the same model.

    Patterns are POSIX extended regular expressions over a reply's body.
    """

    health_path: str
    """Answers 200 once the model is loaded."""
    token: Request
    """Generates one token, and needs no model name."""
    token_pattern: str
    identity_path: str
    identity_pattern: str
    """Its first group names the model that is loaded."""
    busy_path: str | None
    busy_pattern: str
    """Matches while a request is in flight."""


@dataclass(frozen=True)
class Completion:
    """Generated text. The rates are the engine's own, where it times itself."""

    text: str
    tokens: int | None = None
    prompt_tokens: int | None = None
    finish_reason: str | None = None
    prefill_tps: float | None = None
    decode_tps: float | None = None


@dataclass(frozen=True)
class NextToken:
    """The likeliest next tokens after a prompt, before any sampling."""

    probabilities: Mapping[str, float]
    prompt_tokens: int | None = None


@dataclass(frozen=True)
class SlotSize:
    """Where a host finds a slot's size and the number of slots: see `Fill`."""

    reply: str
    context_pattern: str
    slots_pattern: str


class Api(ABC):
    """The defaults are OpenAI's dialect. A method that returns None means the engine cannot."""

    times_itself = False
    """Replies to `timed` carry prefill and decode rates."""
    always_caches = True
    """`timed` cannot turn the prompt cache off."""
    exact_length = True
    """It can be made to generate every token that was asked for."""
    calls_tools = True

    @abstractmethod
    def liveness(self) -> Liveness: ...

    @abstractmethod
    def describe(self) -> tuple[Request, ...]:
        """The GET requests whose replies `served` reads."""

    @abstractmethod
    def served(self, replies: Replies) -> Served: ...

    @abstractmethod
    def slot_size(self) -> SlotSize: ...

    def accepts_images(self, settings: Settings) -> bool:
        """False where the command line alone shows that it cannot."""
        return True

    def completion(
        self,
        name: str,
        prompt: str,
        *,
        max_tokens: int,
        model: str | None = None,
        exact: bool = False,
    ) -> Request:
        """A greedy `/v1/completions`. With `exact` it goes on past the end of the text."""
        return post(
            name,
            "/v1/completions",
            model=model,
            prompt=prompt,
            max_tokens=max_tokens,
            temperature=0,
            ignore_eos=(exact and self.exact_length) or None,
        )

    def timed(self, name: str, prompt: str, *, max_tokens: int, model: str | None) -> Request:
        """A completion of fixed length to measure speed by, past the prompt cache if it can be."""
        return self.completion(name, prompt, max_tokens=max_tokens, model=model, exact=True)

    def read_completion(self, reply: Reply | None) -> Completion | None:
        """Reads a reply to `completion` or `timed`. For None, `replies.trouble` says why."""
        body = payload(reply)
        text = text_at(body, "choices", 0, "text")
        if text is None:
            return None
        return Completion(
            text,
            tokens=count_at(body, "usage", "completion_tokens"),
            prompt_tokens=count_at(body, "usage", "prompt_tokens"),
            finish_reason=text_at(body, "choices", 0, "finish_reason"),
        )

    def tokenize(self, name: str, text: str, model: str | None) -> Request:
        """A request whose reply counts the text's tokens, and lists them if the engine can."""
        return self.completion(name, text, max_tokens=1, model=model)

    def next_token(self, name: str, prompt: str, model: str | None) -> Request | None:
        """Asks for the next token's probabilities, reusing a cached prefix of the prompt."""
        return None

    def read_next_token(self, reply: Reply | None) -> NextToken | None:
        return None
