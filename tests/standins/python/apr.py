"""A stand-in for apr. See standin.py. Modes: fallback (the CPU's router), keyless."""

import argparse
import os
import sys
from pathlib import Path

from standin import MODE, complete, listen, openai_reply, visible_cards

parser = argparse.ArgumentParser(prog="apr")
parser.add_argument("--version", action="version", version="apr 0.0.0-standin")
verbs = parser.add_subparsers(required=True).add_parser("serve").add_subparsers(required=True)
run = verbs.add_parser("run", help="Start a server", allow_abbrev=False)
run.add_argument("file")
run.add_argument("--port", "-p", type=int, default=8080)
run.add_argument("--host", default="127.0.0.1")
run.add_argument("--context-length", type=int)
run.add_argument("--backend", choices=("cuda", "cpu", "wgpu"))
run.add_argument("--trace-level", choices=("none", "basic", "layer"))
run.add_argument("--otlp-endpoint")
for name in ("gpu", "no-gpu", "batch", "no-cors", "no-metrics", "trace", "profile", "no-fp8-cache"):
    run.add_argument(f"--{name}", action="store_true")
args = parser.parse_args()


def answer(body):
    if "model" not in body:
        return 422, {"error": "missing field `model`"}
    text, tokens = complete(body, MODE)
    fallback = {"text": text, "tokens_generated": tokens}
    return 200, fallback if MODE == "fallback" else openai_reply(text, tokens)


if not Path(args.file).is_file():
    sys.exit(f"error: File not found: {args.file}")
if args.gpu and not visible_cards():
    sys.exit("error: --gpu was given, and no CUDA device is available")
on_gpu = args.gpu and not args.no_gpu and MODE != "fallback"
pages = {"/health": {"status": "healthy", "compute_mode": "gpu" if on_gpu else "cpu"}}
key = None if MODE == "keyless" else os.environ.get("APR_API_KEY")
listen(args.host, args.port, pages, answer, key=key, ready="Server listening on its port")
