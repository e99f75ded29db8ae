"""Imports Invoke without the modules that it loads for features which fleet seldom uses.

They take a seventh of the time of a short command, such as `plan`.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_DEFERRED = {"unittest.mock": "Mock", "invoke.vendor.yaml": "safe_load"}
"""The one thing that Invoke calls in each: for its MockContext, and to read an invoke.yaml."""


def import_invoke() -> None:
    waiting = {name: _placeholder(name) for name in _DEFERRED if name not in sys.modules}
    sys.modules.update(waiting)
    try:
        import_module("invoke")
    finally:
        for name in waiting:
            del sys.modules[name]


def _placeholder(name: str) -> ModuleType:
    """A module whose one function imports the real one when it is called."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return getattr(import_module(name), _DEFERRED[name])(*arguments, **keywords)

    module = ModuleType(name)
    setattr(module, _DEFERRED[name], call)
    return module
