"""Configs whose layers differ, or whose matrices are in several formats. All are synthetic."""

import json

import pytest

from fleet.jobs.plan.job import make_plan
from fleet.models.patterns import bounded_pattern
from fleet.models.reader import read_model
from tests.support import recent
from tests.support.recent import DENSE, FP4, FP8, described, saved
from tests.support.weights import TINY_CONFIG, write_checkpoint

ROUTED = DENSE | {"model_type": "qwen3_moe", "num_experts": 8, "moe_intermediate_size": 512}


def bits(model, role, layer=None):
    own = [t for t in model.tensors if t.role == role and layer in (None, t.layer)]
    return round(8 * sum(t.size for t in own) / sum(t.parameters for t in own), 3)


def risks(made):
    return next(c.detail for c in made.contracts if c.id == "no_known_risk" and not c.passed)


@pytest.mark.parametrize(
    ("config", "billions", "attending", "recurrent"),
    [
        (recent.NEMOTRON_30B, 31.6, 6, 23),
        (recent.NEMOTRON_550B, 550, 12, 48),
        (recent.KIMI_K3, 2780, 24, 69),
        (recent.DEEPSEEK_V4, 284, 43, 0),
        (recent.QWEN_35B, 35, 10, 30),
    ],
)
def test_a_model_has_the_size_in_its_name(config, billions, attending, recurrent):
    model = described(config)
    assert model.parameters / 1e9 == pytest.approx(billions, rel=0.005)
    assert sum(bool(layer.kv_heads) for layer in model.layers) == attending
    assert sum(layer.recurrent for layer in model.layers) == recurrent
    assert model.understood


def test_each_searched_block_has_its_own_attention_and_width():
    blocks = [
        {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 2.625}},
        {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1.0}},
        {"attention": {"replace_with_linear": True}, "ffn": {"no_op": True}},
    ]
    changes = {"num_hidden_layers": None, "intermediate_size": None, "block_configs": blocks}
    model = described(DENSE, model_type="nemotron-nas", **changes)
    assert [layer.kv_heads for layer in model.layers] == [2, 0, 0]
    matrices = [t for t in model.tensors if t.role != "small"]
    assert [sum(t.parameters for t in matrices if t.layer == n) // 1024 for n in range(3)] == [
        2 * 1024 + 2 * 256 + 3 * 1792,
        3 * 768,
        1024,
    ]


@pytest.mark.parametrize(
    "entry",
    [
        "model.layers.1.self_attn",
        "model.layers.1.self_attn*",
        "language_model.model.layers.1.self_attn.q_proj",
        "*.1.self_attn.*",
        r"re:.*\.1\.self_attn",
        "backbone.layers.1.mixer.q_proj",
    ],
)
@pytest.mark.parametrize("key", ["ignore", "exclude_modules", "modules_to_not_convert"])
def test_an_ignored_module_keeps_sixteen_bits(key, entry):
    settings = {"quant_method": "fp8", key: [entry, "gate"]}
    model = described(DENSE, num_hidden_layers=12, quantization_config=settings)
    assert [bits(model, "query", n) for n in (0, 1, 11)] == [8, 16, 8]
    assert bits(model, "up") == 8


def test_each_group_has_its_own_format_and_the_largest_names_the_model():
    model = described(recent.QWEN_35B)
    roles = ("mixer", "query", "experts_up", "down", "output", "embedding")
    assert [bits(model, role) for role in roles] == [8, 8, 4.5, 4.5, 4.5, 16]
    assert model.quantization.name == "NVFP4"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, 4 + 20 / 32),
        ({"quant_method": "gptq", "bits": 8, "group_size": 128}, 8 + 24 / 128),
        ({"quant_method": "gptq", "bits": 3, "group_size": -1}, 3),
        ({"config_groups": {"g": {"weights": FP4 | {"type": "int", "group_size": 32}}}}, 4.5),
        ({"config_groups": {"g": {"weights": FP4 | {"group_size": 32}}}}, 4.25),
        ({"config_groups": {"g": {"weights": FP8 | {"group_size": 32}}}}, 8.25),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5),
        ({"quant_method": "gptq", "bits": 4, "dynamic": {"-:.*mlp.*": {}}, "group_size": 64}, 16),
    ],
)
def test_a_groups_scales_are_counted(settings, expected):
    assert bits(described(DENSE, quantization_config=settings), "up") == round(expected, 3)


def test_experts_can_have_a_type_of_their_own():
    model = described(recent.DEEPSEEK_V4)
    assert (bits(model, "experts_up"), bits(model, "up")) == (4.25, 8.002)


@pytest.mark.parametrize(
    ("own", "beside"),
    [({"kv_cache_scheme": FP8}, None), ({}, {"kv_cache_quant_algo": "FP8"})],
)
def test_the_cache_type_is_found_in_either_file(own, beside):
    model = described(DENSE, beside, quantization_config={"quant_method": "fp8", **own})
    assert model.quantization.kv_type == "fp8"


def test_a_list_of_layers_that_was_cut_short_is_a_guess_and_not_sixteen_bits():
    listed = {"backbone.layers.1.mixer.experts.7.up_proj": {"quant_algo": "W4A16_NVFP4"}}
    model = described(
        recent.NEMOTRON_30B, {"quant_algo": "MIXED_PRECISION", "quantized_layers": listed}
    )
    assert bits(model, "experts_up") == 4.5
    assert "leaves out some layers" in model.weight_guesses[0]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"kv_fold_ratio": 4}, "kv_fold_ratio"),
        ({"novelty": [1, 0, 1, 0]}, "novelty"),
        ({"layer_types": ["full_attention", "folded"] * 2}, "layer type folded"),
        ({"block_configs": [{"attention": {"sparsify": ["q"]}}] * 4}, "block_configs.sparsify"),
    ],
)
def test_a_key_that_is_not_understood_is_named_and_nothing_is_exact(tmp_path, changes, named):
    assert make_plan(model=saved(tmp_path, DENSE), hardware="H100").verdict == "ready"
    made = make_plan(model=saved(tmp_path, DENSE, **changes), hardware="H100")
    assert (made.verdict, made.memory_budget.basis.kv_cache) == ("warnings", "estimated")
    assert made.model.unread_keys == (named,)
    assert named in risks(made)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"quant_method": "novel"}, "size of NOVEL weights"),
        ({"quant_method": "fp8", "ignore": ["re:(.*)*x"]}, "cannot follow"),
        ({"config_groups": {"g": {"weights": FP4, "targets": ["nothing"]}}}, "name no matrix"),
    ],
)
def test_weights_that_are_guessed_are_never_ready(tmp_path, settings, said):
    made = make_plan(model=saved(tmp_path, DENSE, quantization_config=settings), hardware="H100")
    assert made.verdict == "warnings"
    assert said in risks(made)


@pytest.mark.parametrize("text", ["(a+)+$", ".*" * 9 + "x", "(.|.)" * 30, "[", "a" * 5000])
def test_a_pattern_that_could_take_for_ever_is_refused(text):
    assert bounded_pattern(text) is None


def test_shards_win_over_the_config_and_the_difference_is_told(tmp_path):
    write_checkpoint(tmp_path)
    true = read_model(str(tmp_path))
    model = read_model(str(saved(tmp_path, TINY_CONFIG, intermediate_size=8192)))
    assert (model.loaded_size, model.weights_exact, true.notes) == (true.loaded_size, True, ())
    assert "by the shards" in model.notes[0]


@pytest.mark.parametrize(("factor", "verdict"), [(1.02, "ready"), (3, "warnings")])
def test_an_index_wins_where_no_shard_is_there_but_is_never_exact(tmp_path, factor, verdict):
    total = round(described(DENSE).loaded_size * factor)
    index = {"metadata": {"total_size": total}, "weight_map": {"a": "model.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    made = make_plan(model=saved(tmp_path, DENSE), hardware="H100")
    assert made.memory_budget.weights_mib == pytest.approx(total / 2**20, abs=0.1)
    assert (made.verdict, made.memory_budget.basis.weights) == (verdict, "estimated")
    assert "is missing 1 of" in made.notes[-1]


def test_only_the_layers_with_an_indexer_of_their_own_cache_its_keys():
    sparse = DENSE | {"num_hidden_layers": 8, "kv_lora_rank": 512, "index_head_dim": 128}
    model = described(sparse, index_topk_freq=4, index_skip_topk_offset=3)
    assert [len(layer.side_caches) for layer in model.layers] == [1, 1, 1, 0, 0, 0, 1, 0]


def test_a_list_can_say_which_layers_have_experts():
    model = described(ROUTED, moe_layer_freq=[0, 1, 0, 1])
    assert {t.layer for t in model.tensors if t.role == "experts_up"} == {1, 3}
