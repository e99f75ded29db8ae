"""A census with a load, on real servers of other kinds than the lab's."""

import json

import pytest

from fleet.lab.assets import conda_packages, model_gguf
from tests.servers.support import KEY, llama_server
from tests.support.encoders import EMBEDDER, encoder_gguf

pytestmark = pytest.mark.optin


def levels(census):
    results = [server["probes"]["load"] for server in (census["baseline"], *census["arms"])]
    assert [result["status"] for result in results] == ["pass", "pass"], results
    return [level for result in results for level in result["levels"]]


def test_an_embedding_server_with_a_prefix_and_a_key(served):
    model = encoder_gguf(EMBEDDER)
    served.start(
        f"{llama_server()} -m {model} --embedding -c 512 -t 1 --port {served.port}",
        *("LLAMA_ARG_API_PREFIX=/llama", f"LLAMA_API_KEY={KEY}"),
        health="http://127.0.0.1:{}/llama/health",
    )
    load = ("--load", "concurrency=2 input=40 requests=6", "--slo", "latency.p50<60s")
    for level in levels(served.census("--probes", "none", "--arm", "two --parallel=2", *load)):
        assert (level["requests"], level["meets_slo"], level["output_tps"]) == (6, True, None)
        assert level["input_tokens"] == pytest.approx(40, abs=1)


def test_ollama(served, tmp_path):
    ollama = conda_packages("ollama-0.24.0", ["ollama ==0.24.0 cpu*"]) / "bin" / "ollama"
    variables = (f"OLLAMA_HOST=127.0.0.1:{served.port}", f"HOME={served.folder}")
    served.start(
        f"{ollama} serve",
        *(*variables, "OLLAMA_NO_CLOUD=1", "OLLAMA_CONTEXT_LENGTH=512"),
        health="http://127.0.0.1:{}/api/version",
    )
    (served.folder / "small").write_text(f"FROM {model_gguf()}\nPARAMETER num_thread 1\n")
    served.lab.run(f"{' '.join(variables)} {ollama} create small -f {served.folder}/small")
    served.ask("/api/generate", {"model": "small", "keep_alive": "1h"})
    words = ("--probes", "none", "--arm", "two OLLAMA_NUM_PARALLEL=2", "--load")
    for level in levels(served.census(*words, "concurrency=2 input=24 output=4 requests=2")):
        assert (level["input_tokens"], level["output_tokens"]) == (24, 4)
        assert 0 < level["ttft_ms"]["p50"] < level["latency_ms"]["p50"] and level["itl_ms"]["p50"]

    chat = tmp_path / "chat.jsonl"
    chat.write_text(json.dumps({"messages": [{"role": "user", "content": "Count to ten: 1, 2,"}]}))
    for level in levels(served.census(*words, f"concurrency=1 file={chat} output=4")):
        assert level["output_tokens"] > 0 and level["ttft_ms"]["p50"] > 0
