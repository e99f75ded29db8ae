"""The flags that vLLM and ATOM spell alike."""

from fleet.engines.commandline import Role
from fleet.engines.flags import Option

MODEL = Option(("--model",))
SERVED_NAME = Option(("--served-model-name",))
BIND = Option(("--host",))
CONTEXT = Option(("--max-model-len",))
SLOTS = Option(("--max-num-seqs",))
RANKS = Option(("--tensor-parallel-size", "-tp"))
STAGES = Option(("--pipeline-parallel-size", "-pp"))
COPIES = Option(("--data-parallel-size", "-dp"))
NODES = Option(("--nnodes", "-n"))
MEMORY_SHARE = Option(("--gpu-memory-utilization",))
BATCHED_TOKENS = Option(("--max-num-batched-tokens",))
OFFLOAD = Option(("--cpu-offload-gb",))
CACHE_BYTES = Option(("--kv-cache-memory-bytes", "--kv-cache-memory"))
ROLES: dict[Role, Option] = {"model": MODEL, "bind": BIND, "context": CONTEXT, "slots": SLOTS}
