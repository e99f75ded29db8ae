"""What Ollama allocates for a model: llama.cpp's buffers, with a cache for each slot."""

from fleet.engines.llamacpp.memory import LlamaMemory
from fleet.engines.memory import PlannedShape
from fleet.host.command import Command


class OllamaMemory(LlamaMemory):
    sizing_tool = None

    def tuned(self, shape: PlannedShape, command: Command) -> PlannedShape:
        return shape.having(shared_pool=False)

    def unmodelled(self, command: Command) -> str | None:
        return None


MEMORY = OllamaMemory()
