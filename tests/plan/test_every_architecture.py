"""The cache rules against the newest llama.cpp, on the small models that its own tests generate.

FLEET_LLAMA_TOOLS names a folder with `llama-fit-params` and `test-llama-archs`, which a build with
-DLLAMA_BUILD_TESTS=ON makes.
"""

import os
import subprocess
from pathlib import Path

import pytest

from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import main_memory
from fleet.engines import engine_named
from fleet.engines.llamacpp.fit_params import FitParams
from fleet.engines.memory import PlannedShape
from fleet.models.reader import read_model

pytestmark = [pytest.mark.optin, pytest.mark.slow]
# Long and wide, as the tool prints whole MiB.
SHAPES = (
    PlannedShape(context_per_slot=100_000, slots=3, kv_type="f16"),
    PlannedShape(context_per_slot=1000, slots=200, kv_type="f32"),
)


def test_cache_and_state_equal_the_engines_for_each_architecture_that_has_rules(tmp_path):
    if not (folder := os.environ.get("FLEET_LLAMA_TOOLS")):
        pytest.skip("Set FLEET_LLAMA_TOOLS to a build of llama.cpp with its tests.")
    tools, memory = Path(folder), engine_named("llamacpp").memory
    subprocess.run([tools / "test-llama-archs", "-o", tmp_path], check=True, capture_output=True)
    checked, wrong = set(), []
    for path in sorted(tmp_path.glob("*.gguf")):
        model = read_model(str(path))
        for shape in SHAPES if model.known else ():
            words = FitParams().arguments(str(path), shape, gpu=False)
            done = subprocess.run([tools / "llama-fit-params", *words], capture_output=True)
            usage = fit_on(memory, model, [main_memory(0, 0)], shape).footprint.all_devices
            if done.returncode:
                continue  # In 1.0.0 the tool itself aborts on three of these cases.
            theirs = int(done.stdout.split()[2])
            checked.add(model.architecture)
            if theirs != int(usage.kv_cache + usage.state):
                wrong.append((path.stem, shape.slots, usage.kv_cache + usage.state, theirs))
        path.unlink()
    print(f"{len(checked)} architectures", *wrong, sep="\n")
    assert not wrong
    assert len(checked) > 120
