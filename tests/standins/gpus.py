"""Puts a stand-in GPU tool into a folder, and sets what it reports. See cards.sh."""

import shutil
from pathlib import Path

HERE = Path(__file__).parent

# Tool, name, architecture, and total, reserved and idle MiB.
CARDS = {
    "H100": ("nvidia-smi", "NVIDIA H100 80GB HBM3", "9.0", 81559, 479, 0),
    "RTX4090": ("nvidia-smi", "NVIDIA GeForce RTX 4090", "8.9", 24564, 353, 0),
    "MI300X": ("amd-smi", "AMD Instinct MI300X", "gfx942", 196592, 0, 283),
    "MI355X": ("amd-smi", "AMD Instinct MI355X", "gfx950", 294896, 0, 283),
}
# The HIP ordinal of each amd-smi index, as on a recorded host of eight cards.
HIP_ORDER = (2, 3, 1, 0, 6, 7, 5, 4)


class StandinGpus:
    """`folder` must be on the PATH of the host that is to have the cards."""

    def __init__(self, folder, card="H100", count=1):
        self.folder = Path(folder)
        self.state = self.folder / "gpus"
        self.remove()
        (self.state / "procs").mkdir(parents=True)
        (self.state / "procs").chmod(0o1777)
        tool, *facts = CARDS[card]
        for name in (tool, "cards.sh"):
            shutil.copy(HERE / name, self.folder)
        order = HIP_ORDER if count == 8 and tool == "amd-smi" else range(count)
        lines = ["|".join(map(str, [index, *facts, hip])) for index, hip in enumerate(order)]
        self.set("cards", "\n".join(lines))

    def set(self, name, value):
        """Write a state file whole, as a tool may be reading it."""
        fresh = self.state / ".fresh"
        fresh.write_text(f"{value}\n")
        fresh.replace(self.state / name)

    def set_used(self, index, mib):
        """The level before processes; None for unknown."""
        self.set(f"used.{index}", "N/A" if mib is None else mib)

    def add_process(self, index, pid, mib, name="python3", *, while_alive=False):
        self.set(
            f"procs/{'live.' if while_alive else ''}{index}-{pid}", f"{index} {pid} {mib} {name}"
        )

    def hang(self, *, unkillable=False):
        self.set("hang", "unkillable" if unkillable else "")

    def fail(self, message):
        self.set("fail", message)

    def recover(self):
        for name in ("hang", "fail"):
            (self.state / name).unlink(missing_ok=True)

    def remove(self):
        shutil.rmtree(self.state, ignore_errors=True)
        for tool in ("nvidia-smi", "amd-smi"):
            (self.folder / tool).unlink(missing_ok=True)
