"""Whole, good models in each format."""

import json
import tracemalloc
from types import SimpleNamespace

import gguf
import pytest

from fleet.lab.assets import model_gguf
from fleet.models.ggml import FILE_TYPES, TYPES_BY_ID
from fleet.models.gguf import choose_gguf
from fleet.models.reader import read_model
from tests.support.architectures import Size, blueprint, sparse_model
from tests.support.boots import config_model
from tests.support.recordings import recording
from tests.support.weights import (
    TINY_CONFIG,
    llama_checkpoint,
    write_apr,
    write_checkpoint,
    write_gguf,
    write_safetensors,
    write_shards,
)

TINY_BYTES = 2 * 2_885_888


def test_a_real_gguf_reads_as_the_gguf_package_reads_it():
    ours, theirs = read_model(str(model_gguf())), gguf.GGUFReader(model_gguf()).tensors
    assert [(t.parameters, t.size) for t in ours.tensors] == [
        (t.n_elements, t.n_bytes) for t in theirs
    ]
    assert (ours.architecture, ours.quantization.name, ours.tied) == ("llama", "Q8_0", True)
    assert (len(ours.layers), ours.heads, ours.kv_heads, ours.context_limit) == (30, 9, 3, 8192)


def test_the_tables_of_types_agree_with_the_gguf_package():
    newer = {"Q2_0": (64, 18), "F8_E4M3": (1, 1)}  # Than the package: from llama.cpp 1.0.0.
    for number, kind in TYPES_BY_ID.items():
        if kind.name in newer:
            assert (number, kind[1:]) == (42 + list(newer).index(kind.name), newer[kind.name])
            continue
        theirs = gguf.GGMLQuantizationType(number)
        assert (theirs.name, *gguf.GGML_QUANT_SIZES[theirs]) == kind
    for number, name in FILE_TYPES.items():
        assert name in newer or gguf.LlamaFileType(number).name in (f"MOSTLY_{name}", f"ALL_{name}")


@pytest.mark.parametrize("given", ["m-00001-of-00003.gguf", "m-00003-of-00003.gguf", ""])
def test_any_shard_or_their_folder_gives_the_whole_model(tmp_path, given):
    whole = read_model(str(sparse_model(tmp_path / "whole.gguf", "llama")))
    (tmp_path / "shards").mkdir()
    paths = write_shards(tmp_path / "shards", *blueprint("llama", Size()), 3)
    model = read_model(str(tmp_path / "shards" / given))
    assert (model.sizes, model.layers) == (whole.sizes, whole.layers)
    assert [file.name for file in model.files] == list(map(str, paths))


def test_a_tensor_of_a_forks_own_type_is_sized_by_its_gap(tmp_path):
    path = sparse_model(tmp_path / "m.gguf", "llama")
    expected = read_model(str(path)).sizes
    with path.open("r+b") as file:
        name = b"blk.0.ffn_up.weight"
        file.seek(file.read(2**16).index(name) + len(name) + 4 + 2 * 8)
        file.write((144).to_bytes(4, "little"))
    assert read_model(str(path)).sizes == expected


def test_a_draft_layer_is_neither_loaded_nor_cached(tmp_path):
    keys, tensors = blueprint("llama", Size(layers=9))
    path = write_gguf(tmp_path / "m.gguf", "glm4moe", keys | {"nextn_predict_layers": 1}, tensors)
    plain = read_model(str(sparse_model(tmp_path / "plain.gguf", "llama", Size(layers=8))))
    model = read_model(str(path))
    assert (model.loaded_size, model.layers) == (plain.loaded_size, plain.layers)


def test_a_large_vocabulary_is_passed_over_in_little_memory(tmp_path):
    tokens = [f"token{n}" for n in range(60_000)]
    path = sparse_model(tmp_path / "m.gguf", "llama", Size(wide=2**20), tokens=tokens)
    tracemalloc.start()
    model = read_model(str(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.file_size > 25e9
    assert peak < 8 * 2**20


@pytest.mark.parametrize("shards", [1, 3])
def test_a_checkpoint_has_the_bytes_that_its_config_counts(tmp_path, shards):
    write_checkpoint(tmp_path, shards)
    read = read_model(str(tmp_path / "config.json"))
    counted = read_model(str((tmp_path / "config.json").rename(tmp_path / "alone.json")))
    assert read.sizes == counted.sizes
    assert (read.loaded_size, read.weights_exact, counted.weights_exact) == (
        TINY_BYTES,
        True,
        False,
    )


def test_weights_stored_twice_are_counted_once(tmp_path):
    write_checkpoint(tmp_path, 3)
    write_safetensors(tmp_path / "consolidated.safetensors", llama_checkpoint())
    assert read_model(str(tmp_path)).loaded_size == TINY_BYTES


def test_safetensors_without_a_config_give_the_width_of_the_cache_and_say_so(tmp_path):
    model = read_model(str(write_safetensors(tmp_path / "m.safetensors", llama_checkpoint())))
    assert [layer.kv_heads * layer.key_length for layer in model.layers] == [128] * 4
    assert (model.loaded_size, model.known) == (TINY_BYTES, False)
    assert "No config.json" in model.notes[0]


def test_an_apr_file_reads_by_its_own_names_for_the_dimensions(tmp_path):
    metadata = {
        "architecture": "llama", "hidden_dim": 256, "n_layers": 4, "num_heads": 4,
        "num_kv_heads": 2, "n_vocab": 1024, "max_seq_len": 2048, "head_dim": 0, "name": None,
    }  # fmt: skip
    model = read_model(str(write_apr(tmp_path / "m.apr", metadata, llama_checkpoint())))
    assert (model.format, model.loaded_size, model.context_limit) == ("apr", TINY_BYTES, 2048)
    assert (model.kv_heads, model.layers[0].key_length) == (2, 64)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_by_a_windows_editor_reads_the_same(tmp_path, encoding):
    text = json.dumps(TINY_CONFIG, indent="\t").replace("\n", " \r\n")
    (tmp_path / "config.json").write_bytes(text.encode(encoding))
    assert read_model(str(tmp_path / "config.json")).loaded_size == TINY_BYTES


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("meta-llama--Meta-Llama-3.1-70B", 141_107_412_992),
        ("meta-llama--Meta-Llama-3.1-8B", 16_060_522_496),
        ("Qwen--Qwen2.5-72B", 145_412_407_296),
    ],
)
def test_a_dense_config_is_counted_to_the_byte(name, size):
    assert config_model(name).loaded_size == size


def test_deepseek_is_counted_with_its_experts_scales_and_draft_layer():
    model = config_model("deepseek-ai--DeepSeek-R1")
    assert sum(model.sizes.values()) == pytest.approx(688_574_839_360, rel=0.001)
    assert model.parameters == pytest.approx(671e9, rel=0.001)


def test_nvidias_quantized_checkpoint_is_known_by_its_second_config():
    model = read_model(str(recording("configs/nvidia--Llama-3.1-70B-Instruct-FP8.json")))
    assert (model.quantization.name, model.quantization.kv_type) == ("FP8", "fp8")


@pytest.mark.parametrize(
    ("name", "full", "sliding", "recurrent"),
    [
        ("Qwen--Qwen2.5-72B", 80, 0, 0),
        ("google--gemma-3-27b", 10, 52, 0),
        ("openai--gpt-oss-120b", 18, 18, 0),
        ("Qwen--Qwen3.5-27B", 16, 0, 48),
    ],
)
def test_a_config_gives_each_layer_its_kind(name, full, sliding, recurrent):
    layers = config_model(name).layers
    assert sum(bool(layer.kv_heads and not layer.window) for layer in layers) == full
    assert sum(bool(layer.window) for layer in layers) == sliding
    assert sum(bool(layer.ssm_state) for layer in layers) == recurrent


@pytest.mark.parametrize("name", ["M-Q4_K_M-imatrix.gguf", "imatrix/M.IQ4_XS.gguf", "M-Q8_0.gguf"])
def test_a_model_made_with_an_importance_matrix_is_chosen_and_the_matrix_is_not(name):
    others = ("imatrix.gguf", "M-BF16.imatrix.gguf", "Q4_K_M/imatrix.gguf", "mmproj-Q8_0.gguf")
    if name == "M-Q8_0.gguf":
        others += ("M-Q8_0.imatrix.gguf", "imatrix-M-Q8_0.gguf")
    folder = SimpleNamespace(root="repo", sizes=dict.fromkeys((name, *others), 1))
    assert choose_gguf(folder, None) == name
