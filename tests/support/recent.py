"""Synthetic configs with the dimensions of recent models, and only the keys that size them."""

import json

from fleet.models.config import describe_config
from fleet.models.fields import Fields

FP4 = {"num_bits": 4, "type": "float", "group_size": 16}
FP8 = {"num_bits": 8, "type": "float"}
DENSE = {
    "model_type": "llama", "num_hidden_layers": 4, "hidden_size": 1024, "num_attention_heads": 8,
    "intermediate_size": 4096, "vocab_size": 8192, "max_position_embeddings": 8192,
}  # fmt: skip
NEMOTRON_30B = {
    "model_type": "nemotron_h", "hidden_size": 2688, "vocab_size": 131072, "head_dim": 128,
    "layers_block_type": ["mamba", "moe"] * 23 + ["attention"] * 6, "num_attention_heads": 32,
    "num_key_value_heads": 2, "mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 8,
    "ssm_state_size": 128, "conv_kernel": 4, "n_routed_experts": 128, "num_experts_per_tok": 6,
    "moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712,
    "num_nextn_predict_layers": 1, "mamba_ssm_cache_dtype": "float32",
}  # fmt: skip
NEMOTRON_550B = NEMOTRON_30B | {
    "hidden_size": 8192, "layers_block_type": ["mamba", "moe"] * 48 + ["attention"] * 12,
    "num_attention_heads": 64, "mamba_num_heads": 256, "n_routed_experts": 512,
    "moe_intermediate_size": 5120, "moe_shared_expert_intermediate_size": 10240,
    "moe_latent_size": 2048,
}  # fmt: skip
KIMI_K3 = {
    "model_type": "kimi_linear", "num_hidden_layers": 93, "hidden_size": 7168, "vocab_size": 163840,
    "num_attention_heads": 96, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64, "v_head_dim": 128, "mla_use_output_gate": True, "num_experts": 896,
    "num_experts_per_token": 16, "num_shared_experts": 2, "moe_intermediate_size": 3072,
    "routed_expert_hidden_size": 3584, "intermediate_size": 33792, "first_k_dense_replace": 1,
    "linear_attn_config": {
        "kda_layers": [n for n in range(1, 93) if n % 4], "num_heads": 96, "head_dim": 128,
    },
}  # fmt: skip
GEMMA_31B = {
    "model_type": "gemma4_text", "num_hidden_layers": 60, "hidden_size": 5376, "head_dim": 256,
    "global_head_dim": 512, "num_attention_heads": 32, "num_key_value_heads": 16,
    "num_global_key_value_heads": 4, "attention_k_eq_v": True, "intermediate_size": 21504,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 10, "sliding_window": 1024,
    "vocab_size": 262144, "tie_word_embeddings": True,
    "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27},
    "quantization_config": {
        "quant_method": "modelopt", "quant_algo": "NVFP4", "kv_cache_scheme": FP8,
        "config_groups": {"all": {"weights": FP4, "targets": ["Linear"]}},
        "ignore": [f"model.language_model.layers.{n}.self_attn*" for n in range(60)],
    },
}  # fmt: skip
QWEN_35B = {
    "model_type": "qwen3_5_moe_text", "num_hidden_layers": 40, "hidden_size": 2048, "head_dim": 256,
    "num_attention_heads": 16, "num_key_value_heads": 2, "attn_output_gate": True,
    "full_attention_interval": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    "linear_num_key_heads": 16, "linear_num_value_heads": 32, "mamba_ssm_dtype": "float32",
    "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512, "vocab_size": 248320, "mtp_num_hidden_layers": 1,
    "max_position_embeddings": 262144,
    "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "depth": 27},
    "quantization_config": {
        "quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "ignore": ["mtp*"],
        "config_groups": {
            "eight": {"weights": FP8, "targets": ["re:.*_attn"]},
            "four": {"weights": FP4, "targets": ["lm_head", "re:.*expert"]},
        },
    },
}  # fmt: skip
V4_RATIOS = [0, 0, *[4, 128] * 20, 4]
DEEPSEEK_V4 = {
    "model_type": "deepseek_v4", "num_hidden_layers": 43, "hidden_size": 4096, "head_dim": 512,
    "num_attention_heads": 64, "num_key_value_heads": 1, "q_lora_rank": 1024, "o_lora_rank": 1024,
    "o_groups": 8, "index_head_dim": 128, "index_n_heads": 64, "sliding_window": 128, "hc_mult": 4,
    "compress_ratios": V4_RATIOS, "n_routed_experts": 256, "n_shared_experts": 1,
    "num_experts_per_tok": 6, "moe_intermediate_size": 2048, "vocab_size": 129280,
    "expert_dtype": "fp4", "max_position_embeddings": 2**20,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}  # fmt: skip


def described(config, modelopt=None, **changes):
    beside = Fields({"quantization": modelopt} if modelopt else {}, "hf_quant_config.json")
    return describe_config(Fields(config | changes, "config.json"), beside, "model")


def saved(folder, config, **changes):
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder / "config.json"
