"""Which matrices of a checkpoint are in which number format, by its quantization settings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleet.models.description import EXPERT_ROLES, Quantization, Tensor
from fleet.models.fields import Fields
from fleet.models.modules import ModuleList, names_of, without_layer
from fleet.models.schemes import bits_of, scheme_from, sized

_FLOATS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_IGNORED = (
    *("ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers", "exclude"),
    "llm_int8_skip_modules",
)
_PER_MODULE = ("quantized_layers", "extra_config", "layer_quant_config")
_PLAIN = Quantization("BF16")
_MOST_RULES = 32


@dataclass(frozen=True)
class StoredWeights:
    tensors: tuple[Tensor, ...]
    quantization: Quantization
    """Of most of the quantized weights."""
    guesses: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Rule:
    scheme: Quantization
    targets: list[str]


def stored_weights(tensors: Sequence[Tensor], config: Fields, modelopt: Fields) -> StoredWeights:
    """`modelopt` is hf_quant_config.json, the only sign of some of NVIDIA's checkpoints."""
    own = config.section("quantization_config", "compression_config").values
    settings = Fields({**modelopt.section("quantization").values, **own}, config.path)
    if not settings.values:
        scheme = Quantization(_FLOATS.get(config.text("torch_dtype", "dtype"), "BF16"))
        return StoredWeights(tuple(sized(t, bits_of(scheme) or 16) for t in tensors), scheme)
    chooser = _Chooser(settings, config)
    schemes = [chooser.scheme(tensor) for tensor in tensors]
    return StoredWeights(
        tuple(sized(t, bits_of(one) or 16) for t, one in zip(tensors, schemes, strict=True)),
        replace(_commonest(tensors, schemes), kv_type=_kv_type(settings)),
        tuple(chooser.guesses(set(schemes))),
    )


class _Chooser:
    def __init__(self, settings: Fields, config: Fields) -> None:
        self._family = config.text("model_type")
        self._experts = _expert_scheme(settings, config)
        self._head = settings.get("lm_head") is True
        rules = list(_rules(settings))
        self._unread = [f"more than {_MOST_RULES} groups"] if len(rules) > _MOST_RULES else []
        rules = rules[:_MOST_RULES]
        self._usual = next((r.scheme for r in rules if "Linear" in r.targets), None)
        self._listed = [(ModuleList(r.targets), r.scheme) for r in rules if r.targets != ["Linear"]]
        self._ignored = ModuleList(_ignored(settings))
        # ModelOpt names every module, as quantized or as excluded, unless the file was cut short.
        whole = settings.get("quantized_layers") is not None
        complete = rules if whole else []
        self._like = [(ModuleList(map(without_layer, r.targets)), r.scheme) for r in complete]
        self._inferred = False
        if settings.text("moe_quant_algo"):
            # Only the experts were converted again, and the rest is FP8 as it was.
            self._usual, self._ignored = Quantization("FP8"), ModuleList(())

    def scheme(self, tensor: Tensor) -> Quantization:
        if not tensor.name:
            return _PLAIN
        names = self._names(tensor, tensor.name)
        if self._ignored.holds(names):
            return _PLAIN
        if found := _first(self._listed, names):
            return found
        if tensor.name in EXPERT_ROLES and self._experts:
            return self._experts
        if tensor.role == "output" and not self._head:
            return _PLAIN
        if self._usual or tensor.drafts:
            return self._usual or _PLAIN
        found = _first(self._like, names)
        if not found and self._inferred and tensor.name.startswith("shared_"):
            found = _first(self._like, self._names(tensor, "experts_up"))
        self._inferred |= found is not None
        return found or _PLAIN

    def guesses(self, used: set[Quantization]) -> Iterator[str]:
        for name in sorted(scheme.name for scheme in used if bits_of(scheme) is None):
            yield f"fleet does not know the size of {name} weights, and counted 16 bits each"
        lists = (self._ignored, *(modules for modules, _ in self._listed))
        if unread := [*self._unread, *(text for one in lists for text in one.unread)]:
            yield f"fleet cannot follow the quantization settings' {unread[0][:60]}"
        if self._inferred:
            yield "quantized_layers leaves out some layers, which are sized as those that it lists"
        elif used == {_PLAIN}:
            yield "the quantization settings name no matrix that fleet knows: all count 16 bits"

    def _names(self, tensor: Tensor, part: str) -> tuple[str, ...]:
        return names_of(part, tensor.layer, drafts=tensor.drafts, family=self._family)


def _first(
    lists: Sequence[tuple[ModuleList, Quantization]], names: Sequence[str]
) -> Quantization | None:
    return next((scheme for modules, scheme in lists if modules.holds(names)), None)


def _rules(settings: Fields) -> Iterator[_Rule]:
    """The most particular first."""
    by_scheme: dict[Quantization, list[str]] = defaultdict(list)
    known: dict[str, Quantization] = {}
    for name, given in _per_module(settings):
        if (key := repr(given)) not in known:
            own = Fields({**_inherited(settings), **given}, settings.path)
            known[key] = scheme_from(own, _weights(own) or own)
        by_scheme[known[key]].append(name)
    yield from (_Rule(scheme, targets) for scheme, targets in by_scheme.items())
    groups = settings.section("config_groups")
    for group in map(groups.section, groups.values):
        targets = group.get("targets")
        if weights := _weights(group):
            listed = list(map(str, targets)) if isinstance(targets, list) else ["Linear"]
            yield _Rule(scheme_from(settings, weights), listed)
    mixed = settings.text("quant_algo") == "MIXED_PRECISION"
    if settings.text("quant_method") != "mxfp4" and not groups.values and not (mixed and by_scheme):
        weights = _weights(settings.section("global_quant_config"))
        yield _Rule(scheme_from(settings, weights or settings), ["Linear"])


def _per_module(settings: Fields) -> Iterator[tuple[str, dict[str, Any]]]:
    for key in _PER_MODULE:
        yield from ((n, v) for n, v in settings.section(key).values.items() if isinstance(v, dict))
    for pattern, given in settings.section("dynamic").values.items():
        if isinstance(given, dict) and not pattern.startswith("-:"):
            yield f"re:{pattern.removeprefix('+:')}", given


def _inherited(settings: Fields) -> dict[str, Any]:
    if settings.get("quantized_layers"):
        return {}
    return {key: settings.get(key) for key in ("quant_method", "bits", "group_size")}


def _weights(group: Fields) -> Fields | None:
    found = group.section("weights", "weight")
    return found if found.values else None


def _ignored(settings: Fields) -> Iterator[object]:
    for key in _IGNORED:
        if isinstance(listed := settings.get(key), list):
            yield from listed
    yield from (f"re:{p[2:]}" for p in settings.section("dynamic").values if p.startswith("-:"))


def _expert_scheme(settings: Fields, config: Fields) -> Quantization | None:
    named = (settings.text("moe_quant_algo") or config.text("expert_dtype")).upper()
    if settings.text("quant_method") == "mxfp4" or named == "FP4":
        named = "MXFP4"
    if named in ("", "FP8"):
        return None
    own = Fields({"quant_algo": named}, settings.path)
    return scheme_from(own, own)


def _commonest(tensors: Sequence[Tensor], schemes: Sequence[Quantization]) -> Quantization:
    counts: Counter[Quantization] = Counter()
    for tensor, scheme in zip(tensors, schemes, strict=True):
        counts[scheme] += 0 if scheme.is_float or tensor.drafts else tensor.parameters
    most = max(counts, key=counts.__getitem__)
    parts = {t.name for t, scheme in zip(tensors, schemes, strict=True) if scheme == most}
    return replace(most, experts_only=most.name == "MXFP4" and parts <= set(EXPERT_ROLES))


def _kv_type(settings: Fields) -> str | None:
    scheme = settings.section("kv_cache_scheme")
    if scheme.text("type") == "float":
        return {8: "fp8", 4: "nvfp4"}.get(scheme.count("num_bits"))
    named = settings.text("kv_cache_quant_algo", "kv_cache_scheme").lower()
    return named if named in ("fp8", "nvfp4") else None
