"""Common cards. docs/plan.md names the source of each figure."""

import re
from dataclasses import dataclass

from fleet.engines.memory import Device

# The share of its nominal size that a card leaves to programs, where no recording says.
_HBM, _GDDR, _GDDR_WITH_ECC = 0.99, 0.97, 0.925
_NOISE = re.compile(
    r"\b(nvidia|geforce|tesla|amd|instinct|radeon|rtx|rx|oam|vf|generation|edition|hbm\de?)\b|[\W_]"
)


@dataclass(frozen=True)
class Card:
    name: str
    architecture: str
    multiprocessors: int
    usable_mib: float
    bandwidth_gbps: float
    tflops: float | None = None
    """Dense, in 16 bits."""
    aliases: tuple[str, ...] = ()

    @property
    def device(self) -> Device:
        vendor = "amd" if self.architecture.startswith("gfx") else "nvidia"
        return Device(self.name, self.usable_mib, self.usable_mib, vendor, self.architecture)


def _gib(nominal: int, share: float) -> int:
    return round(nominal * 1024 * share)


CARDS = (
    Card("B200", "10.0", 148, _gib(180, _HBM), 8000, 2250),
    Card("H200", "9.0", 132, 143_157, 4800, 989, ("H200-SXM",)),
    Card("H100", "9.0", 132, 81_080, 3350, 989, ("H100-SXM", "H100-80GB", "H100-SXM5-80GB")),
    Card("H100-PCIe", "9.0", 114, 81_080, 2000, 756),
    Card("A100", "8.0", 108, _gib(80, _HBM), 2039, 312, ("A100-80GB", "A100-SXM4-80GB")),
    Card("A100-PCIe", "8.0", 108, _gib(80, _HBM), 1935, 312, ("A100-80GB-PCIe",)),
    Card("A100-40GB", "8.0", 108, _gib(40, _HBM), 1555, 312, ("A100-SXM4-40GB", "A100-PCIe-40GB")),
    Card("V100", "7.0", 80, _gib(32, _HBM), 900, 125, ("V100-32GB", "V100-SXM2-32GB")),
    Card("V100-16GB", "7.0", 80, _gib(16, _HBM), 900, 125, ("V100-SXM2-16GB",)),
    Card("L40S", "8.9", 142, 45_459, 864, 362),
    Card("L4", "8.9", 58, _gib(24, _GDDR_WITH_ECC), 300, 121),
    Card("A40", "8.6", 84, _gib(48, _GDDR_WITH_ECC), 696, 37.4),
    Card("A10", "8.6", 72, _gib(24, _GDDR_WITH_ECC), 600, 125),
    Card("T4", "7.5", 40, _gib(16, _GDDR_WITH_ECC), 300, 65),
    Card(
        "RTX-PRO-6000", "12.0", 188, _gib(96, _GDDR), 1792, 125, ("PRO 6000 Blackwell Workstation",)
    ),
    Card("RTX-6000-Ada", "8.9", 142, _gib(48, _GDDR), 960),
    Card("RTX-A6000", "8.6", 84, _gib(48, _GDDR), 768, 38.7),
    Card("RTX-5090", "12.0", 170, _gib(32, _GDDR), 1792),
    Card("RTX-5080", "12.0", 84, _gib(16, _GDDR), 960),
    Card("RTX-5070-Ti", "12.0", 70, _gib(16, _GDDR), 896),
    Card("RTX-4090", "8.9", 128, _gib(24, _GDDR), 1008, 82.6),
    Card("RTX-4080-SUPER", "8.9", 80, _gib(16, _GDDR), 736),
    Card("RTX-4080", "8.9", 76, _gib(16, _GDDR), 717, 48.7),
    Card("RTX-4070-Ti", "8.9", 60, _gib(12, _GDDR), 504),
    Card("RTX-4070", "8.9", 46, _gib(12, _GDDR), 504, 29.2),
    Card("RTX-3090-Ti", "8.6", 84, _gib(24, _GDDR), 1008, 40.0),
    Card("RTX-3090", "8.6", 82, _gib(24, _GDDR), 936, 35.6),
    Card("RTX-3080", "8.6", 68, _gib(10, _GDDR), 760, 29.8),
    Card("RTX-3070", "8.6", 46, _gib(8, _GDDR), 448),
    Card("RTX-3060", "8.6", 28, 11_911, 360),
    Card("MI355X", "gfx950", 256, 294_613, 8000, 2500),
    Card("MI325X", "gfx942", 304, _gib(256, _HBM), 6000, 1307),
    Card("MI300X", "gfx942", 304, 196_309, 5300, 1307),
    Card("RX-7900-XTX", "gfx1100", 96, _gib(24, _GDDR), 960, 120),
)


def card_named(name: str) -> Card | None:
    """A whole name must match: a laptop's RTX 4090 is another card."""
    wanted = _plain(name)
    return next((c for c in CARDS if wanted in map(_plain, (c.name, *c.aliases))), None)


def card_of(device: Device) -> Card | None:
    """Some names are sold with two sizes of memory, on buses of different widths."""
    card = card_named(device.name)
    return card if card and abs(device.total_mib / card.usable_mib - 1) < 0.12 else None


def _plain(name: str) -> str:
    return _NOISE.sub("", re.sub(r"\b(rtx|rx)", r"\1 ", name.lower().replace("_", " ")))
