"""The names by which a checkpoint's quantization settings pick out its matrices."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from functools import cache

from fleet.models.patterns import bounded_pattern

_ATTENTION = "self_attn attn attention mixer"
_DENSE = "mlp feed_forward ffn mixer"
_ROUTED = "mlp block_sparse_moe feed_forward ffn mixer"
_SHARED = " ".join(f"{a}.shared_expert{s}" for a in _ROUTED.split() for s in ("", "s"))
_EXPERTS = " ".join(f"{parent}.experts.0" for parent in _ROUTED.split())
_RECURRENT = "linear_attn mixer mamba conv self_attn"
_UP, _DOWN = "up_proj gate_proj gate_up_proj w1 w3", "down_proj w2"
PARTS = {
    "query": (_ATTENTION, "q_proj q_b_proj qkv_proj wq_b g_proj"),
    "key": (_ATTENTION, "k_proj qkv_proj"),
    "value": (_ATTENTION, "v_proj kv_b_proj qkv_proj"),
    "attention_output": (_ATTENTION, "o_proj wo_a wo_b"),
    "latent": (_ATTENTION, "q_a_proj kv_a_proj_with_mqa wq_a wkv"),
    "indexer": (_ATTENTION, "indexer.wq_b index_q_proj"),
    "mixer_in": (_RECURRENT, "in_proj in_proj_qkv in_proj_qkvz in_proj_z q_proj"),
    "mixer_out": (_RECURRENT, "out_proj o_proj"),
    "up": (_DENSE, _UP),
    "down": (_DENSE, _DOWN),
    "shared_up": (_SHARED, _UP),
    "shared_down": (_SHARED, _DOWN),
    "experts_up": (_EXPERTS, _UP),
    "experts_down": (_EXPERTS, _DOWN),
    "experts_latent": (_ROUTED, "fc1_latent_proj fc2_latent_proj routed_expert_up_proj"),
}
"""For each part of a layer, the parents and the names that model families give it."""
_ROOTS = ("model.", "model.language_model.", "language_model.model.", "backbone.", "")
_ROOT = re.compile(r"^(?:(?:model|language_model|backbone|transformer)\.)+")
_EXPERT = re.compile(r"experts\.\d+")
_MOST_PATTERNS = 1024


def names_of(part: str, layer: int | None, *, drafts: bool, family: str) -> tuple[str, ...]:
    if part == "output":
        return ("lm_head", "head")
    roots = (f"layers.{layer}", "mtp.layers.0") if drafts else (f"layers.{layer}",)
    return tuple(f"{root}.{name}" for root in roots for name in _local_names(part, family))


class ModuleList:
    """Names, runs of a name's parts, globs, and regular expressions after `re:`."""

    def __init__(self, entries: Iterable[object]) -> None:
        texts = dict.fromkeys(str(entry)[:300] for entry in entries)
        names = {_plain(text) for text in texts if not text.startswith("re:")}
        self._exact = {name for name in names if "*" not in name}
        self._prefixes = tuple(n[:-1] for n in names if "*" in n and n.index("*") == len(n) - 1)
        globs = sorted(n for n in names if "*" in n[:-1])
        given = [text for text in texts if text.startswith("re:")]
        regexes = {text: bounded_pattern(text[3:]) for text in given[:_MOST_PATTERNS]}
        self.unread = (
            *(text for text, pattern in regexes.items() if pattern is None),
            *given[_MOST_PATTERNS:][:1],
            *globs[_MOST_PATTERNS:][:1],
        )
        self._regexes = [pattern for pattern in regexes.values() if pattern]
        translated = (fnmatch.translate(glob) for glob in globs[:_MOST_PATTERNS])
        self._globs = re.compile("|".join(translated)) if globs else None

    def holds(self, names: Sequence[str]) -> bool:
        if self._exact and any(not self._exact.isdisjoint(_runs(name)) for name in names):
            return True
        if any(f"{name}.".startswith(self._prefixes) for name in names):
            return True
        if self._globs and any(any(map(self._globs.match, _scopes(name))) for name in names):
            return True
        rooted = [root + name for name in names for root in _ROOTS] if self._regexes else []
        return any(any(map(pattern.match, rooted)) for pattern in self._regexes)


def without_layer(entry: str) -> str:
    """The same module in any layer."""
    return re.sub(r"layers\.\d+\.", "", _plain(entry))


@cache
def _local_names(part: str, family: str) -> tuple[str, ...]:
    parents, leaves = PARTS[part]
    if family == "gemma4_text" and parents == _EXPERTS:
        parents = "experts.0 moe.experts.0"
    return tuple(f"{parent}.{leaf}" for parent in parents.split() for leaf in leaves.split())


def _plain(entry: str) -> str:
    """One expert stands for all those of its layer."""
    return _EXPERT.sub("experts.0", _ROOT.sub("", entry)).removesuffix(".weight").rstrip(".")


def _runs(name: str) -> Iterable[str]:
    parts = name.split(".")
    ends = range(1, len(parts) + 1)
    return (".".join(parts[start:end]) for end in ends for start in range(end))


def _scopes(name: str) -> Iterable[str]:
    """A module and its parents, with and without a root."""
    parts = name.split(".")
    ends = range(1, len(parts) + 1)
    return (root + ".".join(parts[:end]) for end in ends for root in ("", "model."))
