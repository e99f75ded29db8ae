"""llama-server as a router, which runs each model in a server of its own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote

from fleet.engines.api import ListedModel, Served
from fleet.engines.llamacpp.api import LlamaApi
from fleet.engines.llamacpp.commandline import COMMANDLINE
from fleet.engines.logtext import errors_in
from fleet.engines.replies import at, json_pattern, list_at, payload, post, text_at
from fleet.host.command import Command
from fleet.host.exchange import Liveness, Loadable, Replies, Request

_NEVER_LOAD = "autoload=false"
_STATUS: dict[str | None, Literal["loaded", "loading", "asleep"]] = {
    "loaded": "loaded",
    "loading": "loading",
    "sleeping": "asleep",
}
_SPAWNED = re.compile(r"spawning server instance with name=(.*) on port (\d+)")
_OF_A_CHILD = re.compile(r"\[ *(\d+)\] ")


class RouterApi(LlamaApi):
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
