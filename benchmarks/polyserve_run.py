"""PolyServe's own `bench` command on a local GGUF. It runs in PolyServe's environment.

Arguments: the model and the longest time in milliseconds, then optionally the streams, requests,
and tokens in and out of a load. The last line is JSON: the arguments of the server that it picked.

Its command line takes only its own loads, so a given one replaces its default. It reads a local
GGUF as if that were a config.json, so it is given the model's dimensions. It is told the cores that
it may use, and its pick is printed in a form that no line wrapping breaks.
"""

import json
import os
import sys

import psutil
from polyserve import cli, hfconfig
from polyserve.calibrate import workload

model, limit_ms, *sizes = sys.argv[1:]
SMOLLM2 = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
if sizes:
    streams, requests, read, written = map(int, sizes)
    workload._PRESETS["default"] = workload.Workload(
        n_prompts=requests, prefill_tokens=read, decode_tokens=written, concurrencies=(streams,)
    )
psutil.cpu_count = lambda logical=True: len(os.sched_getaffinity(0))
hfconfig.fetch_config = lambda spec, token=None: SMOLLM2
cli._print_profile = lambda profile: print(f"\n{json.dumps(profile.launch_args)}")
# Fleet trades no quality unasked, so neither may its peer.
options = ["--backend", "llamacpp-cpu", "--quant", "Q8_0", "--kv-quant", "off"]
# No CPU meets its own limits, which are a GPU's.
options += ["--ttft-ceiling", limit_ms, "--tpot-ceiling", limit_ms]
cli.app(["bench", model, *options], standalone_mode=False)
