"""Its own modes: worker-dies, no-triton and small-pool. ASM kernels give garbage on gfx950."""

import argparse
import csv
import json
import os
import signal
import socket
from importlib.util import find_spec
from pathlib import Path

from atom.model_engine.model_runner import support_model_arch_dict
from standin import (
    GIB,
    MODE,
    Checkpoint,
    complete,
    die,
    listen,
    occupy,
    openai_reply,
    say,
    visible_cards,
)


def arguments():
    parser = argparse.ArgumentParser(prog="openai_server.py", allow_abbrev=False)
    parser.add_argument("--model", default="Qwen/Qwen3-0.6B")
    parser.add_argument("--served-model-name")
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--server-port", type=int, default=8000)
    parser.add_argument("--port", type=int, default=8006)
    parser.add_argument("--tensor-parallel-size", "-tp", type=int, default=1)
    parser.add_argument("--kv_cache_dtype", choices=("bf16", "fp8"), default="bf16")
    parser.add_argument("--max-model-len", type=int)
    parser.add_argument("--max-num-seqs", type=int, default=512)
    parser.add_argument("--gpu-memory-utilization", type=float, default=0.9)
    parser.add_argument("--online_quant_config", type=json.loads, default={})
    parser.add_argument("--enforce-eager", action="store_true")
    return parser.parse_args()


def load_tables():
    for paths in (v.split(":") for k, v in os.environ.items() if k.startswith("AITER_CONFIG_")):
        rows = [r for path in paths for r in csv.DictReader(Path(path).read_text().splitlines())]
        shapes = [(row["cu_num"], row["M"], row["N"], row["K"]) for row in rows]
        if len(set(shapes)) < len(shapes):
            die("RuntimeError: Found duplicate shape entries during merge")
        say(f"[aiter] {len(shapes)} tuned GEMM shapes from {len(paths)} files")


def uses_asm(model, online):
    """For quantized weights only: AITER's dispatcher takes the rest, whatever the switches."""
    if not (model.block_fp8 or online):
        return False
    triton = os.environ.get("ATOM_USE_TRITON_GEMM") == "1"
    if triton and MODE == "no-triton":
        say("[atom 00:00:01] Triton FP8 GEMM not available: No module named 'triton'")
        return True
    shuffled = os.environ.get("ATOM_FP8_BLOCKSCALE_WEIGHT_PRESHUFFLE", "1") == "1"
    return not triton or (model.block_fp8 and not online and shuffled)


def count_blocks(args, model, cards, online):
    bits = {"ptpc_fp8": 8.3, "mxfp4": 4.4}.get(online)
    weights = model.size * (bits / (8 if model.block_fp8 else 16) if bits else 1) / len(cards)
    budget = cards[0].total * (args.gpu_memory_utilization - 0.02) - max(c.used for c in cards)
    block = 16 * model.token_bytes(len(cards), args.kv_cache_dtype)
    blocks = 100 if MODE == "small-pool" else int((budget - weights - 5 * GIB) // block)
    if blocks <= 0:
        die("AssertionError: Not enough memory for KV cache with block size(16)")
    for _ in cards:
        say(f"[atom 00:00:02] Memory budget: x, block_bytes={block}, num_kvcache_blocks={blocks}")
    return blocks


def main():
    args = arguments()
    model, cards = Checkpoint(args.model), visible_cards()
    model.check_ranks(args.tensor_parallel_size, cards)
    cards, online = (
        cards[: args.tensor_parallel_size],
        args.online_quant_config.get("global_quant_config"),
    )
    meeting_place = socket.create_server(("127.0.0.1", args.port))
    if model.architecture not in support_model_arch_dict:
        die(f"KeyError: '{model.architecture}'")
    if online == "mxfp4" and cards[0].architecture != "gfx950":
        die("RuntimeError: A4W4 GEMM is not supported on gfx942")
    # An arm may only set a variable that the real engine could read.
    if "worker-dies" in (MODE, os.environ.get("ATOM_STANDIN_MODE")):
        say("Memory access fault by GPU node-2 on address 0x7f00. Reason: Unknown.")
        say("[atom 00:00:02] AsyncIOProcManager(ModelRunner): [ModelRunner0/1] proc died")
        signal.pause()
    asm, site = uses_asm(model, online), Path(find_spec("aiter").origin).parents[1]
    if asm and not (site / "aiter_meta/3rdparty/composable_kernel").is_dir():
        die("RuntimeError: module_gemm_a8w8 failed to build: ck/ck.hpp not found")
    load_tables()
    blocks = count_blocks(args, model, cards, online)
    length = min(args.max_model_len or model.limit, model.limit)
    say(
        f"[atom 00:00:03] Concurrent capacity vs context length (max_model_len={length}, "
        f"block_size=16, max_slots={args.max_num_seqs}, pool_blocks={blocks})"
    )
    occupy(cards, args.gpu_memory_utilization)
    mode = "garbage" if asm and cards[0].architecture == "gfx950" else MODE
    name = args.served_model_name or args.model
    pages = {
        "/health": {"status": "ok"},
        "/v1/models": {"data": [{"id": name}]},
        "/server_info": {"model_id": args.model},
    }

    def answer(body):
        if body.get("model", name) != name:
            return 400, {"detail": "Shape model does not match"}
        return 200, openai_reply(*complete(body, mode), "max_tokens")

    with meeting_place:
        listen(args.host, args.server_port, pages, answer)


main()
