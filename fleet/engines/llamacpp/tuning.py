"""What in llama-server's command line moves memory, beyond its size and cache type."""

import math
from collections.abc import Iterator

from fleet.engines.flags import Arguments, Option, dashed, uses
from fleet.engines.llamacpp import options
from fleet.engines.llamacpp.options import option
from fleet.engines.llamacpp.overrides import DENSE, EXPERTS, to_host
from fleet.engines.memory import Companions, PlannedShape
from fleet.host.command import Command
from fleet.quantities import MOST_LAYERS

_DEFAULT_SLOTS = 4
_USUAL_DRAFT = 3

_EMBEDDINGS = option("--embedding --embeddings --rerank --reranking", "EMBEDDINGS")
_DRAFT_DEVICE = Option(("--spec-draft-device", "--device-draft", "-devd"))
_DRAFT_K = option("--spec-draft-type-k --cache-type-k-draft -ctkd", "SPEC_DRAFT_CACHE_TYPE_K")
_DRAFT_V = option("--spec-draft-type-v --cache-type-v-draft -ctvd", "SPEC_DRAFT_CACHE_TYPE_V")
_SCALED_LORA = Option(("--lora-scaled",))


def tuned(shape: PlannedShape, command: Command) -> PlannedShape:
    given = Arguments.of(command)
    if given.positive(options.SLOTS) is None:
        shape = shape.having(slots=_DEFAULT_SLOTS, shared_pool=True)
    sizes = (given.positive(options.MICRO_BATCH) or 512, given.positive(options.BATCH) or 2048)
    kept_off = _on(given, options.NO_KV_OFFLOAD) or given.text(options.KV_OFFLOAD) in options.OFF
    shape = shape.having(
        gpu_layers=_layers(given, options.GPU_LAYERS, options.DEVICE),
        micro_batch=min(sizes),
        flash_attention=given.text(options.FLASH_ATTENTION) not in options.OFF,
        swa_full=_on(given, options.FULL_WINDOW),
        kv_offload=not kept_off,
        moe_cache_mib=given.positive(options.EXPERT_CACHE) or 0,
        split_mode=given.text(options.SPLIT_MODE),
        tensor_split=_proportions(given.text(options.TENSOR_SPLIT) or ""),
        embeddings=_on(given, _EMBEDDINGS),
    )
    return _speculating(_offloading(shape, given, command), given)


def companions(command: Command) -> Companions:
    given = Arguments.of(command)
    plain, scaled = (_listed(given, one) for one in (options.LORA, _SCALED_LORA))
    hub = given.text(options.HUB_DRAFT)
    return Companions(
        draft=given.text(options.DRAFT) or (hub and f"hf://{hub}"),
        adapters=(*plain, *(item.rpartition(":")[0] or item for item in scaled)),
    )


def unmodelled(command: Command) -> str | None:
    given = Arguments.of(command)
    return next((one.spellings[0] for one in (options.RPC, options.SHARDS) if given.has(one)), None)


def _offloading(shape: PlannedShape, given: Arguments, command: Command) -> PlannedShape:
    experts = MOST_LAYERS if _on(given, options.CPU_MOE) else given.positive(options.CPU_MOE_LAYERS)
    shape = shape.having(
        cpu_moe=experts or 0, cpu_ffn=min(given.positive(options.CPU_FFN_LAYERS) or 0, MOST_LAYERS)
    )
    if not given.has(options.TENSOR_OVERRIDE):
        return shape
    ordered = tuple(_overrides_in_order(shape, command))
    return shape.having(
        override_tensor=tuple(dict.fromkeys(ordered + _listed(given, options.TENSOR_OVERRIDE)))
    )


def _overrides_in_order(shape: PlannedShape, command: Command) -> Iterator[str]:
    """The server puts --n-cpu-moe and its like in one list with -ot, where the first match wins."""
    for flag, value in uses(command.argv[1:]):
        name = dashed(flag)
        if name in options.TENSOR_OVERRIDE.spellings:
            yield from filter(None, (value or "").split(","))
        elif name in options.CPU_MOE.spellings or name in options.CPU_MOE_LAYERS.spellings:
            if shape.cpu_moe:
                yield to_host(EXPERTS, min(shape.cpu_moe, MOST_LAYERS))
        elif name in options.CPU_FFN_LAYERS.spellings and shape.cpu_ffn:
            yield to_host(DENSE, shape.cpu_ffn)


def _speculating(shape: PlannedShape, given: Arguments) -> PlannedShape:
    kinds = set(_listed(given, options.SPECULATION))
    rewinds = any(kind.startswith("draft-") and kind != "draft-simple" for kind in kinds)
    tokens = given.integer(options.DRAFT_TOKENS)
    return shape.having(
        mtp=bool(kinds & {"draft-mtp", "mtp"}),
        draft_tokens=(_USUAL_DRAFT if tokens is None else max(tokens, 0)) if rewinds else None,
        draft_kv_type=f"{given.text(_DRAFT_K) or 'f16'}/{given.text(_DRAFT_V) or 'f16'}",
        draft_gpu_layers=_layers(given, options.DRAFT_LAYERS, _DRAFT_DEVICE),
    )


def _layers(given: Arguments, count: Option, device: Option) -> int | None:
    layers = 0 if given.text(device) == "none" else given.integer(count)
    return None if layers is None or layers < 0 else layers


def _proportions(text: str) -> tuple[float, ...]:
    try:
        shares = tuple(float(part) for part in text.replace("/", ",").split(","))
    except ValueError:
        return ()
    return shares if min(shares) >= 0 and 0 < sum(shares) < math.inf else ()


def _listed(given: Arguments, setting: Option) -> tuple[str, ...]:
    return tuple(item for text in given.every(setting) for item in (text or "").split(",") if item)


def _on(given: Arguments, setting: Option) -> bool:
    return given.has(setting) and given.text(setting) not in options.OFF
