"""The tensors that a command moves away from their layer's device."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fleet.engines.memory import PlannedShape
from fleet.errors import BadInput
from fleet.models.description import Model, Tensor
from fleet.models.patterns import bounded_pattern

HOST = -1
EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
DENSE = r"\.ffn_(up|down|gate)\."
_MOST = 256
_GPU = re.compile(r"(?:CUDA|ROCm|Vulkan|SYCL|MUSA|MTL)(\d{1,2})")


def to_host(tensors: str, layers: int) -> str:
    """As an override: these tensors of the leading layers."""
    tens = (f"{ten or ''}[0-{min(layers - 10 * ten - 1, 9)}]" for ten in range(-(-layers // 10)))
    return rf"blk\.({'|'.join(tens)}){tensors}=CPU"


def override_rules(shape: PlannedShape) -> tuple[str, ...]:
    dense = (to_host(DENSE, shape.cpu_ffn),) if shape.cpu_ffn else ()
    return (*shape.override_tensor, *dense)


def moved(model: Model, shape: PlannedShape, gpus: int) -> Sequence[tuple[Tensor, int]]:
    """Each with its new home. The first override that matches a name wins."""
    rules = override_rules(shape)
    if not rules:
        return ()
    if rules not in model.placements:
        parsed = _parsed(rules)
        homes = (next((h for p, h in parsed if p.search(t.name)), None) for t in model.tensors)
        pairs = zip(model.tensors, homes, strict=True)
        model.placements[rules] = [(tensor, home) for tensor, home in pairs if home is not None]
    return [(tensor, min(home, gpus - 1)) for tensor, home in model.placements[rules]]


def gpus_named(shape: PlannedShape) -> int:
    """How many GPUs the overrides need."""
    return 1 + max((home for _, home in _parsed(shape.override_tensor)), default=HOST)


@lru_cache(maxsize=16)
def _parsed(rules: tuple[str, ...]) -> list[tuple[re.Pattern[str], int]]:
    if len(rules) > _MOST:
        raise BadInput(f"--override-tensor: {len(rules)} overrides, and the limit is {_MOST}.")
    return list(map(_rule, rules))


def _rule(text: str) -> tuple[re.Pattern[str], int]:
    source, _, buffer = text.partition("=")
    if (pattern := bounded_pattern(source)) is None:
        raise BadInput(f"--override-tensor: fleet cannot follow the pattern {source[:60]!r}.")
    if buffer.startswith("CPU") or buffer.endswith("_Host"):
        return pattern, HOST
    if gpu := _GPU.fullmatch(buffer):
        return pattern, int(gpu[1])
    raise BadInput(
        f"--override-tensor: {text[:60]!r} names no buffer that fleet knows.",
        "Write PATTERN=CPU or PATTERN=CUDA0.",
    )
