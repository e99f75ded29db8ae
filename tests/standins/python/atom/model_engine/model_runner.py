support_model_arch_dict = {
    "LlamaForCausalLM": "llama",
    "Qwen3ForCausalLM": "qwen3",
    "DeepseekV3ForCausalLM": "deepseek_v2",
    "GptOssForCausalLM": "gpt_oss",
}
