"""A model from a Transformers config.json, with its weights counted from the dimensions."""

from collections.abc import Mapping
from typing import Any

from fleet.models import counting
from fleet.models.config_layers import ENCODERS, HIDDEN, layers_of
from fleet.models.description import Model
from fleet.models.diagnosis import adapter
from fleet.models.fields import MOST_TOKENS, Fields
from fleet.models.quantized import stored_weights
from fleet.models.unread import unread_keys
from fleet.values import Task

_FAMILIES = """
    bloom cohere cohere2 deepseek_v2 deepseek_v3 exaone falcon falcon_mamba gemma gemma2 gemma3_text
    glm glm4 glm4_moe gpt2 gpt_bigcode gpt_neox gpt_oss granite granitemoe granitemoehybrid
    internlm2 internlm3 jamba kimi_k2 llama llama4_text mamba mamba2 minimax_m2 ministral ministral3
    mistral mixtral nemotron nemotron_h olmo olmo2 olmo3 olmoe opt phi phi3 phimoe qwen2 qwen2_5_vl
    qwen2_5_vl_text qwen2_moe qwen2_vl qwen2_vl_text qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe
    qwen3_next qwen3_vl_moe_text qwen3_vl_text seed_oss smollm3 stablelm starcoder2
    deepseek_ref deepseek_v32 deepseek_v4 gemma4_text glm4_moe_lite glm_moe_dsa kimi_linear lfm2
    mimo mimo_v2_flash minimax_m3 minimax_m3_vl nemotron-nas step3p7
"""
KNOWN = frozenset(_FAMILIES.split()) | ENCODERS

# A saved config leaves out whatever equals its class's default.
_TIED = {"tie_word_embeddings": True}
_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "gemma3_text": {
        **_TIED,
        "vocab_size": 262_208,
        "max_position_embeddings": 131_072,
        "head_dim": 256,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "sliding_window": 4096,
    },
    "llama4_text": {"n_shared_experts": 1, "attention_chunk_size": 8192},
    **dict.fromkeys(("gemma", "gemma2", "cohere", "cohere2", "gpt2", "gpt_bigcode"), _TIED),
    **dict.fromkeys(("starcoder2", "bloom", "opt", "mamba", "lfm2"), _TIED),
}
_ACTIVE_EXPERTS = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts"),
    *("moe_top_k", "moe_topk", "moe_k"),
)
_LIMITS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "context_length")


def describe_config(config: Fields, modelopt: Fields, name: str) -> Model:
    if config.get("peft_type"):
        raise adapter(config.path)
    fields = text_fields(config)
    family = fields.text("model_type", "architecture") or "unknown"
    layers = layers_of(fields)
    tied = bool(fields.get("tie_word_embeddings")) or family in ENCODERS
    tensors = counting.counted_tensors(fields, config.section("vision_config"), layers, tied=tied)
    state_type = fields.text("mamba_ssm_dtype", "mamba_ssm_cache_dtype")
    classes = config.get("architectures")
    weights = stored_weights(tensors, fields, modelopt)
    return Model(
        name=name,
        format="config",
        architecture=family,
        classes=tuple(str(item) for item in classes) if isinstance(classes, list) else (),
        layers=layers,
        tensors=weights.tensors,
        quantization=weights.quantization,
        hidden=fields.required(*HIDDEN),
        vocabulary=fields.required("vocab_size", "n_vocab"),
        context_limit=_context_limit(fields),
        feed_forward=counting.feed_forward(fields),
        expert_feed_forward=counting.expert_feed_forward(fields),
        experts=fields.count(*counting.EXPERTS),
        active_experts=fields.count(*_ACTIVE_EXPERTS),
        latent=bool(fields.count("kv_lora_rank", "o_lora_rank")),
        ssm_state_bytes=4 if "32" in state_type or family == "kimi_linear" else None,
        known=family in KNOWN,
        weights_exact=False,
        source=config.path,
        weight_guesses=weights.guesses,
        encoder=family in ENCODERS,
        task=_task(family, classes),
        draft_layers=counting.draft_layers(fields, layers),
        # Last, once every other key has been asked for.
        unread_keys=unread_keys(fields),
    )


def _task(family: str, classes: object) -> Task:
    names = classes if isinstance(classes, list) else ()
    if any(str(name).endswith("ForSequenceClassification") for name in names):
        return "rerank"
    return "embed" if family in ENCODERS else "generate"


def text_fields(config: Fields) -> Fields:
    """The language model's own keys, which a multimodal config nests."""
    inner = config.section("text_config", "language_config", "llm_config").values
    values = {**config.values, **{key: value for key, value in inner.items() if value is not None}}
    family = Fields(values, config.path).text("model_type")
    return Fields({**_DEFAULTS.get(family, {}), **values}, config.path)


def _context_limit(fields: Fields) -> int | None:
    """YaRN that was switched on by editing a config reaches past its stated limit."""
    limit = fields.count(*_LIMITS, "n_ctx", most=MOST_TOKENS)
    rope = fields.section("rope_scaling", "rope_parameters")
    factor = rope.get("factor")
    if (
        rope.text("rope_type", "type") == "yarn"
        and isinstance(factor, int | float)
        and 1 < factor < 1e4
    ):
        limit = max(limit, int(rope.count("original_max_position_embeddings") * factor))
    return limit or None
