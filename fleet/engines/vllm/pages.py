"""vLLM's pool of cache pages, and what a sequence holds of it on one rank."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

from fleet.engines.paged import BLOCK
from fleet.models.description import Layer, Model
from fleet.quantities import round_up

# The bits of an element, and the further bytes of a head's key or value.
ELEMENTS = {
    "auto": (16, 0),
    "bfloat16": (16, 0),
    "float16": (16, 0),
    "fp8": (8, 0),
    "fp8_e4m3": (8, 0),
    "fp8_e5m2": (8, 0),
    "fp8_inc": (8, 0),
    "fp8_ds_mla": (8, 0),
    "fp8_per_token_head": (8, 4),
    "int8_per_token_head": (8, 4),
    "int4_per_token_head": (4, 4),
    "nvfp4": (4.5, 0),
    "nvfp4_4over6": (4.5, 0),
    "nvfp4_ds_mla": (4.5, 0),
}
ROUGH_ELEMENTS = {
    "mxfp4_mla": (4.25, 0),
    "ultraquant_4bit": (4.25, 0),
    "turboquant_k8v4": (6, 2),
    "turboquant_4bit_nc": (4, 3),
    "turboquant_k3v4_nc": (3.5, 3),
    "turboquant_3bit_nc": (3, 3),
    "octave_k3v4": (3.5, 4),
    "octave_k3v3": (3, 4),
    "octave_k3v3_compact": (3, 4),
}
"""Sized from their names: each has a packing of its own."""
_SPARSE_LATENT_BYTES = {8: 656, 4.5: 352}
_LATENT_BLOCK = 128
_COMPRESSED_BLOCK, _COMPRESSED_ROW, _COMPRESSED_ALIGNMENT = 256, 584, 576


@dataclass(frozen=True)
class Pages:
    """Sizes are bytes."""

    model: Model
    kv_type: str
    ranks: int
    in_flight: int
    """The tokens being read at once, whose pages are not yet freed behind a window."""
    draft_tokens: int = 0

    def cache(self, tokens: int, sequences: int) -> int:
        if self.model.compressed:
            return self._compressed(tokens, sequences)
        total, length = 0, round_up(tokens, self.block)
        for layer, count in self._kinds.items():
            held = sequences * length
            if layer.window:
                kept = round_up(layer.window + self.block, self.block)
                held = min(held, sequences * kept + self.in_flight)
            total += round_up(count, self._group) * self._token(layer) * held
        return total + length * sequences * self._indexers

    def state(self, sequences: int) -> int:
        """With prefix caching, which is the default, a sequence holds two copies."""
        layers = sum(layer.recurrent for layer in self.model.layers)
        page = self.block * self._widest or self._state_page
        return layers and round_up(layers, self._group) * page * (2 + self.draft_tokens) * sequences

    @cached_property
    def block(self) -> int:
        """Tokens in a page, which grows until one page holds a recurrent layer's state."""
        if not (self.model.recurrent and self._widest):
            return BLOCK
        step = _LATENT_BLOCK if self.model.latent else BLOCK
        return round_up(ceil(self._state_page / self._widest), step)

    @cached_property
    def block_bytes(self) -> int:
        """The pool is handed out in these: one page for each layer of a group."""
        return self._group * (self.block * self._widest or self._state_page)

    @cached_property
    def _kinds(self) -> Counter[Layer]:
        layers, places = self.model.kinds
        found: Counter[Layer] = Counter()
        for place, count in Counter(places).items():
            if layers[place].kv_heads:
                found[replace(layers[place], heads=0, side_caches=())] += count
        return found

    @cached_property
    def _group(self) -> int:
        recurrent = sum(layer.recurrent for layer in self.model.layers)
        return _group_size([*self._kinds.values(), *([recurrent] if recurrent else [])] or [1])

    @cached_property
    def _widest(self) -> int:
        return max(map(self._token, self._kinds), default=0)

    @cached_property
    def _state_page(self) -> int:
        element, layers = self.model.ssm_state_bytes or 2, self.model.layers
        return max(2 * one.conv_state + element * one.ssm_state for one in layers) // self.ranks

    @cached_property
    def _indexers(self) -> int:
        """DeepSeek's kind is FP8 with a scale, whatever the cache's type."""
        widths = (one.key_length for layer in self.model.layers for one in layer.side_caches)
        return sum(width + 4 if self.model.latent else 2 * width for width in widths)

    def _token(self, layer: Layer) -> int:
        bits, extra = (ELEMENTS | ROUGH_ELEMENTS)[self.kv_type]
        if self.kv_type == "auto" and self.model.quantization.name == "F32":
            bits = 32
        if not self.model.latent:
            head = ceil((layer.key_length + layer.value_length) * bits / 8) + 2 * extra
            return max(layer.kv_heads // self.ranks, 1) * head
        sparse = self.kv_type.endswith("ds_mla") or self._indexers
        packed = _SPARSE_LATENT_BYTES.get(bits) if sparse else None
        return packed or ceil(layer.key_length * bits / 8) + extra

    def _compressed(self, tokens: int, sequences: int) -> int:
        """DeepSeek V4. Windows and compressors hold a whole block for each few tokens in flight."""
        layers = [layer for layer in self.model.layers if layer.kv_heads]
        row = _COMPRESSED_ROW if self.kv_type.startswith("fp8") else 2 * layers[0].key_length
        caches = Counter(cache for layer in layers for cache in layer.side_caches)
        pages = (
            _COMPRESSED_BLOCK // one.ratio * (one.key_length + 4 if one.kind == "indexer" else row)
            for one in caches
        )
        group = max(ceil(len(layers) / 2), *caches.values())
        block = group * sum(round_up(page, _COMPRESSED_ALIGNMENT) for page in pages)

        def windowed(window: int, size: int) -> int:
            held = min(sequences * tokens, sequences * (window - 1) + self.in_flight)
            return ceil(held / size) + sequences

        blocks = sequences * ceil(tokens / _COMPRESSED_BLOCK)
        blocks += 2 * windowed(layers[0].window or tokens, 64)
        for ratio, overlap in {(one.ratio, one.overlap) for one in caches}:
            blocks += windowed(ratio * overlap, 4 if ratio == 4 else 8)
        return block * blocks


def _group_size(counts: Sequence[int]) -> int:
    """Each kind of layer is padded to whole groups of one size, so that all pages are alike."""
    return max(counts) if max(counts) < 1.5 * min(counts) else min(counts)
