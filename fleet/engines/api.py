"""An engine's HTTP interface: the requests to send, and what their replies mean."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import exp
from typing import Any, Literal, Self

from fleet.engines import encoding
from fleet.engines.encoding import Encoded
from fleet.engines.replies import (
    BUSY_METRIC,
    count_at,
    metric_total,
    payload,
    post,
    text_at,
    token_counters,
)
from fleet.host.command import Command
from fleet.host.exchange import Liveness, Loadable, Replies, Reply, Request
from fleet.records.shape import Settings, Shape
from fleet.values import Task


@dataclass(frozen=True)
class Served:
    """What a running server says about itself."""

    model: str | None = None
    """The name that a request must give."""
    model_path: str | None = None
    shape: Shape = field(default_factory=Shape)
    busy_slots: int | None = None
    asleep: bool = False
    on_cpu: bool | None = None
    capacity_tokens: int | None = None
    rank_kv_mib: float | None = None
    """The size of the KV cache on each rank."""


@dataclass(frozen=True)
class ListedModel:
    """One of the models that a server lists."""

    name: str
    status: Literal["loaded", "loading", "asleep", "unloaded"] = "loaded"
    task: Task | None = None
    """None where the server has not said."""
    path: str | None = None
    arguments: tuple[str, ...] = ()
    """Those with which its own server or runner is started. A proxy's begin with the program."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that a proxy gives this model alone."""
    aliases: tuple[str, ...] = ()
    url: str | None = None
    """Where the host reaches this model's own server, past its proxy."""
    context: int | None = None
    """What a request must ask for, or the server would load the model anew."""
    fragile: bool = False
    """It gets no work: a request might load it anew, or not be one that its server takes."""
    pinned: bool = False
    """A client has asked that it never be unloaded."""

    expires: bool = False
    """It has answered lately and will be unloaded if left idle, which any request puts off."""

    @property
    def resident(self) -> bool:
        return self.status in ("loaded", "asleep")

    def is_named(self, name: str | None) -> bool:
        """Ollama adds the tag that a name leaves out."""
        return name is not None and (self.name in (name, f"{name}:latest") or name in self.aliases)


@dataclass(frozen=True)
class Surroundings:
    """What a server's host shows of it, beyond its own command and replies."""

    commands: tuple[tuple[str, ...], ...] = ()
    """Those of the service's processes."""
    vram_mib: float = 0
    """Of all the GPUs that it sees."""


@dataclass(frozen=True)
class Completion:
    """Generated text. The rates are the engine's own, where it times itself."""

    text: str
    tokens: int | None = None
    prompt_tokens: int | None = None
    prefill_tps: float | None = None
    decode_tps: float | None = None


@dataclass(frozen=True)
class NextToken:
    """The likeliest next tokens after a prompt, before any sampling."""

    probabilities: Mapping[str, float]
    prompt_tokens: int | None = None

    @classmethod
    def of(cls, logprobs: Mapping[str, float | None], prompt_tokens: int | None) -> Self | None:
        top = {token: exp(min(log, 0.0)) for token, log in logprobs.items() if log is not None}
        return cls(top, prompt_tokens) if top else None


@dataclass(frozen=True)
class SlotSize:
    """Where a host finds a slot's size and the number of slots: see `Fill`."""

    reply: str
    context_pattern: str
    slots_pattern: str
    is_the_pool: bool = False
    """Where slots share a pool, the size that is found is that of the whole pool."""


class Api(ABC):
    """The defaults are OpenAI's dialect. A method that returns None means the engine cannot.

    An engine's own instance speaks to one model that generates. `about` gives one for any server.
    """

    times_itself = False
    """Replies to `timed` carry prefill and decode rates."""
    always_caches = True
    """`timed` cannot turn the prompt cache off."""
    exact_length = True
    """It can be made to generate every token that was asked for."""
    streams_live = True
    """A stream's tokens are sent as they are made. If not, the gaps between them mean nothing."""
    gives_up_after: int | None = None
    """A stream of at least this many tokens may end unannounced, because it repeats itself."""
    counts_template = False
    """`tokenize` counts a chat template's tokens too, which a `completion` is sent without."""
    calls_tools = True
    takes_images = True
    default_model: str | None = None
    """For an engine that has one model and yet requires a name."""
    other_generating_paths: tuple[str, ...] = ()
    """Those that take a completion's body too, and that the API key may not guard."""
    version_at: tuple[str, str] | None = None
    """The path, and the key in its reply, under which a server names its build."""
    completion_key = "text"
    token_pattern = '"(completion_tokens|tokens_generated)": ?[1-9]'
    calls_itself = False
    """It is not ready until it has had an answer from its own port."""
    many_models = False
    loads_when_asked = False
    """Any request about a model loads it, unless it goes to the model's own `url`."""
    wakes_on_request = True
    """Asleep, it loads its model again for the next request."""
    counts_prefill = False
    """Its `counters` move while it reads a long prompt."""
    counts_cached = True
    """It may say how much of a prompt it read from its cache."""
    cache_hits_metric: str | None = None
    """The counter in /metrics of prompt tokens read from the cache, where replies may not say."""
    prompt_cache_pattern: str | None = None
    """Matches an argument or a variable of a server for which `would_evict_prompt` may hold."""
    unusual_pattern: str | None = None
    """Matches an argument or a variable of a server to which the usual questions do not apply."""

    def __init__(self, task: Task = "generate", model: ListedModel | None = None) -> None:
        self.task = task
        self.model = model
        """On a server of many models, the one that is spoken to."""

    def about(self, settings: Settings, model: ListedModel | None = None) -> "Api":
        """For the server that has these settings."""
        if model is None and settings.many_models and settings.served_name:
            model = ListedModel(settings.served_name, path=settings.model_file)
        return type(self)(settings.task, model)

    def named(self, model: str | None = None) -> str | None:
        """The `model` of a request."""
        return model or (self.model.name if self.model else self.default_model)

    def has_many_models(self, settings: Settings, replies: Replies) -> bool:
        return self.many_models or settings.many_models

    def models(self, replies: Replies, now: float) -> tuple[ListedModel, ...] | None:
        """On a server of many, from the replies to `describe`. None where it did not list them."""
        return None

    def detailed(
        self,
        model: ListedModel,
        replies: Replies,
        settings: Settings,
        around: Surroundings | None = None,
    ) -> ListedModel:
        """With what the replies to that model's own `describe` add."""
        return model

    def loadable(self) -> Loadable | None:
        """How a host loads and proves `model`."""
        return None

    def own_log(self, text: str) -> str:
        """The part of a server's log that is about `model`."""
        return text

    def tasks(self, hinted: Task) -> tuple[Task, ...]:
        """What a server may be for, the likeliest first, where its command hints at this."""
        return (hinted,)

    def lacks_task(self, reply: Reply | None) -> bool:
        """Whether a reply to the proof says that this is not what the server is for."""
        return False

    def one_token(self, name: str) -> Request:
        return self.completion(name, "Hello", max_tokens=1, exact=True)

    def proof(self) -> tuple[Request, str]:
        """The least work that shows it serving, and the pattern of a good reply."""
        if self.task == "embed":
            return self.embed("token", ["Hello"]), encoding.FINITE_VECTOR
        if self.task == "rerank":
            return self.rerank("token", encoding.QUERY, encoding.DOCUMENTS), encoding.SANE_ORDER
        return self.one_token("token"), self.token_pattern

    def liveness(self) -> Liveness:
        token, pattern = self.proof()
        return Liveness(
            health_path="/health",
            token=token,
            token_pattern=pattern,
            proof_kind={"embed": "vector", "rerank": "ranking"}.get(self.task, "token"),
            identity_path="/v1/models",
            identity_pattern='"id": ?"([^"]*)"',
            busy_path="/metrics",
            busy_pattern=BUSY_METRIC,
        )

    @abstractmethod
    def describe(self) -> tuple[Request, ...]:
        """The requests, none of which does any work, whose replies `served` reads."""

    @abstractmethod
    def served(self, replies: Replies) -> Served: ...

    def counters(self, replies: Replies) -> str | None:
        """From the replies to `describe`, text that changes whenever the server does work."""
        return token_counters(replies.get("metrics"))

    def would_evict_prompt(self, command: Command, replies: Replies) -> bool:
        """Whether one more request could cost a user, whom it has answered, a cached prompt."""
        return False

    def slot_size(self) -> SlotSize:
        return SlotSize("models", '"max_model_len": ?([0-9]+)', '"max_num_seqs": ?([0-9]+)')

    def accepts_images(self, settings: Settings) -> bool:
        """False where the command line alone shows that it cannot."""
        return self.takes_images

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
            model=self.named(model),
            prompt=prompt,
            max_tokens=max_tokens,
            temperature=0,
            ignore_eos=(exact and self.exact_length) or None,
        )

    def timed(self, name: str, prompt: str, *, max_tokens: int, model: str | None) -> Request:
        """A completion of fixed length to measure speed by, past the prompt cache if it can be."""
        return self.completion(name, prompt, max_tokens=max_tokens, model=model, exact=True)

    def streamed(
        self, prompt: str | list[object], tokens: int, model: str | None, *, exact: bool = False
    ) -> Request:
        """A greedy completion of a text, or a chat turn after messages, as a stream of events."""
        chat = isinstance(prompt, list)
        return post(
            "load",
            "/v1/chat/completions" if chat else "/v1/completions",
            model=self.named(model),
            **{"messages" if chat else "prompt": prompt},
            max_tokens=tokens,
            temperature=0,
            ignore_eos=(exact and self.exact_length) or None,
            stream=True,
            stream_options={"include_usage": True},
        )

    def with_fields(self, request: Request, fields: Mapping[str, Any]) -> Request:
        """The request, with an operator's own fields of OpenAI's dialect in place of fleet's."""
        body = {**json.loads(request.body or "{}"), **fields}
        return replace(request, body=json.dumps(body, separators=(",", ":")))

    def read_completion(self, reply: Reply | None) -> Completion | None:
        """Reads a reply to `completion` or `timed`. For None, `replies.trouble` says why."""
        body = payload(reply)
        text = text_at(body, "choices", 0, "text")
        counts = (count_at(body, "usage", key) for key in ("completion_tokens", "prompt_tokens"))
        return None if text is None else Completion(text, *counts)

    def cached_tokens(self, reply: Reply | None) -> int | None:
        """How much of a chat turn's prompt was read from the cache, if the reply says."""
        return count_at(payload(reply), "usage", "prompt_tokens_details", "cached_tokens")

    def cache_hits(self, metrics: Reply | None) -> int | None:
        return metric_total(metrics, self.cache_hits_metric) if self.cache_hits_metric else None

    def embed(self, name: str, texts: Sequence[str], model: str | None = None) -> Request:
        return post(name, "/v1/embeddings", model=self.named(model), input=list(texts))

    def read_vectors(self, reply: Reply | None) -> Encoded | None:
        return encoding.read_vectors(payload(reply))

    def rerank(
        self, name: str, query: str, documents: Sequence[str], model: str | None = None
    ) -> Request:
        body = {"model": self.named(model), "query": query, "documents": list(documents)}
        return post(name, "/v1/rerank", **body)

    def read_scores(self, reply: Reply | None) -> Encoded | None:
        return encoding.read_scores(payload(reply))

    def encode(self, name: str, texts: Sequence[str], model: str | None = None) -> Request:
        """Embeds the texts or reranks them, whichever the server is for."""
        if self.task == "embed":
            return self.embed(name, texts, model)
        return self.rerank(name, encoding.QUERY, texts, model)

    def read_encoded(self, reply: Reply | None) -> Encoded | None:
        return self.read_vectors(reply) if self.task == "embed" else self.read_scores(reply)

    def tokenize(self, name: str, text: str, model: str | None) -> Request:
        """A request whose reply counts the text's tokens, and lists them if the engine can."""
        return self.completion(name, text, max_tokens=1, model=model)

    def next_token(self, name: str, prompt: str, model: str | None) -> Request | None:
        """Asks for the next token's probabilities, reusing a cached prefix of the prompt."""
        return None

    def read_next_token(self, reply: Reply | None) -> NextToken | None:
        return None
