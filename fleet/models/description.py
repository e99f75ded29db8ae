"""One description of a model, whatever file or repository it was read from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from fleet.values import Task

Format = Literal["gguf", "safetensors", "apr", "config"]
Role = Literal[
    "embedding",  # Looked up, not multiplied: one row is read for each token.
    "lookup",  # Position, type and per-layer embeddings.
    "output",
    "query",  # Also a fused query, key and value.
    "key",
    "value",
    "attention_output",
    "latent",  # MLA's down-projections, of which every rank has a copy.
    "up",  # With the gate.
    "down",
    "experts_up",
    "experts_down",
    "mixer",  # The projections of a recurrent layer.
    "small",  # Norms, biases and routers, which are never quantized.
    "vision",
    "unused",  # Multi-token prediction layers, which are not loaded by default.
]
EXPERT_ROLES: tuple[Role, ...] = ("experts_up", "experts_down")


@dataclass(frozen=True)
class Tensor:
    role: Role
    layer: int | None
    parameters: int
    size: int
    """In bytes."""
    row: int
    """The length of the dimension along which it is quantized."""
    name: str = ""
    """In a GGUF, its own. Counted from a config, the part of the layer that it is."""
    drafts: bool = False
    """It belongs to a multi-token prediction layer, and is loaded where those are used."""


@dataclass(frozen=True)
class SideCache:
    """One vector for every `ratio` tokens, beside a layer's keys and values."""

    kind: Literal["indexer", "compressed"]
    key_length: int
    value_length: int = 0
    ratio: int = 1
    overlap: int = 0
    """The runs of `ratio` tokens that its compressor looks at; 0 where it has none."""


@dataclass(frozen=True)
class Layer:
    """What a layer remembers of a sequence. With no KV heads it owns no attention cache."""

    heads: int = 0
    kv_heads: int = 0
    key_length: int = 0
    value_length: int = 0
    window: int | None = None
    conv_state: int = 0
    """Elements for each sequence; `ssm_state` likewise."""
    ssm_state: int = 0
    side_caches: tuple[SideCache, ...] = ()
    compressor_state: int = 0
    """32-bit elements for each sequence: the tokens that wait to be compressed."""

    @property
    def recurrent(self) -> bool:
        return bool(self.conv_state or self.ssm_state)


def compressing(layer: Layer, ratio: int, indexer: int) -> Layer:
    """DeepSeek V4: behind its window, a layer keeps one vector for every `ratio` tokens."""
    if ratio < 2:
        return layer
    caches = [SideCache("compressed", layer.key_length, 0, ratio, 2 if ratio == 4 else 1)]
    if ratio == 4:
        caches.append(SideCache("indexer", indexer, 0, ratio, 2))
    state = sum(2 * cache.overlap**2 * ratio * cache.key_length for cache in caches)
    return replace(layer, side_caches=tuple(caches), compressor_state=state)


@dataclass(frozen=True)
class Quantization:
    name: str
    """In upper case: Q4_K_M, BF16, FP8, MXFP4, NVFP4, AWQ, GPTQ, INT8, INT4."""
    group: int | None = None
    """The block or group that shares one scale, which tensor parallelism must not split."""
    block_scaled: bool = False
    """FP8 with a scale for each 128 x 128 block."""
    experts_only: bool = False
    kv_type: str | None = None
    """The cache type that the checkpoint asks for."""
    bits: float | None = None
    """For each weight, with its scales, where the checkpoint's group size settles that."""

    @property
    def is_float(self) -> bool:
        return self.name in ("F32", "F16", "BF16")


@dataclass(frozen=True)
class ModelFile:
    name: str
    """A path; in a hub repository, relative to its root."""
    size: int


@dataclass(frozen=True)
class Model:
    name: str
    format: Format
    architecture: str
    """GGUF's general.architecture, or the model_type of a config."""
    layers: tuple[Layer, ...]
    tensors: tuple[Tensor, ...]
    quantization: Quantization
    hidden: int
    vocabulary: int
    context_limit: int | None
    classes: tuple[str, ...] = ()
    """A config's `architectures`, such as LlamaForCausalLM."""
    feed_forward: int = 0
    """The width of the widest dense feed-forward layer."""
    expert_feed_forward: int = 0
    experts: int = 0
    active_experts: int = 0
    latent: bool = False
    """MLA: each layer caches one compressed vector, of its key_length, for each token."""
    ssm_state_bytes: int | None = None
    """The width of an element of recurrent state, where the config fixes it."""
    known: bool = True
    """False where fleet has no rules for this architecture's cache."""
    weights_exact: bool = True
    """False where the sizes of the tensors were counted from dimensions, not read."""
    unread_keys: tuple[str, ...] = ()
    """What in its config may shape the model, and means nothing to fleet."""
    weight_guesses: tuple[str, ...] = ()
    """What had to be assumed to size the weights."""
    encoder: bool = False
    """It reads a whole input at once, keeps no cache and generates nothing."""
    task: Task = "generate"
    """What its files show that it is for."""
    draft_layers: tuple[Layer, ...] = ()
    """Its own multi-token prediction layers."""
    draft: "Model | None" = None
    """A smaller model that is loaded beside it, to propose tokens."""
    adapter_tensors: tuple[Tensor, ...] = ()
    """Those of the LoRA adapters that are loaded with it."""
    projector_size: int = 0
    source: str = ""
    """The path, or hf://org/repo."""
    on_host: bool = False
    """Whether that path is on the host that was asked, rather than on this machine."""
    repository: str | None = None
    """org/repo, for a model on the hub."""
    revision: str | None = None
    files: tuple[ModelFile, ...] = ()
    """The weight files. Of a sharded GGUF, the first is the one to load."""
    notes: tuple[str, ...] = ()

    @cached_property
    def heads(self) -> int:
        return max(layer.heads for layer in self.layers)

    @cached_property
    def kv_heads(self) -> int:
        return max(layer.kv_heads for layer in self.layers)

    @property
    def blocks(self) -> int:
        """Its layers, with those that only draft."""
        return len(self.layers) + len(self.draft_layers)

    @cached_property
    def kinds(self) -> tuple[list[Layer], list[int]]:
        """The layers that differ, and which of those each layer is."""
        found: dict[Layer, int] = {}
        places = [found.setdefault(layer, len(found)) for layer in self.layers]
        return list(found), places

    @cached_property
    def placements(self) -> dict[tuple[str, ...], list[tuple[Tensor, int]]]:
        """Kept for the engines, as one plan tries hundreds of shapes; `stages` likewise."""
        return {}

    @cached_property
    def stages(self) -> dict[int, list["Model"]]:
        return {}

    @cached_property
    def recurrent(self) -> bool:
        return any(layer.recurrent for layer in self.layers)

    @cached_property
    def compressed(self) -> bool:
        return any(one.kind == "compressed" for layer in self.layers for one in layer.side_caches)

    @property
    def understood(self) -> bool:
        """Whether its caches follow from rules that fleet has, with nothing left out."""
        return self.known and not self.unread_keys and (not self.draft or self.draft.understood)

    @cached_property
    def draft_layers_size(self) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.drafts)

    @property
    def weights_format(self) -> Format:
        """A bare config stands for the checkpoint that it came from."""
        return "safetensors" if self.format == "config" else self.format

    @property
    def file_size(self) -> int | None:
        return sum(file.size for file in self.files) or None

    @cached_property
    def sizes(self) -> dict[Role, int]:
        """Bytes by role."""
        found: dict[Role, int] = {}
        for tensor in self.tensors:
            found[tensor.role] = found.get(tensor.role, 0) + tensor.size
        return found

    @cached_property
    def layer_sizes(self) -> tuple[tuple[int, int], ...]:
        """For each layer, the bytes outside its experts and the bytes in them."""
        found = [[0, 0] for _ in self.layers]
        for tensor in self.tensors:
            if tensor.layer is not None and tensor.role != "unused":
                found[tensor.layer][tensor.role in EXPERT_ROLES] += tensor.size
        return tuple((dense, experts) for dense, experts in found)

    @cached_property
    def loaded_size(self) -> int:
        return sum(size for role, size in self.sizes.items() if role != "unused")

    @cached_property
    def parameters(self) -> int:
        return sum(tensor.parameters for tensor in self.tensors if tensor.role != "unused")

    @property
    def tied(self) -> bool:
        """Whether the embedding is also the output layer."""
        return "output" not in self.sizes and not self.encoder
