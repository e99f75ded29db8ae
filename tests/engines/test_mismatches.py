"""Where an engine does other than one would expect. The logs are written after its source."""

import json

import pytest

from fleet.engines import engine_named
from fleet.engines.api import ListedModel, Surroundings
from fleet.host.exchange import Reply
from fleet.inventory.workload import parse_load, parse_slo
from fleet.measure.load import load_findings
from fleet.measure.probes import load
from fleet.measure.probes.base import ProbeEvidence
from fleet.records.load import LoadPlan
from fleet.records.probes import ProbeSetup
from fleet.records.shape import Settings, Shape
from tests.support.engines import reply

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


def detailed(around, version="0.24.0"):
    shown = {
        "modelfile": "FROM /blobs/a",
        "model_info": {"general.architecture": "x", "x.context_length": 32768},
    }
    replies = {"show": reply(shown), "health": reply({"version": version})}
    return OLLAMA.api.detailed(ListedModel("m", context=32768), replies, Settings(), around)


@pytest.mark.parametrize(
    ("gib", "version", "asked"),
    [(24, "0.24.0", True), (16, "0.24.0", False), (80, "0.12.3", False)],
)
def test_ollamas_default_context_follows_its_cards(gib, version, asked):
    assert detailed(Surroundings(vram_mib=gib * 1024), version).fragile != asked


def test_ollama_is_asked_with_its_runners_options_but_loads_without_them():
    def runner(blob, batch):
        return tuple(f"/lib/llama-server --model /blobs/{blob} -c 32768 -b {batch} -t 3".split())

    model = detailed(Surroundings((runner("b", 512), runner("a", 64))))
    api = OLLAMA.api.about(Settings(), model)
    options = json.loads(api.one_token("token").body)["options"]
    assert (options["num_ctx"], options["num_batch"], options["num_thread"]) == (32768, 64, 3)
    assert (model.fragile, json.loads(api.loadable().load.body)["options"]) == (
        False,
        {"num_ctx": 32768},
    )


@pytest.mark.parametrize(("label", "tokens"), [("", 1600), (',kv_cache_size_tokens="900"', 900)])
def test_vllms_metrics_give_the_cache_that_its_log_lacks(label, tokens):
    vllm = engine_named("vllm")
    labels = f'block_size="16",kv_cache_memory_bytes="1073741824",num_gpu_blocks="100"{label}'
    served = vllm.api.served({"metrics": Reply(200, f"vllm:cache_config_info{{{labels}}} 1.0\n")})
    boot = vllm.bootlog.read("tensor_parallel_size=2\nModel loading took 1.00 GiB and 1 s\n")
    whole = boot.completed_by(served)
    assert (boot.ledger.kv_mib, whole.ledger.kv_mib, whole.capacity_tokens) == (None, 2048, tokens)


def streamed(engine, tokens, ending):
    events = "".join(f"10:00:01.{n:06}\nt\n" for n in range(tokens))
    marks = f"stream 0\nstart 10:00:00.000000\n{events}{ending}status 200\nwhole\n"
    plan = LoadPlan(load=parse_load("concurrency=1 input=8 output=40"), counts=(1,), seed=0)
    seen = ProbeEvidence({}, {}, {"load-0.marks": marks})
    return load.judge(engine_named(engine).api, ProbeSetup(("load",), load=plan), seen)


@pytest.mark.parametrize(
    ("engine", "tokens", "status"),
    [("ollama", 31, "pass"), ("ollama", 30, "fail"), ("llamacpp", 31, "fail")],
)
def test_only_ollama_may_end_a_long_stream_unannounced(engine, tokens, status):
    assert streamed(engine, tokens, "").status == status


def test_aprs_replayed_stream_has_no_time_between_tokens():
    (level,) = streamed("apr", 40, "end\n").levels
    assert (level.itl_ms.p50, level.stall_ms.p50) == (None, None)
    assert (level.ttft_ms.p50, level.output_tokens) == (1000, 40)


@pytest.mark.parametrize(("slo", "refused"), [("itl.p95<50ms", 1), ("ttft.p95<1s", 0)])
def test_an_objective_on_aprs_gaps_is_refused(slo, refused):
    plan = LoadPlan(load=parse_load("concurrency=1"), slo=parse_slo(slo), counts=(1,), seed=0)
    live = engine_named("apr").api.streams_live
    assert len(list(load_findings(plan, [], "generate", streams_live=live))) == refused
