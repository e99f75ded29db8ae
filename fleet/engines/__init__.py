"""Inference engines, each a package with the same five parts. No job asks which one it has."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from fleet.errors import BadInput

if TYPE_CHECKING:
    from fleet.engines.api import Api
    from fleet.engines.bootlog import LogReader
    from fleet.engines.commandline import CommandLine
    from fleet.engines.launcher import Launcher
    from fleet.engines.memory import MemoryModel


@dataclass(frozen=True)
class Engine:
    """A part is imported when first used, so a command pays only for what it needs."""

    name: str
    title: str
    launches: bool = True
    """False for an engine that fleet operates, but that `serve` does not start."""

    @property
    def commandline(self) -> CommandLine:
        return cast("CommandLine", self._part("commandline"))

    @property
    def bootlog(self) -> LogReader:
        return cast("LogReader", import_module(f"{__name__}.{self.name}.bootlog"))

    @property
    def api(self) -> Api:
        return cast("Api", self._part("api"))

    @property
    def memory(self) -> MemoryModel:
        return cast("MemoryModel", self._part("memory"))

    @property
    def launcher(self) -> Launcher:
        if not self.launches:
            raise BadInput(
                f"fleet does not start {self.title} servers.",
                "Install it as its makers say, and then `fleet adopt` it.",
            )
        return cast("Launcher", self._part("launcher"))

    def _part(self, part: str) -> Any:
        return getattr(import_module(f"{__name__}.{self.name}.{part}"), part.upper())


ENGINES = (
    Engine("llamacpp", "llama.cpp"),
    Engine("vllm", "vLLM"),
    Engine("atom", "ATOM"),
    Engine("apr", "apr"),
)
"""Those among which `plan` and `serve` choose."""
ALL_ENGINES = (*ENGINES, Engine("ollama", "Ollama", launches=False))


def engine_named(name: str) -> Engine:
    for engine in ALL_ENGINES:
        if name.lower() in (engine.name, engine.title.lower()):
            return engine
    raise BadInput(
        f"There is no engine {name!r}.", f"Choose from {', '.join(e.name for e in ALL_ENGINES)}."
    )
