"""The shape of a server, and the settings that its command gives it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, computed_field, model_validator

from fleet.values import Task, Value

_STORED_IF_SET: Any = Field(default=None, exclude_if=lambda value: value is None)


class Shape(Value):
    """Slots, context, cache type and placement: asked, planned or served.

    None is unknown, or left to the engine.
    """

    slots: int | None = None
    context_per_slot: int | None = None
    """With `shared_pool`, the slots divide one context of this size."""
    shared_pool: bool | None = None
    kv_type: str | None = None
    """One name, or `k/v` where the two differ."""
    tensor_parallel: int | None = _STORED_IF_SET
    """The number of devices to divide the model among."""
    gpu_layers: int | None = _STORED_IF_SET
    """The layers to put on GPUs, where the engine can keep the rest on the host."""
    cpu_moe: int | None = _STORED_IF_SET
    """The number of leading layers whose experts stay on the host."""
    gpu_memory_utilization: float | None = _STORED_IF_SET
    """The share of each GPU, for an engine that takes a fixed share."""


@dataclass(frozen=True)
class Settings:
    """What a command asks for, through its flags and its environment. None: left to the engine."""

    model: str | None = None
    served_name: str | None = None
    """The name that a request must give, where the command line settles it."""
    projector: str | None = None
    port: int | None = None
    bind: str | None = None
    log: str | None = None
    shape: Shape = field(default_factory=Shape)
    files: tuple[str, ...] = ()
    """Every path that must exist for it to boot: model, each shard, projector, draft model."""
    host_offload: bool = False
    """It asks for some weights or cache to stay off the GPU, so that is no spill."""
    has_api_key: bool = False
    key_file: str | None = None
    """The one of `files` that holds its API keys."""
    problems: tuple[str, ...] = ()
    """Mistakes that the engine's own parser lets through, such as `-c 32k`."""
    task: Task = "generate"
    api_prefix: str = ""
    """What every path begins with."""
    tls: bool = False
    many_models: bool = False
    """It loads models on demand, and each request names one: llama.cpp's router, or Ollama."""
    presets: str | None = None
    """The file that holds the settings of each of its many models."""
    config: str | None = None
    """The one of `files` that holds further flags."""
    model_file: str | None = None
    """Where the model is, for a command that names it otherwise or not at all."""
    nodes: int = 1
    """The hosts that it spans."""
    rank: int = 0
    context_limit: int | None = None
    """The longest context of its model, where the command overrides the model's own."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kv_type(self) -> str | None:
        """A version 1 manifest has it beside the shape."""
        return self.shape.kv_type

    @model_validator(mode="before")
    @classmethod
    def _kv_type_into_shape(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and isinstance(shape := stored.get("shape"), dict):
            return {**stored, "shape": {"kv_type": stored.get("kv_type"), **shape}}
        return stored
