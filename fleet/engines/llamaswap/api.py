"""llama-swap's HTTP interface.

Any request about a model loads it, which may unload others, and restarts its `ttl`. So whatever
must change nothing goes to the model's own server instead. `/unload` is never asked for.
"""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from fleet.engines.api import ListedModel, Served, Surroundings
from fleet.engines.llamacpp.api import LlamaApi
from fleet.engines.llamaswap.commandline import model_with
from fleet.engines.llamaswap.config import split_command
from fleet.engines.replies import at, json_pattern, list_at, payload, text_at
from fleet.host.exchange import Liveness, Loadable, Replies, Request
from fleet.records.shape import Settings

_LISTING = Request("running", "/running"), Request("models", "/v1/models")
_ON_THIS_HOST = re.compile(r"(http://(?:localhost|127\.[0-9.]+|0\.0\.0\.0|\[::1\]):[0-9]+)/?")
_BOOTED = re.compile(r"<(.*)> Health check passed.*")


class SwapApi(LlamaApi):
    many_models = True
    loads_when_asked = True
    unusual_pattern = "^--?tls-key-file"
    version_at = "/api/version", "version"

    def describe(self) -> tuple[Request, ...]:
        if self.model is None:
            return _LISTING
        own = self._routed(Request("props", "/props")), self._routed(Request("slots", "/slots"))
        return own if self.model.url else (*own, *_LISTING)

    def served(self, replies: Replies) -> Served:
        return replace(super().served(replies), model=self.model.name) if self.model else Served()

    def models(self, replies: Replies, now: float) -> tuple[ListedModel, ...] | None:
        running = at(payload(replies.get("running")), "running")
        if not isinstance(running, list):
            return None
        listed = list_at(payload(replies.get("models")), "data")
        found = (*map(_offered, listed), *map(_started, running))
        return tuple({model.name: model for model in found if model}.values())

    def detailed(
        self,
        model: ListedModel,
        replies: Replies,
        settings: Settings,
        around: Surroundings | None = None,
    ) -> ListedModel:
        """A model's server may have a key of its own, or be no llama-server after all."""
        props = replies.get("props")
        return replace(model, fragile=True) if props and props.status in (401, 404) else model

    def liveness(self) -> Liveness:
        return replace(super().liveness(), identity_path="/running")

    def loadable(self) -> Loadable | None:
        if self.model is None:
            return None
        name, proxied = self.model.name, SwapApi(self.task, replace(self.model, url=None))
        loaded = f'"model": ?{json_pattern(name)}[^{{}}]*"state": ?"ready"'
        load = proxied._routed(Request("load", "/health"))
        if self.model.fragile or not self.model.arguments:
            return Loadable(name, loaded, load, _LISTING[0], loaded, None)
        busy = proxied._routed(Request("slots", "/slots"))
        return Loadable(name, loaded, load, *proxied.proof(), busy.path)

    def own_log(self, text: str) -> str:
        """Its servers' lines are not marked, but it starts one at a time and says when it has."""
        boots = list(_BOOTED.finditer(text))
        own = [number for number, boot in enumerate(boots) if boot[1] == self.named()]
        place = own[-1] if own else len(boots)
        start = boots[place - 1].end() if place else 0
        return text[start : boots[place].end() if place + 1 < len(boots) else None]

    def _routed(self, request: Request) -> Request:
        """llama-swap does not route these paths by their body."""
        if self.model is None or self.model.url:
            return request
        return replace(request, path=f"/upstream/{quote(self.model.name)}{request.path}")


def _offered(entry: Any) -> ListedModel | None:
    """The list also has aliases, and models of other hosts."""
    name, about = text_at(entry, "id"), at(entry, "meta", "llamaswap")
    own = text_at(about, "type") in (None, "model") and not text_at(about, "peerID")
    aliases = tuple(alias for alias in list_at(about, "aliases") if isinstance(alias, str))
    return ListedModel(name, "unloaded", aliases=aliases) if name and own else None


def _started(entry: Any) -> ListedModel | None:
    name, state = text_at(entry, "model"), text_at(entry, "state")
    if not name or state not in ("ready", "starting"):
        return None
    model = model_with(name, split_command(text_at(entry, "cmd") or ""))
    local = _ON_THIS_HOST.fullmatch(text_at(entry, "proxy") or "")
    url = local[1] if local else None
    return replace(model, status="loaded" if state == "ready" else "loading", url=url)


API = SwapApi()
