"""A stand-in for vLLM. See standin.py."""

import os

__version__ = os.environ.get("STANDIN_VERSION", "0.0.0+standin")
