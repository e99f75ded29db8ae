"""A model's log is that of the llama-server that runs it."""

from fleet.engines.llamacpp.bootlog import read

__all__ = ["read"]
