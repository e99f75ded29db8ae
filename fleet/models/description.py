"""One description of a model, whatever file or repository it was read from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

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
        return "output" not in self.sizes
