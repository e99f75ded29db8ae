"""vLLM's log on recordings; ATOM's and apr's on synthetic logs in their documented wording."""

import csv

import pytest

from fleet.engines import engine_named
from tests.support.recordings import recording

vllm, atom, apr = (engine_named(name).bootlog.read for name in ("vllm", "atom", "apr"))

CAUSES = {
    "codellama": ("Free memory on device cuda:1", True),
    "google": ("403 Client Error", False),
    "microsoft": ("max_model_len (8192) is greater than the derived", False),
    "openai": ("when warming up sampler", True),
    "qwen": ("151936 is not divisible by 5", False),
}
READY = "INFO:     Application startup complete.\n"


def vllm_logs(*, failed):
    paths = sorted(recording("vllm-logs").glob("*.log"))
    return {path.name: path.read_text() for path in paths if ("FAILED" in path.name) == failed}


def atom_log(*blocks, context=8192, ending=READY):
    budgets = "".join(
        f"[atom 10:00:01] Memory budget: total_gpu=287.69GB, free=200.00GB, utilization=0.9, "
        f"available_for_kv=100.00GB, block_bytes=1048576, num_kvcache_blocks={count}\n"
        for count in blocks
    )
    capacity = f"max_model_len={context}, block_size=16, max_slots=512, pool_blocks={min(blocks)}"
    return (
        f"[atom 10:00:00] Engine kwargs: {{}}\n{budgets}"
        f"[atom 10:00:02] Concurrent capacity vs context length ({capacity})\n{ending}"
    )


def test_every_recorded_vllm_boot_agrees_with_the_table_published_beside_it():
    with recording("vllm-logs/results_raw.csv").open() as file:
        table = {row["log_file"]: row for row in csv.DictReader(file)}
    logs = vllm_logs(failed=False)
    for name, text in logs.items():
        boot, row = vllm(text), table[name]
        columns = ("weight_memory_gib", "kv_cache_memory_gib", "activation_memory_gib")
        expected = [float(row[column]) * 1024 * int(row["tp"]) for column in columns]
        ledger = boot.ledger
        assert [ledger.model_mib, ledger.kv_mib, ledger.compute_mib] == pytest.approx(expected)
        assert len(ledger.devices) == int(row["tp"]), name
        assert boot.capacity_tokens == int(row["kv_cache_tokens"]), name
        assert (boot.ready, boot.error, boot.shape.context_per_slot) == (True, None, 8192), name
    assert len(logs) == 12


def test_every_recorded_vllm_failure_is_explained_by_its_root_cause():
    boots = {name.split("-")[0]: vllm(text) for name, text in vllm_logs(failed=True).items()}
    assert set(boots) == set(CAUSES)
    for name, (cause, out_of_memory) in CAUSES.items():
        assert not boots[name].ready and cause in boots[name].error
        assert (boots[name].out_of_memory is not None) == out_of_memory


def test_an_appended_vllm_log_is_read_for_its_last_boot():
    logs = [*vllm_logs(failed=False).values(), *vllm_logs(failed=True).values()]
    for earlier, last in zip(logs, [*logs[1:], logs[0]], strict=True):
        assert vllm(earlier + last) == vllm(last)


@pytest.mark.parametrize(
    ("text", "kv_mib", "tokens"),
    [
        ("INFO 10-01 10:00:00 w.py:1] kv_cache_size=2.00GiB\n# GPU blocks: 100, # CPU", 2048, 1600),
        ("the rest of the memory reserved for KV Cache is 1.50GiB.", 1536, None),
        ("GPU + host KV cache size: 19,920 tokens, Maximum concurrency for 8,192", None, 19920),
        ("Available KV cache memory: -1.44 GiB", None, None),
    ],
)
def test_each_era_of_vllm_is_read(text, kv_mib, tokens):
    assert (vllm(text).ledger.kv_mib, vllm(text).capacity_tokens) == (kv_mib, tokens)


def test_a_warning_with_a_traceback_is_not_why_vllm_died():
    warning = "WARNING 04-22 00:00:01 [a.py:1] ImportError: no optional kernel\n"
    assert vllm(f"{warning}OSError: no config\n").error == "OSError: no config"


def test_the_rank_with_the_least_room_settles_the_cache_of_atom():
    boot = atom(atom_log(1200, 1000))
    assert (boot.ledger.kv_mib, boot.ledger.model_mib) == (2000, None)
    assert (boot.ready, boot.capacity_tokens, boot.shape.context_per_slot) == (True, 16000, 8192)
    assert atom(atom_log(7, 7) + atom_log(1200, 1000)) == boot


def test_a_pool_smaller_than_one_context_is_the_context_that_atom_serves():
    boot = atom(atom_log(100, context=131072))
    assert boot.shape.context_per_slot == 1600 and "less than one context" in boot.warnings[0]


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        ("KeyError: 'Qwen2ForCausalLM'", "does not have that architecture"),
        ("AssertionError: Not enough memory for KV cache with block size(16)", "Not enough memory"),
        ("Memory access fault by GPU node-2", "Memory access fault"),
    ],
)
def test_the_death_of_atom_is_explained_by_its_cause(cause, said):
    boot = atom(atom_log(9) + atom_log(9, ending=f"{cause}\n[atom 10:00:03] proc died\n"))
    assert not boot.ready and said in boot.error
    assert (boot.out_of_memory is not None) == ("Not enough" in cause)


def test_a_triton_gemm_that_did_not_load_is_reported():
    warnings = atom("Triton w8a8 GEMM not available: no module\n" + READY).warnings
    assert "Triton GEMM is not in use" in warnings[0]


@pytest.mark.parametrize(
    ("read", "served", "death"),
    [
        (vllm, READY, "vllm serve: error: argument --kv-cache-dtype: invalid choice: 'bf16'"),
        (vllm, READY, "vllm: error: unrecognized arguments: --bogus"),
        (atom, READY, "/usr/bin/python3: No module named atom"),
        (apr, "Server listening on :8080\n", "error: unexpected argument '--x' found"),
    ],
)
def test_a_start_that_died_at_once_does_not_inherit_the_boot_before_it(read, served, death):
    assert read(served).ready
    assert (read(served + death).ready, read(served + death).error) == (False, death)


def test_apr_reports_a_panic_a_full_gpu_and_a_fall_back_to_the_cpu():
    served = "=== APR Serve ===\nCUDA failed, falling back to CPU\nServer listening on :8080\n"
    assert apr(served).ready and "falling back" in apr(served).spill
    panic = apr(f"{served}=== APR Serve ===\nthread 'main' panicked at src/a.rs:1:2:\nbad magic\n")
    assert (panic.ready, panic.spill) == (False, None) and panic.error.endswith(":2: bad magic")
    assert apr("error: CUDA_ERROR_OUT_OF_MEMORY").out_of_memory
