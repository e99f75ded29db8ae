"""Giving a change a bake. The host gets the watcher and the window that would undo the change.

The host's side is templates/bake.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fleet.engines import Engine
from fleet.engines.api import Api
from fleet.engines.replies import post
from fleet.engines.traffic import LogSource
from fleet.errors import Refused
from fleet.host.files import FileChange
from fleet.records.bake import RevertManifest
from fleet.records.history import HistoryNote
from fleet.rendering import Setting, program
from fleet.service.guard import logout_risk
from fleet.service.http import Endpoint
from fleet.service.questions import sample_request
from fleet.service.target import Target
from fleet.window.change import Change, change_bundle
from fleet.window.opening import Bundle, folder_settings

_SAMPLING_S = 120
"""More than the host spends on the old server."""
_CACHE_QUIET_S = 300


@dataclass(frozen=True)
class Watched:
    """A server, as a bake speaks to it."""

    engine: Engine
    api: Api


@dataclass(frozen=True)
class BakePlan:
    seconds: float
    allow_slower: float
    old: Watched | None
    """None for a first launch, which is undone by stopping it."""
    new: Watched
    undo: Change
    """The way back. The host gives each of its files the text that it has before the change."""
    manifest: RevertManifest = field(default_factory=RevertManifest)
    keeps_prompt_cache: bool = False
    """A request of fleet's could cost a user a cached prompt."""


def require_lasting(target: Target) -> None:
    if risk := logout_risk(target.account, target.guard):
        raise Refused(
            f"A bake would end as soon as {target.account.user} logs out of {target.host.name}.",
            f"{risk.fix}. Or give --bake off.",
        )


def way_back(change: Change, paths: Sequence[str], note: HistoryNote) -> Change:
    """The change that undoes `change` by putting these files back."""
    return Change(
        job="revert",
        old_endpoint=change.new_endpoint,
        new_endpoint=change.old_endpoint,
        files=[FileChange(path, None) for path in paths],
        boot_timeout_s=change.boot_timeout_s,
        reload=change.reload,
        new_log=change.new_log,
        note=note,
    )


def with_bake(target: Target, change: Change, plan: BakePlan) -> Change:
    revert = _revert(target, change, plan)
    settings: dict[str, Setting] = {
        **target.settings(),
        **target.runtime.window_settings(target.account, target.guard),
        **folder_settings(revert),
        "KEEP_LOGIN": False,
        "ENDPOINT_0": _endpoint(change.old_endpoint, plan.old),
        "ENDPOINT_1": _endpoint(change.new_endpoint, plan.new),
        "PATHS": [file.path for file in plan.undo.files or change.files if file.when != "trial"],
        "ABOUT": [_as_in_json(key, getattr(revert.summary, key)) for key in ("service", "port")],
        "BOOT_LOG": change.new_log,
        "BAKE_S": math.ceil(plan.seconds),
        "ALLOWED": str(plan.allow_slower),
        "BOOT_S": math.ceil(max(change.boot_timeout_s, target.service.boot_timeout_s)),
        "PATIENCE_S": max(120, math.ceil(target.service.probe_timeout_s)),
        "QUIET_S": _CACHE_QUIET_S if plan.keeps_prompt_cache else 0,
    }
    files = {f"bake/revert/{name}": text for name, text in revert.files.items()}
    files["bake/bake.sh"] = program("bake/watch.sh", settings)
    return replace(change, private_files={**change.private_files, **files}, sampling_s=_SAMPLING_S)


def _revert(target: Target, change: Change, plan: BakePlan) -> Bundle:
    port = change.new_endpoint.get("PORT") or target.service.port
    if port != target.service.port:
        # A holder passes its connections on to the port that they came to.
        service = target.service.model_copy(update={"port": port})
        target = replace(target, service=service, holding=None)
    consumes = change.receipt and f"{target.state}/promotions/{change.run_id}"
    undo = replace(plan.undo, template="bake/revert.sh", consumes=consumes)
    bundle = change_bundle(target, undo, undo.budget(target), asks=False, lease_s=None)
    return replace(bundle, files={**bundle.files, "manifest.json": plan.manifest.model_dump_json()})


def _as_in_json(key: str, value: object) -> str:
    return f'"{key}":{json.dumps(value, ensure_ascii=False)},'


def _endpoint(endpoint: Endpoint, server: Watched | None) -> Endpoint:
    """With what templates/bake reads of it."""
    if server is None:
        return endpoint
    api, source = server.api, server.engine.traffic
    own, (proof, pattern), size = sample_request(api), api.proof(), api.slot_size()
    paths = {request.name: request.path for request in api.describe() if request.body is None}
    messages = [{"role": "user", "content": "Hello"}]
    chat = post("chat", "/v1/chat/completions", model=api.named(), messages=messages, max_tokens=2)
    # One model's requests, in the log of a server of many, are slowed by the others'.
    formats = source.formats if isinstance(source, LogSource) and not api.many_models else ()
    return {
        **endpoint,
        "OWN_PATH": own.path,
        "OWN_BODY": own.body,
        "OWN_MODEL": api.named(),
        "PROOF_PATH": proof.path,
        "PROOF_BODY": proof.body,
        "PROOF_PATTERN": pattern,
        "CHAT_PATH": chat.path if api.task == "generate" and not api.many_models else None,
        "CHAT_BODY": chat.body,
        "CONTEXT_PATH": paths.get(size.reply),
        "CONTEXT_PATTERN": size.context_pattern,
        "METRICS_PATH": paths.get("metrics"),
        "ASLEEP_PATTERN": api.liveness().asleep_pattern if "metrics" in paths else None,
        "LOG_FORMATS": " ".join(formats),
    }
