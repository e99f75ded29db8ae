"""The values that each engine offers for a model, a build and a host."""

import json
from dataclasses import replace

import pytest

from fleet.engines import engine_named, flags
from fleet.engines.knobs import Server
from fleet.host.command import Command
from fleet.models.description import Layer
from tests.support.engines import gate_of, llama_binary, run
from tests.support.scripted_servers import knobs_of, model

# Synthetic, in the shape of each build's help.
NEW_HELP = (
    "--flash-attn [on|off|auto] --kv-unified --n-cpu-moe --fit --spec-type ngram-mod draft-mtp"
)
OLD_HELP = "-fa, --flash-attn  enable Flash Attention"


def llama(line, usage=NEW_HELP, **facts):
    facts = {"model": model(), "cpus": 32, "cores": 16, "streams": 4, **facts}
    found = knobs_of("llamacpp", f"llama-server -m m.gguf {line}", usage=usage, **facts)
    return {knob.name: knob for knob in found}


def vllm(line, **facts):
    facts = {"model": model(), "gpus": 1, "streams": 16, **facts}
    return {knob.name: knob for knob in knobs_of("vllm", f"vllm serve m {line}", **facts)}


def traded(knob):
    return {one.label: one.trades for one in knob.settings if one.trades}


def test_more_slots_keep_each_ones_context_and_fewer_count_as_a_loss():
    slots = llama("-np 2 -c 8192", streams=6)["slots"]
    assert (slots.labels, slots.current, slots.advised) == (("1", "2", "4", "8"), "2", "8")
    assert slots.setting("8").roles == {"slots": "8", "context": "32768"}
    assert traded(slots) == {"1": "context"}
    pooled = llama("-np 2 -c 8192 -kvu")["slots"]
    assert [pooled.setting(n).roles["context"] for n in "14"] == ["8192", "16384"]
    wanted = llama("-np 2 -c 8192", least_slots=1, least_context=1024)["slots"]
    assert (wanted.setting("4").roles["context"], traded(wanted)) == ("4096", {})


@pytest.mark.parametrize(
    ("line", "free", "lossy"),
    [
        ("", {"f16"}, {"q4_0", "q8_0"}),
        ("-ctk q8_0 -ctv q8_0", {"q8_0", "f16"}, {"q4_0"}),
        ("-ctk q8_0 -ctv q5_1", {"q8_0/q5_1", "f16"}, set()),
        ("-ctk f32 -ctv f32", {"f32"}, {"q4_0", "q8_0", "f16"}),
    ],
)
def test_only_a_cache_as_fine_as_productions_costs_no_quality(line, free, lossy):
    cache = llama(line)["cache type"]
    assert (set(cache.labels) - set(traded(cache)), set(traded(cache))) == (free, lossy)


def test_threads_follow_the_cores_and_only_where_the_cpu_computes():
    knobs = llama("-t 64")
    assert (knobs["threads"].labels, knobs["threads"].advised) == (
        ("4", "8", "12", "16", "32", "64"),
        "16",
    )
    assert llama("")["threads"].current == "16"
    busy = llama("-t 64", idle_cpus=9)["threads"]
    assert (busy.labels, busy.advised) == (knobs["threads"].labels, "8")
    assert llama("", usable_cpus=2, idle_cpus=2)["threads"].advised == "2"
    assert "threads" not in llama("-ngl 99", gpus=1)
    assert "threads" in llama("-ngl 20", gpus=1)


def test_layers_go_to_the_gpu_before_experts_do():
    knobs = llama("-ngl 99 --cpu-moe", gpus=1, model=model(layers=2, experts=8))
    placement = knobs["on the GPU"]
    assert [tuple(one.changes.values()) for one in placement.settings] == [
        ("1", "2"),
        ("2", "2"),
        (),
        ("999", "1"),
        ("999", "0"),
    ]
    assert knobs["micro-batch"].advised == "2048"
    edit = engine_named("llamacpp").commandline.set_flag("--n-cpu-moe", "1")
    assert flags.edited(("--cpu-moe", "--jinja"), [edit]) == ("--jinja", "--n-cpu-moe", "1")


@pytest.mark.parametrize(
    ("line", "usage", "fits_whole", "offered"),
    [
        ("-ngl 99", NEW_HELP, True, False),
        ("", NEW_HELP, True, False),
        ("", NEW_HELP, False, True),
        ("", OLD_HELP, True, True),
        ("-ngl 10 -ot exps=CPU", NEW_HELP, False, False),
    ],
)
def test_placement_is_a_knob_only_where_layers_may_be_left_out(line, usage, fits_whole, offered):
    assert ("on the GPU" in llama(line, usage, gpus=1, fits_whole=fits_whole)) == offered


def test_only_what_the_build_has_is_offered_in_its_spelling():
    old, new = llama("-np 1 -c 512", OLD_HELP), llama("-np 1 -c 512 -fa off")
    assert old["flash attention"].setting("on").changes == {"--flash-attn": ""}
    assert new["flash attention"].setting("on").changes == {"--flash-attn": "on"}
    assert new.keys() - old.keys() == {"shared cache", "speculation"}
    drafting = llama("", model=model(draft_layers=(Layer(),)))["speculation"]
    assert (drafting.labels, drafting.needs) == (("none", "draft-mtp", "ngram-mod"), "text")


def test_a_batch_is_not_made_smaller_on_a_load_that_cannot_tell():
    assert llama("", prompt_tokens=60)["micro-batch"].labels == ("128", "512")
    assert llama("-ub 4096 -b 4096", prompt_tokens=8)["micro-batch"].labels == ("4096",)
    tiny = llama("-ub 1", prompt_tokens=8)["micro-batch"]
    assert (tiny.labels, tiny.advised) == (("1", "512"), "512")
    assert vllm("", prompt_tokens=40)["batched tokens"].labels == ("512", "default")


def test_an_encoder_keeps_its_longest_input():
    knobs = llama("--embeddings -np 1 -c 2048 -b 2048 -ub 1024")
    assert set(traded(knobs["micro-batch"])) == {"128", "256", "512"}
    assert knobs.keys().isdisjoint({"slots", "cache type", "batch", "speculation"})


def test_vllm_is_advised_to_undo_what_slows_it():
    line = (
        "--max-num-seqs 2 --max-num-batched-tokens 512 --enforce-eager --no-enable-prefix-caching"
    )
    advice = {name: k.advised for name, k in vllm(line).items() if k.advised}
    assert advice == {
        "sequences": "16",
        "batched tokens": "2048",
        "graphs": "on",
        "prefix caching": "on",
    }
    assert vllm("").keys().isdisjoint({"graphs", "prefix caching", "parallelism"})


def test_vllm_keeps_its_cards_its_tokens_and_its_quality():
    knobs = vllm("-tp 4 --gpu-memory-utilization 0.9", gpus=8)
    assert knobs["parallelism"].labels == ("tp4 pp1 dp1", "tp2 pp1 dp2", "tp2 pp2 dp1")
    assert knobs["memory share"].labels == ("0.9", "0.95")
    assert traded(knobs["cache type"]) == {"fp8": "quality"}
    assert traded(vllm("--kv-cache-dtype fp8")["cache type"]) == {}


@pytest.mark.parametrize("flag", ["--kv-cache-memory-bytes", "--kv-cache-memory"])
def test_a_cache_of_a_fixed_size_has_no_memory_share_to_tune(flag):
    assert "memory share" not in vllm(f"{flag} 1000000")


def test_vllms_own_speculation_keeps_its_other_keys():
    knob = vllm('-sc {"model":"o/draft","num_speculative_tokens":3}')["drafted tokens"]
    [config] = knob.setting("5").changes.values()
    assert json.loads(config) == {"model": "o/draft", "num_speculative_tokens": 5}


@pytest.mark.slow
@pytest.mark.parametrize("build", [5649, 7700, 9222])
def test_real_llama_server_parses_every_knob_that_is_offered_for_it(build):
    engine, program = engine_named("llamacpp"), llama_binary(build)
    line, usage = engine.commandline, gate_of(engine.commandline, Command((program,))).usage
    slow = {"-nocb": "", "-nkvo": "", "--no-cache-prompt": "", "--cache-ram": "0"}
    slow |= {"--ctx-checkpoints": "0", "-np": "1", "-c": "512", "-ngl": "1", "-tb": "1"}
    own = [w for flag, value in slow.items() if flag in usage for w in (flag, value) if w]
    shape = model(window=512, experts=8, draft_layers=(Layer(),))
    for drafting in ((), ("-md", "draft.gguf")):
        command = Command((program, *own, *drafting))
        facts = {
            "gpus": 1,
            "cpus": 8,
            "cores": 4,
            "streams": 4,
            "ram_mib": 65536,
            "free_ram_mib": 65536,
        }
        knobs = engine.knobs(Server(command, line.read(command), shape, usage, **facts))
        assert len(knobs) >= 10
        for end in (0, -1):
            settings = [knob.settings[end] for knob in knobs]
            edits = [line.set_flag(*item) for one in settings for item in one.changes.items()]
            edits += [e for one in settings for r in one.roles.items() for e in line.set_role(*r)]
            argv = (*flags.edited(command.argv, edits), "--version")
            said = run(replace(command, argv=argv))
            assert said.status == 0, (argv, said.output)
