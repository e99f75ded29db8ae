"""A stand-in for vLLM. See standin.py."""

__version__ = "0.0.0+standin"
