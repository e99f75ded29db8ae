"""The README's first command, on a lab that does not exist yet. Its downloads are not counted."""

import tempfile
import time

from benchmarks.figure import Figure
from fleet.lab.assets import llama_build, model_gguf
from fleet.lab.home import PRODUCTION_BUILD
from tests.support.cli import inv_json


def run():
    model_gguf()
    llama_build(PRODUCTION_BUILD)
    with tempfile.TemporaryDirectory() as folder:
        env = {"FLEET_STATE_DIR": f"{folder}/state", "FLEET_LAB_DIR": f"{folder}/lab"}
        began = time.monotonic()
        census = inv_json("census", "--host", "lab", env=env)
        seconds = time.monotonic() - began
    arms = (census["baseline"], *census["arms"])
    servers = sum((arm["boot_s"] or 0) + sum(arm["probes_s"].values()) for arm in arms)
    yield Figure(
        "Census: the first one on the lab, to its report",
        f"{seconds:.0f} s",
        f"its boots and probes, {servers:.0f} s",
        f"{seconds / servers:.1f}×",
        "at most 30 s",
        seconds <= 30,
    )
