"""The flags of SGLang that fleet reads, and finding its server among a command's words."""

from collections.abc import Sequence

from fleet.engines.flags import Option
from fleet.engines.interpreter import after_module, after_program
from fleet.engines.python_parser import ServerWords

KEY_SCRIPT = "sglang-with-key"
"""The script with which `serve` starts a server that has an API key."""


def _option(*patterns: str) -> Option:
    """Its parser takes abbreviations. Each pattern has a bar after the shortest of them."""
    flags = [pattern.replace("|", "") for pattern in patterns]
    shorter = (
        flag[:length]
        for pattern, flag in zip(patterns, flags, strict=True)
        for length in range(pattern.index("|"), len(flag))
    )
    return Option((*flags, *shorter))


MODEL = _option("--model-p|ath", "--model|")
SERVED_NAME = _option("--se|rved-model-name")
BIND = _option("--ho|st")
PORT = _option("--po|rt")
CONTEXT = _option("--context|-length")
SLOTS = _option("--max-r|unning-requests")
POOL_TOKENS = _option("--max-t|otal-tokens")
SHARE = _option("--mem|-fraction-static")
KV_TYPE = _option("--kv-cac|he-dtype")
PREFILL_CHUNK = _option("--chu|nked-prefill-size")
QUANTIZATION = _option("--quant|ization")
DTYPE = _option("--dt|ype")
DEVICE = _option("--dev|ice")
RANKS = _option("--tp|-size", "--te|nsor-parallel-size")
STAGES = _option("--pp|-size", "--pi|peline-parallel-size")
COPIES = _option("--dp|-size", "--da|ta-parallel-size")
FIRST_GPU = _option("--bas|e-gpu-id")
GPU_STEP = _option("--gp|u-id-step")
NODES = _option("--nn|odes")
NODE_RANK = _option("--nod|e-rank")
OFFLOAD = _option("--cpu|-offload-gb")
API_KEY = _option("--ap|i-key")
TLS_CERTIFICATE = _option("--ssl-ce|rtfile")
EMBEDDING = _option("--is|-embedding")
SCHEDULE = _option("--schedule-p|olicy")
SPECULATION = _option("--speculative-al|gorithm")
DRAFT_MODEL = _option("--speculative-draft-model-p|ath", "--speculative-draft-model|")
DRAFT_STEPS = _option("--speculative-num-s|teps")
DRAFT_TOKENS = _option("--speculative-num-d|raft-tokens")

SYNONYMS = (
    *(option.spellings for option in list(vars().values()) if isinstance(option, Option)),
    ("--ep-size", "--expert-parallel-size", "--ep"),
    ("--dist-init-addr", "--nccl-init-addr"),
)
LISTS = (
    *("--lora-paths", "--lora-target-modules", "--numa-node", "--allowed-media-domains"),
    *("--cuda-graph-bs", "--cuda-graph-bs-decode", "--cuda-graph-bs-prefill"),
    *("--prompt-tokens-buckets", "--generation-tokens-buckets", "--log-requests-target"),
)


def find_server(argv: Sequence[str]) -> ServerWords | None:
    words = tuple(argv)
    if start := after_module(words, r"sglang\.launch_server"):
        return ServerWords(words[:start], words[start:])
    start = after_program(words, "sglang") or after_program(words, KEY_SCRIPT)
    if start and words[start : start + 1] == ("serve",):
        return ServerWords(words[: start + 1], words[start + 1 :])
    return None
