"""The llama-server options that fleet reads or replaces."""

from fleet.engines.flags import Option


def option(spellings: str, *variables: str) -> Option:
    return Option(tuple(spellings.split()), *(f"LLAMA_ARG_{name}" for name in variables))


MODEL = option("--model -m", "MODEL")
HUB_MODEL = option("--hf-repo -hf -hfr", "HF_REPO")
MODEL_URL = option("--model-url -mu", "MODEL_URL")
ALIAS = option("--alias -a", "ALIAS")
PROJECTOR = option("--mmproj -mm", "MMPROJ")
PROJECTOR_URL = option("--mmproj-url -mmu", "MMPROJ_URL")
DRAFT = option("--model-draft -md --spec-draft-model", "SPEC_DRAFT_MODEL", "MODEL_DRAFT")
SHARDS = option("--shard --ple", "SHARD")
METADATA = option("--override-kv")
LORA = option("--lora")
CONTROL_VECTOR = option("--control-vector")
TEMPLATE_FILE = option("--chat-template-file", "CHAT_TEMPLATE_FILE")
PORT = option("--port", "PORT")
BIND = option("--host", "HOST")
LOG = option("--log-file", "LOG_FILE")
PROMPT_LOG = option("--log-prompts-dir")
CONTEXT = option("--ctx-size -c", "CTX_SIZE")
SLOTS = option("--parallel -np", "N_PARALLEL")
SLOT_LIMIT = option("--kv-unified-per-slot", "KV_UNIFIED_PER_SLOT")
K_TYPE = option("--cache-type-k -ctk", "CACHE_TYPE_K")
V_TYPE = option("--cache-type-v -ctv", "CACHE_TYPE_V")
FLASH_ATTENTION = option("--flash-attn -fa", "FLASH_ATTN")
GPU_LAYERS = option("--n-gpu-layers --gpu-layers -ngl", "N_GPU_LAYERS")
DEVICE = option("--device -dev", "DEVICE")
TENSOR_OVERRIDE = option("--override-tensor -ot", "OVERRIDE_TENSOR")
CPU_MOE_LAYERS = option("--n-cpu-moe -ncmoe", "N_CPU_MOE")
CPU_FFN_LAYERS = option("--n-cpu-ffn -ncffn", "N_CPU_FFN")
EXPERT_CACHE = option("--moe-cache-mib", "MOE_CACHE_MIB")
LOAD_MODE = option("--load-mode -lm", "LOAD_MODE")
OLD_LOAD_MODES = ("--mlock", "--mmap", "--no-mmap")
RPC = option("--rpc", "RPC")
BATCH = option("--batch-size -b", "BATCH")
MICRO_BATCH = option("--ubatch-size -ub", "UBATCH")
THREADS = option("--threads -t", "THREADS")
BATCH_THREADS = option("--threads-batch -tb")
SPECULATION = option("--spec-type", "SPEC_TYPE")
HUB_DRAFT = option("--spec-draft-hf --hf-repo-draft -hfd -hfrd", "SPEC_DRAFT_HF_REPO", "HFD_REPO")
DRAFT_TOKENS = option("--spec-draft-n-max --draft-max --draft --draft-n", "SPEC_DRAFT_N_MAX")
NO_PROMPT_CACHE = option("--no-cache-prompt")
CACHE_REUSE = option("--cache-reuse", "CACHE_REUSE")
CHECKPOINTS = option("--ctx-checkpoints --swa-checkpoints -ctxcp", "CTX_CHECKPOINTS")
CACHE_RAM = option("--cache-ram -cram", "CACHE_RAM")
FIT_CONTEXT = option("--fit-ctx -fitc", "FIT_CTX")
API_KEY = Option(("--api-key",), "LLAMA_API_KEY")
API_KEY_FILE = option("--api-key-file", "API_KEY_FILE")
API_PREFIX = option("--api-prefix", "API_PREFIX")
TLS_KEY = option("--ssl-key-file", "SSL_KEY_FILE")
TLS_CERTIFICATE = option("--ssl-cert-file", "SSL_CERT_FILE")
EMBEDDING = option("--embedding --embeddings", "EMBEDDINGS")
RERANKING = option("--rerank --reranking", "RERANKING")
POOLING = option("--pooling", "POOLING")
MODELS_DIR = option("--models-dir", "MODELS_DIR")
PRESETS = option("--models-preset", "MODELS_PRESET")
HUB_FILE = option("--hf-file -hff", "HF_FILE")
SPLIT_MODE = option("--split-mode -sm", "SPLIT_MODE")
TENSOR_SPLIT = option("--tensor-split -ts", "TENSOR_SPLIT")
MAIN_GPU = option("--main-gpu -mg", "MAIN_GPU")
FIT = option("--fit -fit", "FIT")
FIT_TARGET = option("--fit-target -fitt", "FIT_TARGET")
PREDICT = option("--predict --n-predict -n", "N_PREDICT")
DRAFT_LAYERS = option(
    "--n-gpu-layers-draft --gpu-layers-draft -ngld --spec-draft-ngl", "N_GPU_LAYERS_DRAFT"
)
FULL_WINDOW = option("--swa-full", "SWA_FULL")

UNIFIED = option("--kv-unified -kvu", "KV_UNIFIED")
NOT_UNIFIED = option("--no-kv-unified -no-kvu", "NO_KV_UNIFIED")
KV_OFFLOAD = option("--kv-offload -kvo", "KV_OFFLOAD")
NO_KV_OFFLOAD = option("--no-kv-offload -nkvo", "NO_KV_OFFLOAD")
CPU_MOE = option("--cpu-moe -cmoe", "CPU_MOE")
NO_CPU_MOE = option("--no-cpu-moe", "NO_CPU_MOE")

PLAIN_V_TYPES = ("f32", "f16", "bf16", "f8_e4m3")
"""Any other V cache needs flash attention."""
FLASH_SWITCH = r"--flash-attn +\W?(on|auto)\b"
"""In the help of a build whose --flash-attn takes a value."""
ON = ("on", "1", "true", "enabled")
OFF = ("off", "0", "false", "disabled")

WHOLE_NUMBERS = (
    *(CONTEXT, SLOTS, SLOT_LIMIT, FIT_CONTEXT, BATCH, MICRO_BATCH),
    *(PORT, THREADS, GPU_LAYERS, CPU_MOE_LAYERS, CPU_FFN_LAYERS, EXPERT_CACHE, CACHE_RAM),
)

SWITCHES = (
    *(UNIFIED, KV_OFFLOAD, CPU_MOE, FLASH_ATTENTION, option("--jinja", "JINJA")),
    *(option("--mlock", "MLOCK"), option("--mmap", "MMAP"), FULL_WINDOW),
    *(option("--context-shift", "CONTEXT_SHIFT"), option("--metrics", "ENDPOINT_METRICS")),
)
WITH_VARIABLES = (
    *WHOLE_NUMBERS,
    *(MODEL, HUB_MODEL, MODEL_URL, ALIAS, PROJECTOR, DRAFT, TEMPLATE_FILE, BIND, POOLING),
    *(K_TYPE, V_TYPE, FLASH_ATTENTION, DEVICE, TENSOR_OVERRIDE, LOAD_MODE),
    *(SPLIT_MODE, TENSOR_SPLIT, MAIN_GPU, FIT, FIT_TARGET, PREDICT, DRAFT_LAYERS, HUB_FILE),
    *(CACHE_REUSE, CHECKPOINTS, SPECULATION, option("--threads-http", "THREADS_HTTP")),
    *(option("--numa", "NUMA"), option("--chat-template", "CHAT_TEMPLATE")),
)
"""Settings that an owner may give by variable, in which case a change is made there."""

BATCHING = option("--cont-batching -cb")
NO_BATCHING = option("--no-cont-batching -nocb")

RIVALS = (
    MODEL.spellings + HUB_MODEL.spellings + MODEL_URL.spellings,
    UNIFIED.spellings + NOT_UNIFIED.spellings,
    KV_OFFLOAD.spellings + NO_KV_OFFLOAD.spellings,
    BATCHING.spellings + NO_BATCHING.spellings,
    CPU_MOE.spellings + CPU_MOE_LAYERS.spellings,
)
"""Flags of which an arm's one replaces all."""

LISTS = (
    *("--lora-scaled", "--control-vector-scaled", "--control-vector-layer-range"),
    "--spec-replace",
)

SYNONYMS = (
    *(one.spellings for one in WITH_VARIABLES),
    *(one.spellings for one in (UNIFIED, NOT_UNIFIED, KV_OFFLOAD, NO_KV_OFFLOAD, CPU_MOE)),
    *(one.spellings for one in (BATCHING, NO_BATCHING, SHARDS, BATCH_THREADS, DRAFT_TOKENS)),
    ("--lazy-mode", "-lzm"),
    ("--verbosity", "--log-verbosity", "-lv"),
    ("--draft-min", "--draft-n-min", "--spec-draft-n-min"),
)
