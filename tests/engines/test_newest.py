"""llama.cpp 1.0.0, vLLM 0.35 and ATOM: synthetic logs in their wording, and their new flags."""

import pytest

from fleet.engines import engine_named, flags
from fleet.host.command import Command, Outcome
from fleet.records.ledger import Ledger

LLAMA, VLLM, ATOM = map(engine_named, ("llamacpp", "vllm", "atom"))

BOOT = """\
cmn  common_param: common_params_print_info: verbosity = 4 (adjust with the `-lv N` CLI arg)
srv    load_model: loading model '/m.gguf'
print_info: file size   = 8.00 GiB (8.50 BPW)
load_tensors:   CPU_Mapped model buffer size =   500.00 MiB
load_tensors:        CUDA0 model buffer size =  7700.00 MiB
llama_context: constructing llama_context
llama_context:  CUDA_Host  output buffer size =     1.00 MiB
llama_kv_cache:      CUDA0 KV buffer size =   600.00 MiB
llama_kv_cache: size =  600.00 MiB (  8192 cells,  30 layers,  2/2 seqs), K (q8_0):  300.00 MiB
sched_reserve:      CUDA0 compute buffer size =   200.00 MiB
{more}
srv    load_model: initializing, n_slots = 2, n_ctx_slot = 8192, kv_unified = 'false'
srv  server_on_li: listening on http://127.0.0.1:9931
"""


def boot(more="", *changes):
    text = BOOT.format(more=more)
    for old, new in changes:
        text = text.replace(old, new)
    return LLAMA.bootlog.read("".join(f"0.00.100.000 I {line}\n" for line in text.splitlines()))


def sizes(read):
    return read.ledger.model_dump(exclude={"devices"}, exclude_none=True)


PLAIN = {"model_mib": 7700, "kv_mib": 600, "compute_mib": 200}


@pytest.mark.parametrize(
    ("line", "counted"),
    [
        ("init_rotation:      CUDA0 rotation buffer size =     4.00 MiB", "other_mib"),
        ("reserve:      CUDA0 h_nextn buffer size =     4.00 MiB", "other_mib"),
        ("reserve:      CUDA0 layer input buffer size =     4.00 MiB (3 layers)", "other_mib"),
        (
            "init:      CUDA0 MoE cache size =     4.00 MiB for 90.00 MiB of host experts",
            "other_mib",
        ),
        ("state:      CUDA0 DSV4 csa state buffer size =     4.00 MiB", "state_mib"),
        ("init_rotation:        CPU rotation buffer size =     4.00 MiB", None),
    ],
)
def test_a_new_kind_of_buffer_is_not_taken_for_a_gpu(line, counted):
    read = boot(line)
    assert sizes(read) == PLAIN | ({counted: 4} if counted else {})
    assert [device.device for device in read.ledger.devices if not device.on_host] == ["CUDA0"]
    assert (read.ready, read.warnings, read.spill) == (True, (), None)


def test_the_projector_is_counted_on_its_device():
    read = boot(
        "mtmd_backends: using CUDA0 backend\nload_hparams: model size:         800.00 MiB\n"
        "reserve:      CUDA0 compute buffer size =    50.00 MiB"
    )
    assert sizes(read) == PLAIN | {"extra_mib": 850}


def test_only_the_last_boot_counts():
    earlier = BOOT.format(more="").replace("600.00", "900.00").partition("sched_reserve")[0]
    read = LLAMA.bootlog.read(earlier + BOOT.format(more="").partition("srv ")[0])
    assert (sizes(read), read.ready) == ({}, False)


@pytest.mark.parametrize(
    ("change", "left", "why"),
    [
        (("model buffer", "weights buffer"), {}, "0.00 MiB of weights for a file of 8192.00"),
        (("CUDA0 model buffer size =", "model on CUDA0:"), {}, "500.00 MiB of weights"),
        (("7700.00", "77000.00"), {}, "77500.00 MiB of weights"),
        (("CUDA0 model buffer size =  7700", "Meta() model buffer size =  3850"), {}, "one GPU"),
        (
            ("CUDA0 KV buffer", "CUDA0 paged KV buffer"),
            {"model_mib": 7700, "compute_mib": 200, "other_mib": 600},
            "the KV cache is unknown",
        ),
        (
            ("compute buffer", "graph buffer"),
            {"model_mib": 7700, "kv_mib": 600, "other_mib": 200},
            "an unknown kind: graph",
        ),
    ],
)
def test_a_change_of_wording_gives_no_wrong_figure_and_says_why(change, left, why):
    read = boot("", change)
    assert (sizes(read), why in read.warnings[0]) == (left, True)


def test_one_device_under_tensor_split_is_a_gpu():
    assert sizes(boot("", ("CUDA0", "Meta(CUDA0)"))) == PLAIN


def test_weights_far_from_the_real_files_size_are_unknown():
    read = boot("", ("file size", "bytes"), ("CUDA0 model buffer size =", "model on CUDA0:"))
    assert read.checked_against(600) == read
    doubted = read.checked_against(8192)
    assert (doubted.ledger, "a file of 8192.00" in doubted.warnings[0]) == (Ledger(), True)


def settings(line, **env):
    return LLAMA.commandline.read(Command(tuple(line.split()), env))


@pytest.mark.parametrize(
    ("line", "is_server"),
    [
        ("/home/op/.local/bin/llama serve -m a", True),
        ("llama server", True),
        ("llama cli -m a", False),
        ("llama", False),
        ("llama.sh serve", False),
        ("ollama serve", False),
    ],
)
def test_the_one_program_is_a_server_only_with_its_verb(line, is_server):
    assert LLAMA.commandline.recognises(line.split()) == is_server


@pytest.mark.parametrize(
    ("variable", "draft"),
    [
        ("SPEC_DRAFT_MODEL", "org/d"),
        ("MODEL_DRAFT", "org/d"),
        ("SPEC_DRAFT_HF_REPO", "hf://org/d"),
        ("HFD_REPO", "hf://org/d"),
    ],
)
def test_a_draft_model_is_planned_and_fetched_under_each_builds_variable(variable, draft):
    given = Command(("llama-server", "-hf", "org/m"), {f"LLAMA_ARG_{variable}": "org/d"})
    assert LLAMA.memory.companions(given).draft == draft
    assert given.env.items() <= LLAMA.commandline.downloads.fetching(given).env.items()


@pytest.mark.parametrize("flag", ["--nnodes", "-n", "--data-parallel-size", "-dp"])
def test_a_vllm_on_several_hosts_or_in_several_copies_gets_no_prediction(flag):
    assert engine_named("vllm").memory.unmodelled(Command(("vllm", "serve", "m", flag, "2")))


def test_new_flags_and_variables_name_files_and_move_memory():
    env = {"LLAMA_ARG_SPEC_DRAFT_MODEL": "/d", "LLAMA_ARG_KV_UNIFIED_PER_SLOT": "512"}
    asked = settings("llama serve -m /m --shard /a,/b --ple /c -ncffn 4 -c 4096", **env)
    assert (asked.files, asked.host_offload) == (("/m", "/d", "/a", "/b", "/c"), True)
    assert (asked.shape.context_per_slot, asked.port) == (512, None)
    assert settings("llama-server", LLAMA_ARG_MODEL_DRAFT="/old").files == ("/old",)
    assert settings("llama serve -ctv f8_e4m3 -fa off").problems == ()
    assert "read as 4" in settings("llama serve --moe-cache-mib 4G").problems[0]


def test_load_mode_takes_the_place_of_the_flags_that_are_gone():
    edit = LLAMA.commandline.set_flag("--load-mode", "mlock")
    edited = flags.edited(("llama-server", "--mlock", "-c", "8", "--no-mmap", "-lm", "dio"), [edit])
    assert edited == ("llama-server", "-c", "8", "--load-mode", "mlock")


def test_the_gate_reads_a_semantic_version_and_names_what_replaces_mlock():
    outcomes = {
        "version": Outcome(0, "a warningversion: 1.0.0 (build 11500, commit f00)\nbuilt with GNU"),
        "control": Outcome(1, "error: invalid argument"),
        "parse": Outcome(1, "error: invalid argument: --mlock"),
        "help": Outcome(0, "-m, --model FNAME\n-lm, --load-mode MODE\n"),
    }
    said = LLAMA.commandline.gate(Command(("llama", "serve", "--mlock")), outcomes)
    assert (said.method, said.version) == ("parsed", "1.0.0 (build 11500, commit f00)")
    assert ["takes --load-mode" in problem for problem in said.problems] == [True]


def vllm_log(*lines):
    return VLLM.bootlog.read(
        "".join(f"(EngineCore pid=2) INFO 01-02 03:04:05 [a.py:1] {line}\n" for line in lines)
    )


def test_vllms_cache_is_the_extended_one_and_not_the_estimate():
    read = vllm_log(
        "Model loading took 15.00 GiB memory and 3 seconds",
        "Available KV cache memory: 60.00 GiB",
        "Free memory on device (79.0/79.2 GiB) on startup. Actual usage is 15.5 GiB for consumed "
        "memory (weights + non-torch), 2.25 GiB for peak activation, and 0.5 GiB for graphs.",
        "Extended KV cache to 29000 blocks (57.50 GiB).",
    )
    assert sizes(read) == {"model_mib": 15360, "kv_mib": 58880, "compute_mib": 2304}
    assert read.out_of_memory is None


def test_too_many_sequences_for_a_recurrent_model_do_not_fit():
    blocks = "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (300). Each"
    state = "RuntimeError: Per-request cache tensor (37.00GB for 512 slots) exceeds the budget"
    assert vllm_log(blocks).out_of_memory == blocks
    assert ATOM.bootlog.read(state).out_of_memory == state


def test_vllms_module_that_is_to_go_is_warned_of_and_its_successor_is_known():
    line = "The `python -m vllm.entrypoints.openai.api_server` command is deprecated and we will"
    assert vllm_log(line).warnings == (line,)
    assert VLLM.commandline.recognises(
        ("python", "-m", "vllm.entrypoints.launchers.api_server.entry")
    )
