"""A model's memory is that of the llama-server that runs it."""

from fleet.engines.llamacpp.memory import MEMORY

__all__ = ["MEMORY"]
