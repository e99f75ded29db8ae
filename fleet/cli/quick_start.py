"""Imports libraries without the modules that they load for features which fleet seldom uses.

Those take a fifth of the time of a short command, such as `plan`.
"""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any


def import_invoke() -> None:
    """It needs these for its MockContext, and to read an invoke.yaml."""
    _import_without("invoke", "unittest.mock", "invoke.vendor.yaml")


def import_pydantic() -> None:
    """It would read the metadata of every installed package to look for plugins.

    Children inherit the variable, so this is for a command that runs none of the operator's.
    """
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    _import_without("pydantic.plugin._loader", "importlib.metadata")


def _import_without(library: str, *deferred: str) -> None:
    """The library must use nothing of those modules but their functions."""
    waiting = [name for name in deferred if name not in sys.modules]
    sys.modules.update({name: _Placeholder(name) for name in waiting})
    try:
        import_module(library)
    finally:
        for name in waiting:
            del sys.modules[name]


class _Placeholder(ModuleType):
    """Its functions import the real module when they are called."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *given, **named: getattr(import_module(self.__name__), name)(*given, **named)
