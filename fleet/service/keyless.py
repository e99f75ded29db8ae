"""Asking a server without its API key, since a key that is set may not be enforced."""

from collections.abc import Mapping

from fleet.engines.api import Api
from fleet.host.exchange import Reply, Request

PROXY = "Bind it to 127.0.0.1, behind a proxy that checks the key on every path."

_TOOK_IT = (200, 400, 422)
"""A server that finds fault with the body has let the request in."""


def keyless_requests(api: Api, *, generate: bool = True) -> list[Request]:
    """One for each path that generates, named by it. Without `generate` the bodies are empty."""
    token = api.liveness().token
    body = token.body if generate else "{}"
    return [Request(path, path, body) for path in (token.path, *api.other_generating_paths)]


def open_paths(replies: Mapping[str, Reply]) -> tuple[str, ...]:
    return tuple(path for path, reply in replies.items() if reply.status in _TOOK_IT)
