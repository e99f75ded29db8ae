"""What one H200 held and did under llama.cpp b7700, as figures. Sizes are MiB."""

from dataclasses import dataclass, replace

from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import parse_hardware
from fleet.engines import engine_named
from fleet.engines.memory import PlannedShape
from fleet.models.description import Tensor
from fleet.models.recipes import requantized
from tests.support.recent import DENSE, described

CARD = parse_hardware("H200")
_SMALL = described(
    DENSE, num_hidden_layers=30, hidden_size=576, num_attention_heads=9, num_key_value_heads=3,
    intermediate_size=1536, vocab_size=49152, tie_word_embeddings=True,
)  # fmt: skip
_LARGE = described(
    DENSE, num_hidden_layers=32, hidden_size=4096, num_attention_heads=32, num_key_value_heads=8,
    intermediate_size=14336, vocab_size=128256, max_position_embeddings=2**18,
)  # fmt: skip


def _all_q4_0(tensor: Tensor):
    return replace(tensor, size=tensor.parameters * (128 if tensor.role == "small" else 18) // 32)


SMALL = replace(requantized(_SMALL, "Q8_0"), format="gguf")
LARGE = replace(
    requantized(_LARGE, "Q4_0"), format="gguf", tensors=tuple(map(_all_q4_0, _LARGE.tensors))
)


@dataclass(frozen=True)
class Run:
    model: object
    slots: int
    context: int
    kv_type: str
    compute: float | None
    settled: float
    peak: float
    depth: int
    decode_tps: float

    @property
    def shape(self):
        sizes = {"slots": self.slots, "context_per_slot": self.context}
        return PlannedShape(**sizes, kv_type=self.kv_type, build=7700)

    @property
    def fit(self):
        return fit_on(engine_named("llamacpp").memory, self.model, CARD, self.shape)

    @property
    def expected_peak(self):
        """The plan's total, less the growth that the run's longest prompt did not reach."""
        usage = self.fit.footprint.all_devices
        return usage.total - usage.growth * (1 - self.depth / (self.slots * self.context))

    @property
    def logged(self):
        cache = self.fit.footprint.all_devices.kv_cache
        return self.fit.footprint.all_devices.weights + cache + self.compute


TINY = Run(SMALL, 1, 8192, "f16", 107.25, 1021, 1031, 352, 685.14)
SHALLOW = Run(LARGE, 2, 131072, "q8_0", 416.01, 22449, 22467, 1659, 248.62)
TIGHT = Run(LARGE, 8, 137728, "f16", 435.51, 142789, 142807, 1659, 258.1)
FILLED = Run(LARGE, 1, 131072, "q8_0", None, 13745, 14241, 124505, 51.5)
"""The cost of depth in a quantized cache was fitted to this run's rate."""
PROBED = (TINY, SHALLOW, TIGHT)
