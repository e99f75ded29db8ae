"""llama-server's HTTP interface."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote

from fleet.engines.api import Api, Completion, ListedModel, NextToken, Served, SlotSize
from fleet.engines.flags import Arguments
from fleet.engines.llamacpp.commandline import COMMANDLINE
from fleet.engines.llamacpp.options import CACHE_RAM
from fleet.engines.logtext import errors_in
from fleet.engines.replies import (
    at,
    count_at,
    flag_at,
    json_pattern,
    list_at,
    number_at,
    payload,
    positive_at,
    post,
    text_at,
)
from fleet.host.command import Command
from fleet.host.exchange import Liveness, Loadable, Replies, Reply, Request
from fleet.records.shape import Settings, Shape
from fleet.values import Task

_TOP_TOKENS = 40
_NO_POOLING = re.compile(r"Pooling type .none.")
_NEVER_LOAD = "autoload=false"
_STATUS: dict[str | None, Literal["loaded", "loading", "asleep"]] = {
    "loaded": "loaded",
    "loading": "loading",
    "sleeping": "asleep",
}
_SPAWNED = re.compile(r"spawning server instance with name=(.*) on port (\d+)")
_OF_A_CHILD = re.compile(r"\[ *(\d+)\] ")


class LlamaApi(Api):
    version_at = "/props", "build_info"
    times_itself = True
    always_caches = False
    token_pattern = '"tokens_predicted": ?[1-9]'
    prompt_cache_pattern = "^(--cache.ram|-cram)|^LLAMA_ARG_CACHE_RAM=0$"
    unusual_pattern = (
        "^--(embed|rerank|api.prefix|ssl.key|models.(dir|preset))"
        "|^LLAMA_ARG_(EMBED|RERANK|API_PREFIX|SSL_KEY|MODELS_(DIR|PRESET))"
    )

    def about(self, settings: Settings, model: ListedModel | None = None) -> Api:
        if settings.many_models and not self.many_models:
            return RouterApi().about(settings, model)
        return super().about(settings, model)

    def has_many_models(self, settings: Settings, replies: Replies) -> bool:
        """A router may be given no flag at all, and then only its replies show what it is."""
        status = text_at(payload(replies.get("models")), "data", 0, "status", "value")
        role = text_at(payload(replies.get("props")), "role")
        return settings.many_models or role == "router" or status is not None

    def tasks(self, hinted: Task) -> tuple[Task, ...]:
        # Chat servers are often given --embeddings too.
        return ("embed", "generate") if hinted == "embed" else (hinted,)

    def lacks_task(self, reply: Reply | None) -> bool:
        return bool(reply and reply.status == 400 and _NO_POOLING.search(reply.body))

    def one_token(self, name: str) -> Request:
        body = {"model": self.named(), "prompt": "Hello", "n_predict": 1, "ignore_eos": True}
        return self._routed(post(name, "/completion", **body))

    def liveness(self) -> Liveness:
        return replace(
            super().liveness(),
            asleep_pattern='"is_sleeping": ?true',
            busy_path="/slots",
            busy_pattern='"is_processing": ?true|"state": ?1',
        )

    def describe(self) -> tuple[Request, ...]:
        # /slots wakes a sleeping server, so /props goes first to see that it slept.
        return (
            Request("props", "/props"),
            Request("models", "/v1/models"),
            Request("slots", "/slots"),
        )

    def served(self, replies: Replies) -> Served:
        props, models = payload(replies.get("props")), payload(replies.get("models"))
        slots = _slots(replies)
        context = count_at(slots, 0, "n_ctx") or count_at(
            props, "default_generation_settings", "n_ctx"
        )
        busy = [flag_at(slot, "is_processing") or count_at(slot, "state") == 1 for slot in slots]
        return Served(
            model=text_at(models, "data", 0, "id") or text_at(props, "model_alias"),
            model_path=text_at(props, "model_path"),
            shape=Shape(
                slots=len(slots) or count_at(props, "total_slots") or None,
                context_per_slot=context or None,
            ),
            busy_slots=sum(busy) if slots else None,
            asleep=flag_at(props, "is_sleeping") is True,
        )

    def counters(self, replies: Replies) -> str | None:
        slots = [slot for slot in _slots(replies) if at(slot, "id_task") is not None]
        read = "n_prompt_tokens_processed"
        done = [(at(slot, "id_task"), at(slot, read), _decoded(slot)) for slot in slots]
        return str(done) if done else None

    def would_evict_prompt(self, command: Command, replies: Replies) -> bool:
        """Without a cache in main memory, a prompt is kept only by its slot.

        All of fleet's own requests ignore the end of the text, which tells them from users'.
        """
        return Arguments.of(command).integer(CACHE_RAM) == 0 and any(
            _decoded(slot) and flag_at(slot, "params", "ignore_eos") is False
            for slot in _slots(replies)
        )

    def slot_size(self) -> SlotSize:
        return SlotSize("props", '"n_ctx": ?([0-9]+)', '"total_slots": ?([0-9]+)', is_the_pool=True)

    def accepts_images(self, settings: Settings) -> bool:
        downloaded = settings.model is not None and not settings.model.endswith(".gguf")
        # A model from the hub brings its projector along.
        return settings.projector is not None or (
            downloaded and settings.model not in settings.files
        )

    def timed(self, name: str, prompt: str, *, max_tokens: int, model: str | None) -> Request:
        model = self.named(model)
        return self._greedy(name, prompt, max_tokens, model, ignore_eos=True, cache_prompt=False)

    def read_completion(self, reply: Reply | None) -> Completion | None:
        body = payload(reply)
        found = super().read_completion(reply)
        if (text := text_at(body, "content")) is not None:
            counts = count_at(body, "tokens_predicted"), count_at(body, "tokens_evaluated")
            found = Completion(text, *counts)
        # One token is timed as taking no time at all.
        decoded = (count_at(body, "timings", "predicted_n") or 0) > 1
        return found and replace(
            found,
            prefill_tps=positive_at(body, "timings", "prompt_per_second"),
            decode_tps=positive_at(body, "timings", "predicted_per_second") if decoded else None,
        )

    def cached_tokens(self, reply: Reply | None) -> int | None:
        """Every build times the tokens that it read, and only newer ones count the others."""
        body = payload(reply)
        whole = count_at(body, "usage", "prompt_tokens")
        read = count_at(body, "timings", "prompt_n")
        return super().cached_tokens(reply) if whole is None or read is None else whole - read

    def tokenize(self, name: str, text: str, model: str | None) -> Request:
        return self._routed(post(name, "/tokenize", model=model, content=text))

    def next_token(self, name: str, prompt: str, model: str | None) -> Request:
        wanted = ["completion_probabilities", "tokens_evaluated"]
        top = {"n_probs": _TOP_TOKENS, "post_sampling_probs": False, "response_fields": wanted}
        return self._greedy(name, prompt, 1, model, cache_prompt=True, **top)

    def read_next_token(self, reply: Reply | None) -> NextToken | None:
        body = payload(reply)
        entries = list_at(body, "completion_probabilities", 0, "top_logprobs")
        by_id = {count_at(entry, "id"): number_at(entry, "logprob") for entry in entries}
        top = {str(token): logprob for token, logprob in by_id.items() if token is not None}
        return NextToken.of(top, count_at(body, "tokens_evaluated"))

    def _greedy(
        self, name: str, prompt: str, tokens: int, model: str | None, **more: Any
    ) -> Request:
        body = {"model": model, "prompt": prompt, "n_predict": tokens, "temperature": 0}
        return self._routed(post(name, "/completion", **body, **more))

    def _routed(self, request: Request) -> Request:
        """A request to one of llama-server's own paths, which a proxy may have to redirect."""
        return request


def _slots(replies: Replies) -> list[Any]:
    return list_at(payload(replies.get("slots")))


def _decoded(slot: Any) -> int | None:
    """Newer builds list `next_token`."""
    return count_at(slot, "next_token", 0, "n_decoded") or count_at(slot, "next_token", "n_decoded")


class RouterApi(LlamaApi):
    """llama-server as a router, which runs each model in a server of its own."""

    many_models = True

    def describe(self) -> tuple[Request, ...]:
        listing = Request("models", "/v1/models")
        if self.model is None:
            return (listing,)
        return Request("props", self._own("/props")), listing, Request("slots", self._own("/slots"))

    def served(self, replies: Replies) -> Served:
        return replace(super().served(replies), model=self.model.name) if self.model else Served()

    def models(self, replies: Replies, now: float) -> tuple[ListedModel, ...] | None:
        listed = at(payload(replies.get("models")), "data")
        return tuple(filter(None, map(_model, listed))) if isinstance(listed, list) else None

    def liveness(self) -> Liveness:
        return replace(super().liveness(), loading_pattern='"value": ?"loading"')

    def proof(self) -> tuple[Request, str]:
        request, pattern = super().proof()
        return _never_loading(request), pattern

    def timed(self, name: str, prompt: str, *, max_tokens: int, model: str | None) -> Request:
        return _never_loading(super().timed(name, prompt, max_tokens=max_tokens, model=model))

    def embed(self, name: str, texts: Sequence[str], model: str | None = None) -> Request:
        return _never_loading(super().embed(name, texts, model))

    def rerank(
        self, name: str, query: str, documents: Sequence[str], model: str | None = None
    ) -> Request:
        return _never_loading(super().rerank(name, query, documents, model))

    def loadable(self) -> Loadable | None:
        if self.model is None:
            return None
        name = self.model.name
        status = r'[^{]*\{ ?"value": ?"(loaded|sleeping)"'
        loaded = f'"id": ?{json_pattern(name)}{status}'
        load = post("load", "/models/load", model=name)
        return Loadable(name, loaded, load, *self.proof(), self._own("/slots"))

    def own_log(self, text: str) -> str:
        """The router marks each line of a model's server with that server's port."""
        ports = [port for name, port in _SPAWNED.findall(text) if name == self.named()]
        if not ports:
            return errors_in(text)
        lines = ((_OF_A_CHILD.match(line), line) for line in text.splitlines())
        return "\n".join(line for mark, line in lines if mark and mark[1] == ports[-1])

    def _own(self, path: str) -> str:
        return f"{path}?model={quote(self.named() or '', safe='')}&{_NEVER_LOAD}"


def _never_loading(request: Request) -> Request:
    """A client may have the model evicted at any moment, and a plain request would load it."""
    return replace(request, path=f"{request.path.partition('?')[0]}?{_NEVER_LOAD}")


def _model(entry: Any) -> ListedModel | None:
    if not (name := text_at(entry, "id")):
        return None
    argv = tuple(word for word in list_at(entry, "status", "args") if isinstance(word, str))
    settings = COMMANDLINE.read(Command(argv or ("llama-server",)))
    status = _STATUS.get(text_at(entry, "status", "value"))
    return ListedModel(name, status or "unloaded", settings.task, settings.model, argv[1:])


API = LlamaApi()
