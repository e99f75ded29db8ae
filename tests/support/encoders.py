"""A real embedding model and a real reranker, both BERTs, as GGUF files."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np

from fleet.lab.assets import cached

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def encoder_gguf(repository):
    name = repository.partition("/")[2]

    def make(folder):
        from huggingface_hub import hf_hub_download

        with TemporaryDirectory(dir=folder) as source:
            for file in ("config.json", "tokenizer.json", "model.safetensors"):
                hf_hub_download(repository, file, local_dir=source)
            _convert(Path(source), folder / f"{name}.gguf", ranks=repository == RERANKER)

    return cached(f"{name}-gguf", make) / f"{name}.gguf"


def _convert(source, target, *, ranks):
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if ranks else gguf.PoolingType.MEAN)
    _add_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes())["model"]["vocab"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in _tensors(source / "model.safetensors"):
        stem, _, suffix = name.removeprefix("bert.").rpartition(".")
        if stem in _HEAD and not ranks:
            continue
        own = _HEAD.get(stem) or names.get_name(stem)
        is_matrix = weights.ndim == 2 and own.startswith("blk.")
        writer.add_tensor(f"{own}.{suffix}", weights.astype(np.float16) if is_matrix else weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, vocabulary):
    """llama.cpp marks the start of a word, where WordPiece marks its continuation."""
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token for token in tokens if token.startswith("[") and token.endswith("]")}
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    writer.add_token_list(
        [t if t in special else t[2:] if t.startswith("##") else f"\u2581{t}" for t in tokens]
    )
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_bos_token_id(vocabulary["[CLS]"])
    writer.add_eos_token_id(vocabulary["[SEP]"])
    writer.add_sep_token_id(vocabulary["[SEP]"])
    writer.add_pad_token_id(vocabulary["[PAD]"])
    writer.add_unk_token_id(vocabulary["[UNK]"])


def _tensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(data[8:start]).items():
        if tensor.get("dtype") == "F32":
            begin, end = (start + offset for offset in tensor["data_offsets"])
            yield name, np.frombuffer(data[begin:end], "<f4").reshape(tensor["shape"])
