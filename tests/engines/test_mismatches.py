"""Where an engine does other than one would expect. The logs are written after its source."""

import pytest

from fleet.engines import engine_named
from fleet.engines.api import ListedModel
from fleet.host.exchange import Reply
from fleet.records.shape import Settings, Shape

OLLAMA, ATOM = engine_named("ollama"), engine_named("atom")


def ollama_load(path, layers, more=""):
    command = f"/lib/llama-server --model {path} --port 1 --offline -c 8192 -np 2{more}"
    return (
        f'time=t level=INFO msg="starting llama-server" cmd="{command}"\n'
        "llama_model_load_from_file_impl: using device CUDA0 (L4) - 22000 MiB free\n"
        f"load_tensors: offloaded {layers}/33 layers to GPU\n"
        "load_tensors:        CUDA0 model buffer size =  4000.00 MiB\n"
        "llama_kv_cache:      CUDA0 KV buffer size =   544.00 MiB\n"
        'time=t level=INFO msg="llama-server started in 2.10 seconds"\n'
    )


def test_ollama_on_llama_server_shows_each_models_ledger_shape_and_spill():
    log = ollama_load("/a", 20, " --cache-type-k q8_0 --cache-type-v q8_0") + ollama_load("/b", 33)
    a, b = (
        OLLAMA.bootlog.read(OLLAMA.api.about(Settings(), ListedModel("m", path=path)).own_log(log))
        for path in ("/a", "/b")
    )
    assert (a.ready, a.ledger.model_mib, a.ledger.kv_mib) == (True, 4000, 544)
    assert a.shape == Shape(slots=2, context_per_slot=4096, shared_pool=False, kv_type="q8_0")
    assert (a.spill, b.spill) == ("only 20 of 33 layers are on the GPU", None)
    assert OLLAMA.commandline.reads_variable("LLAMA_ARG_FIT_TARGET")


@pytest.mark.parametrize(
    ("sections", "listed", "edited"),
    [
        (["org/m:UD-Q4_K_XL"], "org/m:Q4_K_XL", 0),
        (["org/m:q8_0"], "org/m:Q8_0", 0),
        (["org/m:UD-Q4_K_XL"], "org/m:UD-Q4_K_XL", 0),
        (["org/m:UD-Q4_K_XL", "org/m:Q4_K_XL"], "org/m:Q4_K_XL", 0),
        (["M:Q8_0", "m:Q8_0"], "M:Q8_0", 0),
    ],
)
def test_a_routers_arm_goes_into_the_section_that_the_router_reads(sections, listed, edited):
    line = engine_named("llamacpp").commandline
    before = [f"[{name}]\nc = 512\n" for name in sections]
    after = [text.replace("512", "99") if n == edited else text for n, text in enumerate(before)]
    assert line.presets.edited("".join(before), listed, [line.set_flag("-c", "99")]) == "".join(
        after
    )


def test_aprs_fallback_for_one_request_is_a_spill():
    line = "[GPU->CPU FALLBACK] kernel launch failed"
    assert engine_named("apr").bootlog.read(f"Server ready\n{line}\n").spill == line


@pytest.mark.parametrize(("running", "busy"), [(0, None), (2, 2)])
def test_atoms_old_count_never_shows_it_idle(running, busy):
    metrics = {"metrics": Reply(200, f"atom:requests_running {running}.0\n")}
    assert (ATOM.api.served(metrics).busy_slots, ATOM.api.liveness().busy_path) == (busy, None)
