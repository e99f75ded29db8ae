"""The llama-server options that fleet reads or replaces."""

from fleet.engines.commandline import Option


def _option(spellings: str, variable: str | None = None) -> Option:
    return Option(tuple(spellings.split()), variable and f"LLAMA_ARG_{variable}")


MODEL = _option("--model -m", "MODEL")
HUB_MODEL = _option("--hf-repo -hf -hfr", "HF_REPO")
MODEL_URL = _option("--model-url -mu", "MODEL_URL")
ALIAS = _option("--alias -a", "ALIAS")
PROJECTOR = _option("--mmproj -mm", "MMPROJ")
PROJECTOR_URL = _option("--mmproj-url -mmu", "MMPROJ_URL")
DRAFT = _option("--model-draft -md --spec-draft-model", "SPEC_DRAFT_MODEL")
OLD_DRAFT = _option("", "MODEL_DRAFT")
SHARDS = _option("--shard --ple", "SHARD")
LORA = _option("--lora")
CONTROL_VECTOR = _option("--control-vector")
TEMPLATE_FILE = _option("--chat-template-file", "CHAT_TEMPLATE_FILE")
PORT = _option("--port", "PORT")
BIND = _option("--host", "HOST")
LOG = _option("--log-file", "LOG_FILE")
PROMPT_LOG = _option("--log-prompts-dir")
CONTEXT = _option("--ctx-size -c", "CTX_SIZE")
SLOTS = _option("--parallel -np", "N_PARALLEL")
SLOT_LIMIT = _option("--kv-unified-per-slot", "KV_UNIFIED_PER_SLOT")
K_TYPE = _option("--cache-type-k -ctk", "CACHE_TYPE_K")
V_TYPE = _option("--cache-type-v -ctv", "CACHE_TYPE_V")
FLASH_ATTENTION = _option("--flash-attn -fa", "FLASH_ATTN")
GPU_LAYERS = _option("--n-gpu-layers --gpu-layers -ngl", "N_GPU_LAYERS")
DEVICE = _option("--device -dev", "DEVICE")
TENSOR_OVERRIDE = _option("--override-tensor -ot", "OVERRIDE_TENSOR")
CPU_MOE_LAYERS = _option("--n-cpu-moe -ncmoe", "N_CPU_MOE")
CPU_FFN_LAYERS = _option("--n-cpu-ffn -ncffn", "N_CPU_FFN")
EXPERT_CACHE = _option("--moe-cache-mib", "MOE_CACHE_MIB")
LOAD_MODE = _option("--load-mode -lm", "LOAD_MODE")
OLD_LOAD_MODES = ("--mlock", "--mmap", "--no-mmap")
RPC = _option("--rpc", "RPC")
BATCH = _option("--batch-size -b", "BATCH")
MICRO_BATCH = _option("--ubatch-size -ub", "UBATCH")
THREADS = _option("--threads -t", "THREADS")
CACHE_RAM = _option("--cache-ram -cram", "CACHE_RAM")
FIT_CONTEXT = _option("--fit-ctx -fitc", "FIT_CTX")
API_KEY = Option(("--api-key",), "LLAMA_API_KEY")
API_KEY_FILE = _option("--api-key-file", "API_KEY_FILE")
API_PREFIX = _option("--api-prefix", "API_PREFIX")
TLS_KEY = _option("--ssl-key-file", "SSL_KEY_FILE")
TLS_CERTIFICATE = _option("--ssl-cert-file", "SSL_CERT_FILE")
EMBEDDING = _option("--embedding --embeddings", "EMBEDDINGS")
RERANKING = _option("--rerank --reranking", "RERANKING")
POOLING = _option("--pooling", "POOLING")
MODELS_DIR = _option("--models-dir", "MODELS_DIR")
PRESETS = _option("--models-preset", "MODELS_PRESET")

UNIFIED = _option("--kv-unified -kvu", "KV_UNIFIED")
NOT_UNIFIED = _option("--no-kv-unified -no-kvu", "NO_KV_UNIFIED")
KV_OFFLOAD = _option("--kv-offload -kvo", "KV_OFFLOAD")
NO_KV_OFFLOAD = _option("--no-kv-offload -nkvo", "NO_KV_OFFLOAD")
CPU_MOE = _option("--cpu-moe -cmoe", "CPU_MOE")
NO_CPU_MOE = _option("--no-cpu-moe", "NO_CPU_MOE")

PLAIN_V_TYPES = ("f32", "f16", "bf16", "f8_e4m3")
"""Any other V cache needs flash attention."""
ON = ("on", "1", "true", "enabled")
OFF = ("off", "0", "false", "disabled")

WHOLE_NUMBERS = (
    *(CONTEXT, SLOTS, SLOT_LIMIT, FIT_CONTEXT, BATCH, MICRO_BATCH),
    *(PORT, THREADS, GPU_LAYERS, CPU_MOE_LAYERS, CPU_FFN_LAYERS, EXPERT_CACHE, CACHE_RAM),
)

BATCHING = _option("--cont-batching -cb")
NO_BATCHING = _option("--no-cont-batching -nocb")

RIVALS = (
    MODEL.spellings + HUB_MODEL.spellings + MODEL_URL.spellings,
    UNIFIED.spellings + NOT_UNIFIED.spellings,
    KV_OFFLOAD.spellings + NO_KV_OFFLOAD.spellings,
    BATCHING.spellings + NO_BATCHING.spellings,
)
"""Flags of which an arm's one replaces all."""

LISTS = (
    *("--lora-scaled", "--control-vector-scaled", "--control-vector-layer-range"),
    "--spec-replace",
)

SYNONYMS = (
    *(option.spellings for option in (MODEL, HUB_MODEL, MODEL_URL, UNIFIED, NOT_UNIFIED)),
    *(option.spellings for option in (KV_OFFLOAD, NO_KV_OFFLOAD, BATCHING, NO_BATCHING)),
    *(option.spellings for option in WHOLE_NUMBERS),
    *(option.spellings for option in (ALIAS, PROJECTOR, DRAFT, K_TYPE, V_TYPE, FLASH_ATTENTION)),
    *(option.spellings for option in (DEVICE, TENSOR_OVERRIDE, CPU_MOE, SHARDS, LOAD_MODE)),
    ("--lazy-mode", "-lzm"),
    ("--fit", "-fit"),
    ("--fit-target", "-fitt"),
    ("--tensor-split", "-ts"),
    ("--split-mode", "-sm"),
    ("--main-gpu", "-mg"),
    ("--threads-batch", "-tb"),
    ("--predict", "--n-predict", "-n"),
    ("--verbosity", "--log-verbosity", "-lv"),
    ("--n-gpu-layers-draft", "--gpu-layers-draft", "-ngld", "--spec-draft-ngl"),
    ("--draft-max", "--draft", "--draft-n", "--spec-draft-n-max"),
    ("--draft-min", "--draft-n-min", "--spec-draft-n-min"),
)
