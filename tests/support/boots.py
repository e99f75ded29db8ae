"""Public boots and benchmarks on real GPUs, each beside what the planner says of it."""

import csv
import json
import re
from dataclasses import dataclass, replace
from statistics import median

from fleet.capacity.fit import fit_on
from fleet.capacity.hardware import main_memory, parse_hardware
from fleet.capacity.speed import throughput
from fleet.engines import engine_named
from fleet.engines.memory import Device, PlannedShape
from fleet.models.config import describe_config
from fleet.models.fields import Fields
from fleet.models.gguf import describe
from tests.support import h200
from tests.support.recent import GEMMA_31B, QWEN_35B, described
from tests.support.recordings import recording

LLAMA, VLLM = engine_named("llamacpp"), engine_named("vllm")
GIB = 1024

# Rows of the vLLM recordings, by a part of the model's name, with the config that they share.
_CONFIGS = {
    "llama-3.1-8b": "meta-llama--Meta-Llama-3.1-8B",
    "llama-3.3-70b": "meta-llama--Meta-Llama-3.1-70B",
    "qwen2.5-7b": "Qwen--Qwen2.5-7B",
    "qwen2.5-72b": "Qwen--Qwen2.5-72B",
    "kimi-dev-72b": "Qwen--Qwen2.5-72B",
    "qwen3-8b": "Qwen--Qwen3-8B",
    "qwen3-30b-a3b": "Qwen--Qwen3-30B-A3B",
    "mixtral-8x7b": "mistralai--Mixtral-8x7B-v0.1",
    "gpt-oss-20b": "openai--gpt-oss-20b",
    "gemma-3-27b": "google--gemma-3-27b",
    "deepseek-v2-lite": "deepseek-ai--DeepSeek-R1",
}
_DEEPSEEK_LITE = {
    "hidden_size": 2048, "num_hidden_layers": 27, "num_attention_heads": 16, "vocab_size": 102400,
    "intermediate_size": 10944, "moe_intermediate_size": 1408, "n_routed_experts": 64,
    "n_shared_experts": 2, "num_experts_per_tok": 6, "first_k_dense_replace": 1,
    "q_lora_rank": None, "num_nextn_predict_layers": 0, "quantization_config": None,
}  # fmt: skip
_SCHEMES = {"fp8": "FP8", "compressed-tensors": "FP8", "gptq_marlin": "GPTQ"}

# From the README of XiongjieDai/GPU-Benchmarks-on-LLM-Inference at 00dd2bde: llama.cpp of May
# 2024 with Llama 3. Tokens a second over 1,024 tokens, and GiB of the 70B model's files.
_RATES = (
    ("RTX-3070", "8B", "Q4_K_M", 70.94),
    ("RTX-3080", "8B", "Q4_K_M", 106.40),
    ("RTX-4070-Ti", "8B", "Q4_K_M", 82.21),
    ("RTX-4080", "8B", "Q4_K_M", 106.22),
    ("RTX-4080", "8B", "F16", 40.29),
    ("RTX-3090", "8B", "Q4_K_M", 111.74),
    ("RTX-3090", "8B", "F16", 46.51),
    ("RTX-4090", "8B", "Q4_K_M", 127.74),
    ("RTX-4090", "8B", "F16", 54.34),
    ("2xRTX-3090", "70B", "Q4_K_M", 16.29),
    ("2xRTX-4090", "70B", "Q4_K_M", 19.06),
    ("6xRTX-3090", "70B", "F16", 5.82),
    ("8xRTX-4090", "70B", "F16", 6.45),
)
_FILE_GIB = {
    "IQ1_S": 14.29, "IQ1_M": 15.60, "IQ2_XXS": 17.79, "IQ2_XS": 19.69, "IQ2_M": 22.46,
    "Q2_K": 24.56, "Q3_K_S": 28.79, "IQ3_S": 28.79, "IQ3_M": 29.74, "Q3_K_M": 31.91,
    "Q3_K_L": 34.59, "IQ4_XS": 35.30, "IQ4_NL": 37.30, "Q4_K_S": 37.58, "Q4_K_M": 39.60,
    "Q5_K_S": 45.32, "Q5_K_M": 46.52, "Q6_K": 53.91, "Q8_0": 69.83, "F16": 131.43,
}  # fmt: skip


@dataclass(frozen=True)
class Errors:
    """Pairs of the planner's figure and the real one."""

    pairs: tuple[tuple[float, float], ...]

    @property
    def relative(self):
        return [ours / real - 1 for ours, real in self.pairs]

    @property
    def typical(self):
        return median(map(abs, self.relative))

    @property
    def worst(self):
        return max(map(abs, self.relative))

    @property
    def range(self):
        ends = (f"{error:+z.1%}" for error in (min(self.relative), max(self.relative)))
        return " to ".join(dict.fromkeys(ends))

    def __str__(self):
        return f"{len(self.pairs)} | {self.typical:.1%} | {self.range}"


def config_model(name, **changes):
    path = recording(f"configs/{name}.json")
    values = {**json.loads(path.read_text()), **changes}
    return describe_config(Fields(values, str(path)), Fields({}, ""), name)


def llamacpp_rows(runtime="llama.cpp"):
    rows = json.loads(recording("llamacpp-boots.json").read_text())
    return [row for row in rows if row["runtime"] == runtime]


def on_gpus(buffers):
    return [mib for device, mib in buffers if not re.match("CPU|.*_Host", device)]


def llamacpp_fit(row):
    """The row's header, without tensors, in its shape and under its build's rules."""
    architecture = row["metadata"]["general.architecture"]
    values = {**row["metadata"], f"{architecture}.vocab_size": row["n_vocab"]}
    if pattern := row.get("derived_swa_pattern"):
        values[f"{architecture}.attention.sliding_window_pattern"] = pattern
    build = int((row["build"] or "0").split()[0])
    slots, shared = row["n_parallel"] or 1, bool(row["kv_unified"])
    request = PlannedShape(
        context_per_slot=row["n_ctx"] // (1 if shared else slots),
        slots=slots,
        shared_pool=shared,
        kv_type=f"{row['type_k']}/{row['type_v'] or row['type_k']}",
        micro_batch=row["n_ubatch"],
        flash_attention=str(row["flash_attn_resolved"] or row["flash_attn"]) in ("1", "enabled"),
        swa_full=bool(row["swa_full"]),
        # The two logs that give no number are from before the server reserved few outputs.
        build=build if build > 1 else 9222,
    )
    cards = parse_hardware(f"{len(on_gpus(row['compute_buffers_mib'] or [])) or 1}x24GiB")
    return fit_on(LLAMA.memory, describe(Fields(values, row["url"]), (), ()), cards, request)


def vllm_rows(status="ok"):
    with recording("vllm-logs/results_raw.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["status"], row["pp"]) == (status, "1")]
    return [row for row in rows if _family(row)]


def vllm_case(row):
    """The model, the devices and the request of a row."""
    family = _family(row)
    model = config_model(_CONFIGS[family], **(_DEEPSEEK_LITE if "deepseek" in family else {}))
    total, ranks = float(row["init_total_memory_gib"]) * GIB, int(row["tp"])
    request = PlannedShape(
        context_per_slot=int(row["max_model_len"]),
        kv_type=row["kv_cache_dtype"],
        quantization="F32" if "32" in row["dtype"] else _SCHEMES.get(row["quantization"]),
        tensor_parallel=ranks,
        gpu_memory_utilization=float(row["gpu_memory_utilization"]),
    )
    return model, [Device("H100", total, total, "nvidia", "9.0")] * ranks, request


def _family(row):
    return next((part for part in _CONFIGS if part in row["model"].lower()), None)


def held_out():
    """The errors that docs/plan.md gives: only on cases that no constant was fitted to."""
    by_rule, runs = estimates(), h200.PROBED
    newest = PlannedShape(context_per_slot=1024, slots=2, kv_type="q8_0")
    on_a_cpu = fit_on(LLAMA.memory, h200.SMALL, [main_memory(0, 0)], newest)
    found = {
        "llama.cpp peak memory, from headers": [
            (run.expected_peak, run.peak) for run in (*runs, h200.FILLED)
        ],
        "llama.cpp compute buffer": [
            *((run.fit.estimated_compute[0], run.compute) for run in runs),
            (on_a_cpu.estimated_compute[0], 15.64),
        ],
        "llama.cpp overhead": [
            (usage.overhead - usage.growth, run.peak - run.logged)
            for run in runs
            for usage in run.fit.footprint.devices
        ],
        "llama.cpp decode speed, under 2k tokens deep": [
            (
                throughput(run.fit.having(context_per_slot=run.depth)).single_decode_tps,
                run.decode_tps,
            )
            for run in runs
        ],
        "Weights in mixed formats, from the config": [
            (described(GEMMA_31B).loaded_size / 2**30, 31.04),
            (sum(described(QWEN_35B).sizes.values()) / 1e9, 24),
        ],
    }
    ruled = [title for title in by_rule if "weights" in title or "tokens" in title]
    return {t: Errors(tuple(pairs)) for t, pairs in found.items()} | {t: by_rule[t] for t in ruled}


def estimates():
    """The errors on the recordings. Compute, overhead and speed were fitted to these."""
    llama = [(llamacpp_fit(row), row) for row in llamacpp_rows()]
    vllm = [(fit_on(VLLM.memory, *vllm_case(row)), row) for row in vllm_rows()]

    def of_vllm(part, *columns):
        return tuple(
            (getattr(fit.footprint.devices[0], part), sum(float(row[c]) for c in columns) * GIB)
            for fit, row in vllm
        )

    found = {
        "llama.cpp compute buffer, all on GPUs": _compute(llama, whole=True),
        "llama.cpp compute buffer, experts on the host": _compute(llama, whole=False),
        "llama.cpp overhead": _overhead(),
        "llama.cpp weights for `--quant`": tuple(_file_sizes()),
        "llama.cpp decode speed": tuple(_rates()),
        "vLLM weights, from the config": of_vllm("weights", "weights_memory_gib"),
        "vLLM compute": of_vllm("compute", "activation_memory_gib"),
        "vLLM overhead": of_vllm("overhead", "non_torch_forward_gib", "cuda_graph_actual_gib"),
        "vLLM tokens, from the logged KV GiB": tuple(
            (
                VLLM.memory.token_capacity(
                    fit.model, fit.shape, float(row["kv_cache_memory_gib"]) * GIB
                ),
                int(row["kv_cache_tokens"]),
            )
            for fit, row in vllm
        ),
    }
    return {title: Errors(pairs) for title, pairs in found.items()}


def _compute(boots, *, whole):
    def is_whole(row):
        every = sum(mib for _, mib in row["model_buffers_mib"])
        return sum(on_gpus(row["model_buffers_mib"])) > 0.8 * every

    return tuple(
        (fit.footprint.all_devices.compute, sum(on_gpus(row["compute_buffers_mib"])))
        for fit, row in boots
        if is_whole(row) == whole
    )


def _overhead():
    """The one boot whose log comes with the card's own reading."""
    (row,) = (row for row in llamacpp_rows() if "MiB used" in "".join(row["notes"]))
    note = "".join(row["notes"])
    used, idle, ledger = re.search(r"(\d+) MiB used \((\d+) idle\).* of ([\d.]+)", note).groups()
    fit = replace(llamacpp_fit(row), devices=parse_hardware("RTX-3060"))
    return ((fit.footprint.all_devices.overhead, int(used) - int(idle) - float(ledger)),)


def _file_sizes():
    model = config_model("meta-llama--Meta-Llama-3.1-70B")
    for name, gib in _FILE_GIB.items():
        yield LLAMA.memory.prepare(model, name).loaded_size / 2**30, gib


def _rates():
    for cards, size, quantization, rate in _RATES:
        model = config_model(f"meta-llama--Meta-Llama-3.1-{size}")
        request = PlannedShape(context_per_slot=512, quantization=quantization)
        fit = fit_on(LLAMA.memory, model, parse_hardware(cards), request)
        yield throughput(fit).single_decode_tps, rate
