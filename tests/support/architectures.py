"""The keys and tensors that llama.cpp needs to load each architecture, at any size."""

from dataclasses import dataclass

from tests.support.weights import write_gguf

_STATE, _GROUPS, _KERNEL, _MAMBA_HEAD = 128, 2, 4, 64


@dataclass(frozen=True)
class Size:
    layers: int = 8
    heads: int = 8
    kv_heads: int = 2
    head: int = 128
    wide: int = 2048
    vocabulary: int = 8192
    window: int = 1024
    experts: int = 16
    tied: bool = False
    kind: str = "Q8_0"

    @property
    def hidden(self):
        return self.heads * self.head


def sparse_model(path, architecture, size=None, **more):
    return write_gguf(path, architecture, *blueprint(architecture, size or Size()), **more)


def blueprint(architecture, size):
    own_keys, block = ARCHITECTURES[architecture](size)
    keys = {
        "block_count": size.layers,
        "context_length": 131072,
        "embedding_length": size.hidden,
        "feed_forward_length": size.wide,
        "vocab_size": size.vocabulary,
        "attention.head_count": size.heads,
        "attention.head_count_kv": size.kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.layer_norm_epsilon": 1e-5,
        **own_keys,
    }
    table = (size.hidden, size.vocabulary)
    shapes = {"token_embd": table, "output_norm": (size.hidden,)}
    if architecture == "lfm2":
        shapes["token_embd_norm"] = shapes.pop("output_norm")
    if architecture == "gemma4":
        shapes["rope_freqs"] = (size.head,)
    tied = size.tied or architecture in ("gemma2", "cohere2")
    shapes |= {"output": table} if not tied or architecture == "gpt-oss" else {}
    for layer in range(keys["block_count"]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block(layer).items()}
    return keys, {_full(name): (shape, _kind(name, shape, size)) for name, shape in shapes.items()}


def _full(name):
    return name if name.endswith((".bias", "ssm_a", "ssm_d")) else f"{name}.weight"


def _kind(name, shape, size):
    if len(shape) == 1 or any(s in name for s in ("conv", "gate_inp", "bias", "norm", "ssm_a")):
        return "F32"
    return "F32" if shape[0] == 1 else "F16" if shape[0] % 256 else size.kind


def _norms(s, *names):
    return dict.fromkeys(names, (s.hidden,))


def _attention(s, head=None, kv_heads=None, *, normed=False):
    head, kv_heads = head or s.head, kv_heads or s.kv_heads
    return {
        "attn_norm": (s.hidden,),
        "attn_q": (s.hidden, s.heads * head),
        "attn_k": (s.hidden, kv_heads * head),
        "attn_v": (s.hidden, kv_heads * head),
        "attn_output": (s.heads * head, s.hidden),
        **({"attn_q_norm": (head,), "attn_k_norm": (head,)} if normed else {}),
    }


def _dense(s, suffix=""):
    up = (s.hidden, s.wide)
    return {f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": up[::-1]}


def _routed(s):
    experts = {name: (*shape, s.experts) for name, shape in _dense(s, "_exps").items()}
    return {"ffn_gate_inp": (s.hidden, s.experts), **experts}


def _expert_keys(s):
    return {"expert_count": s.experts, "expert_used_count": 2, "expert_feed_forward_length": s.wide}


def _head_keys(head):
    return {"attention.key_length": head, "attention.value_length": head}


def _llama(s):
    """The window is there to be ignored."""
    block = _attention(s) | _norms(s, "ffn_norm") | _dense(s)
    return {"attention.sliding_window": s.window}, lambda layer: block


def _qwen3moe(s):
    block = _attention(s, 128, normed=True) | _norms(s, "ffn_norm") | _routed(s)
    return _expert_keys(s) | _head_keys(128), lambda layer: block


def _gemma(s, *, normed):
    block = _attention(s, normed=normed) | _dense(s)
    block |= _norms(s, "post_attention_norm", "ffn_norm", "post_ffw_norm")
    return {"attention.sliding_window": s.window}, lambda layer: block


def _gemma4(s):
    """Sliding layers have narrower and more heads, and the last two layers share a cache."""
    slides = [(s.layers - layer) % 3 != 0 for layer in range(s.layers)]
    kv_heads = [s.kv_heads if sliding else 1 for sliding in slides]
    keys = _head_keys(2 * s.head) | {
        "attention.head_count_kv": kv_heads,
        "attention.key_length_swa": s.head,
        "attention.value_length_swa": s.head,
        "attention.sliding_window": s.window,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": 2,
        "embedding_length_per_layer_input": 0,
    }
    rest = _dense(s) | _norms(s, "post_attention_norm", "ffn_norm", "post_ffw_norm")
    return (
        keys,
        lambda layer: (
            _attention(s, s.head * (1 if slides[layer] else 2), kv_heads[layer], normed=True) | rest
        ),
    )


def _cohere2(s):
    keys = {"attention.sliding_window": s.window, "logit_scale": 0.25}
    return keys, lambda layer: _attention(s) | _dense(s)


def _gpt_oss(s):
    block = _attention(s) | _norms(s, "post_attention_norm") | _routed(s)
    block |= {f"{n}.bias": shape[1:] for n, shape in block.items() if len(shape) > 1}
    block["attn_sinks"] = (s.heads,)
    return _expert_keys(s) | {"attention.sliding_window": s.window}, lambda layer: block


def _deepseek2(s):
    keys = _expert_keys(s) | {
        "attention.head_count_kv": 1,
        "attention.key_length": 576,
        "attention.value_length": 512,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "attention.q_lora_rank": 256,
        "attention.kv_lora_rank": 512,
        "rope.dimension_count": 64,
        "leading_dense_block_count": 1,
        "expert_shared_count": 1,
        "expert_weights_scale": 1.0,
    }
    attention = _norms(s, "attn_norm", "ffn_norm") | {
        "attn_q_a_norm": (256,),
        "attn_kv_a_norm": (512,),
        "attn_q_a": (s.hidden, 256),
        "attn_q_b": (256, s.heads * 192),
        "attn_kv_a_mqa": (s.hidden, 576),
        "attn_k_b": (128, 512, s.heads),
        "attn_v_b": (512, 128, s.heads),
        "attn_output": (s.heads * 128, s.hidden),
    }
    return (
        keys,
        lambda layer: attention | (_routed(s) | _dense(s, "_shexp") if layer else _dense(s)),
    )


def _state_keys(inner, rank, groups=_GROUPS):
    return {
        "ssm.conv_kernel": _KERNEL,
        "ssm.inner_size": inner,
        "ssm.state_size": _STATE,
        "ssm.time_step_rank": rank,
        "ssm.group_count": groups,
    }


def _mamba_mixer(s):
    inner = 2 * s.hidden
    heads, convolved = inner // _MAMBA_HEAD, inner + 2 * _GROUPS * _STATE
    return _state_keys(inner, heads), {
        "attn_norm": (s.hidden,),
        "ssm_in": (s.hidden, inner + convolved + heads),
        "ssm_conv1d": (_KERNEL, convolved),
        "ssm_conv1d.bias": (convolved,),
        "ssm_dt.bias": (heads,),
        "ssm_a": (1, heads),
        "ssm_d": (1, heads),
        "ssm_norm": (inner // _GROUPS, _GROUPS),
        "ssm_out": (inner, s.hidden),
    }


def _mamba(s):
    inner, rank = 2 * s.hidden, 64
    block = {
        "attn_norm": (s.hidden,),
        "ssm_in": (s.hidden, 2 * inner),
        "ssm_conv1d": (_KERNEL, inner),
        "ssm_conv1d.bias": (inner,),
        "ssm_x": (inner, rank + 2 * _STATE),
        "ssm_dt": (rank, inner),
        "ssm_dt.bias": (inner,),
        "ssm_a": (_STATE, inner),
        "ssm_d": (inner,),
        "ssm_out": (inner, s.hidden),
    }
    none = {"attention.head_count": 0, "attention.head_count_kv": 0, "feed_forward_length": 0}
    return _state_keys(inner, rank, groups=0) | none, lambda layer: block


def _every_third(s):
    return [s.kv_heads * (layer % 3 == 2) for layer in range(s.layers)]


def _granitehybrid(s):
    (keys, mixer), kv_heads = _mamba_mixer(s), _every_third(s)
    rest = _norms(s, "ffn_norm") | _dense(s)
    keys["attention.head_count_kv"] = kv_heads
    return keys, lambda layer: (_attention(s) if kv_heads[layer] else mixer) | rest


def _nemotron_h(s):
    (keys, mixer), kv_heads = _mamba_mixer(s), _every_third(s)
    keys["attention.head_count_kv"] = kv_heads
    keys["feed_forward_length"] = [s.wide * (layer % 3 == 1) for layer in range(s.layers)]
    plain = {"attn_norm": (s.hidden,), "ffn_up": (s.hidden, s.wide), "ffn_down": (s.wide, s.hidden)}
    return keys, lambda layer: (mixer, plain, _attention(s))[layer % 3]


def _lfm2(s):
    kv_heads, rest = _every_third(s), _norms(s, "attn_norm", "ffn_norm") | _dense(s)
    mixer = {
        "shortconv.conv": (3, s.hidden),
        "shortconv.in_proj": (s.hidden, 3 * s.hidden),
        "shortconv.out_proj": (s.hidden, s.hidden),
    }
    keys = {"attention.head_count_kv": kv_heads, "shortconv.l_cache": 3}
    return keys, lambda layer: (_attention(s, normed=True) if kv_heads[layer] else mixer) | rest


def _qwen35(s):
    heads = 2 * _GROUPS
    inner = heads * _STATE
    convolved = inner + 2 * _GROUPS * _STATE
    keys = _state_keys(inner, heads) | {
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
    }
    mixer = {
        "attn_qkv": (s.hidden, convolved),
        "attn_gate": (s.hidden, inner),
        "ssm_conv1d": (_KERNEL, convolved),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_beta": (s.hidden, heads),
        "ssm_alpha": (s.hidden, heads),
        "ssm_norm": (_STATE,),
        "ssm_out": (inner, s.hidden),
    }
    gated = _attention(s, normed=True) | {"attn_q": (s.hidden, 2 * s.hidden)}
    rest = _norms(s, "attn_norm", "post_attention_norm") | _dense(s)
    return keys, lambda layer: (gated if layer % 4 == 3 else mixer) | rest


ARCHITECTURES = {
    "llama": _llama,
    "qwen3moe": _qwen3moe,
    "gemma2": lambda size: _gemma(size, normed=False),
    "gemma3": lambda size: _gemma(size, normed=True),
    "gemma4": _gemma4,
    "cohere2": _cohere2,
    "gpt-oss": _gpt_oss,
    "deepseek2": _deepseek2,
    "mamba": _mamba,
    "granitehybrid": _granitehybrid,
    "nemotron_h": _nemotron_h,
    "lfm2": _lfm2,
    "qwen35": _qwen35,
}
