"""What `tune` may turn in vLLM, and the values worth trying."""

import json
from collections.abc import Iterator

from fleet.engines.knobs import (
    Knob,
    Server,
    Setting,
    batch_sizes,
    cache_type_knob,
    flag_ladder,
    ladder,
    off_and_on,
    parallelism_knob,
    sequences_knob,
)
from fleet.engines.memory import PlannedShape
from fleet.engines.paged_flags import CACHE_BYTES, COPIES
from fleet.engines.vllm.memory import MEMORY, SPECULATION, speculation

_SEQUENCES = 256
_BATCHED_TOKENS, _MOST_BATCHED_TOKENS = 2048, 16384
_USUAL_BATCHES = ("1024", "2048", "default", "4096", "8192")
_SHARES = (0.9, 0.95)
_NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 4}


def knobs(server: Server) -> Iterator[Knob]:
    shape = MEMORY.tuned(PlannedShape(build=server.build), server.command)
    yield sequences_knob(server, _SEQUENCES)
    yield _batched_tokens(server, shape)
    yield from _memory_share(server, shape)
    if _is_last(server, "--enforce-eager", "--no-enforce-eager"):
        settings = off_and_on({"--no-enforce-eager": ""})
        advised, weight = ("on", 8) if server.gpus else (None, 1)
        yield Knob("graphs", settings, "off", advised, weight, takes_memory=True)
    yield from parallelism_knob(server, shape, server.given.positive(COPIES) or 1)
    if server.settings.task != "generate":
        return
    if server.gpus:
        current = server.settings.shape.kv_type or "auto"
        types = (current, "auto") if current.startswith("fp8") else ("fp8", current)
        yield cache_type_knob(types, current, advise_finest=False)
    if _is_last(server, "--no-enable-prefix-caching", "--enable-prefix-caching"):
        settings = off_and_on({"--enable-prefix-caching": ""})
        yield Knob("prefix caching", settings, "off", "on", 8, "choice", needs="reuse")
    yield from _speculation(server)


def _is_last(server: Server, flag: str, opposite: str) -> bool:
    return server.given.last_of((flag, opposite)) == flag


def _batched_tokens(server: Server, shape: PlannedShape) -> Knob:
    """Its default depends on the card, so that one stands between the smaller and the larger."""
    current = shape.batched_tokens or _BATCHED_TOKENS
    sizes = batch_sizes(server, 512, _BATCHED_TOKENS, _MOST_BATCHED_TOKENS, current)
    label = str(shape.batched_tokens or "default")
    settings = flag_ladder("--max-num-batched-tokens", sizes, current)
    settings = tuple(one if one.changes else Setting(label) for one in settings)
    advised = (
        str(_BATCHED_TOKENS) if current < _BATCHED_TOKENS and _BATCHED_TOKENS in sizes else None
    )
    return Knob(
        "batched tokens", settings, label, advised, 5, takes_memory=True, likely=_USUAL_BATCHES
    )


def _memory_share(server: Server, shape: PlannedShape) -> Iterator[Knob]:
    """Only larger shares, since a smaller one holds fewer tokens."""
    if not server.gpus or server.given.has(CACHE_BYTES):
        return
    current = shape.gpu_memory_utilization or MEMORY.own_share(shape)
    larger = [f"{share:g}" for share in _SHARES if share > current + 0.015]
    settings = (
        Setting(f"{current:g}"),
        *(Setting(share, {"--gpu-memory-utilization": share}) for share in larger),
    )
    # A small share may have been chosen to leave room for a neighbour, so it has to earn its rise.
    weight = 5 if len(larger) > 1 else 2
    yield Knob("memory share", settings, f"{current:g}", weight=weight, takes_memory=True)


def _speculation(server: Server) -> Iterator[Knob]:
    def setting(label: str, config: object) -> Setting:
        return Setting(label, {"--speculative-config": json.dumps(config, separators=(",", ":"))})

    if server.given.has(SPECULATION):
        own = speculation(server.command)
        if isinstance(tokens := own.get("num_speculative_tokens"), int):
            settings = ladder(
                (1, 2, 3, 5), tokens, lambda n: setting(str(n), own | {"num_speculative_tokens": n})
            )
            yield Knob("drafted tokens", settings, str(tokens), weight=4, needs="text")
        return
    kinds = [setting("ngram", _NGRAM)]
    if server.model and server.model.draft_layers:
        kinds.insert(0, setting("mtp", {"method": "mtp", "num_speculative_tokens": 2}))
    yield Knob("speculation", (Setting("none"), *kinds), "none", None, 4, "choice", needs="text")
