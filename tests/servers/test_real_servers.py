"""Each kind of real server is adopted, audits clean, takes a census and is promoted."""

import subprocess

import pytest

from fleet.engines.llamacpp.downloads import LlamaDownloads
from fleet.host.command import Command
from fleet.lab.assets import conda_packages, llama_build, model_gguf
from tests.servers.support import KEY, llama_server
from tests.standins.gguf_hub import gguf_hub
from tests.support.encoders import EMBEDDER, RERANKER, encoder_gguf
from tests.support.programs import require
from tests.support.sshd import wait_until

PRESETS = """\
; Ours.
[*]
threads = 1

[small]
model = {chat}
c = 512  ; for now
load-on-startup = true

[vectors]
model = {embedder}
embeddings = true

[spare]
model = {embedder}
embeddings = true
"""


@pytest.mark.optin
def test_an_embedding_server_behind_a_prefix_and_tls(served):
    require("openssl")
    key, certificate = served.folder / "key.pem", served.folder / "cert.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=llm.test"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    served.start(
        f"{llama_server()} -m {encoder_gguf(EMBEDDER)} --embedding -c 512 -t 1 --port {served.port}"
        f" --ssl-key-file {key} --ssl-cert-file {certificate}",
        "LLAMA_ARG_API_PREFIX=/llama",
        f"LLAMA_API_KEY={KEY}",
        health="https://127.0.0.1:{}/llama/health",
    )
    audit = served.audit()
    assert (audit["task"], audit["answer"]) == ("embed", "ok")

    census = served.census("--arm", "half --ctx-size=256", "--arm", "cls --pooling=cls")

    assert census["restore"]["proof"].endswith("gave a vector")
    half, cls = (arm["probes"] for arm in census["arms"])
    assert list(half) == ["rate", "drift"]
    assert half["rate"]["prefill_tps"]["median"] > 0
    assert half["drift"]["status"] == "pass" and half["drift"]["cosine"] > 0.999
    assert cls["drift"]["code"] == "drifted" and cls["drift"]["cosine"] < 0.9
    served.promote(census, "half")
    assert served.audit()["context_per_slot"] == 256


@pytest.mark.optin
def test_a_reranker_and_a_promotion_that_moves_its_prefix(served):
    model = encoder_gguf(RERANKER)
    served.start(f"{llama_server()} -m {model} --reranking -c 512 -t 1 --port {served.port}")
    audit = served.audit()
    assert (audit["task"], audit["answer"]) == ("rerank", "ok")

    census = served.census("--arm", "moved --api-prefix=/r")

    assert census["restore"]["proof"].endswith("gave a ranking")
    drift = census["arms"][0]["probes"]["drift"]
    assert (drift["status"], drift["top1_agreement"]) == ("pass", 1)
    served.promote(census, "moved")
    assert served.ask("/r/health")
    served.rollback()
    assert served.ask("/health")


@pytest.mark.optin
def test_a_chat_server_that_is_also_given_embeddings_still_generates(served):
    served.start(
        f"{llama_server()} -m {model_gguf()} --embeddings -c 512 -t 1 --port {served.port}"
    )
    audit = served.audit()
    assert (audit["task"], audit["answer"]) == ("generate", "ok")


def loaded(router):
    return {m["id"] for m in router.ask("/models")["data"] if m["status"]["value"] == "loaded"}


@pytest.mark.optin
def test_a_router_keeps_its_models_and_only_one_section_changes(served):
    presets = served.folder / "presets.ini"
    presets.write_text(PRESETS.format(chat=model_gguf(), embedder=encoder_gguf(EMBEDDER)))
    before = presets.read_text()
    served.start(f"{llama_server()} --models-preset {presets} --models-max 2 --port {served.port}")
    served.ask("/models/load", {"model": "vectors"})
    wait_until(lambda: loaded(served) == {"small", "vectors"}, "both models", 120)
    pids = served.pids()

    answers = {m["name"]: (m["task"], m["answer"]) for m in served.audit()["models"]}

    assert answers == {
        "small": ("generate", "ok"),
        "vectors": ("embed", "ok"),
        "spare": ("embed", None),
    }
    assert served.pids() == pids
    arm = ("--arm", "a --ctx-size=1024 -ctk=q8_0", "--probes", "chat")
    assert "Give --model, one of small, spare, vectors" in served.refusal(*arm, code=2)

    census = served.census(*arm, "--model", "small")

    (a,) = census["arms"]
    assert (a["verdict"], a["served"]["context_per_slot"]) == ("fits", 1024)
    assert a["probes"]["chat"]["status"] == "pass"
    assert a["ledger"]["kv_mib"] == pytest.approx(a["predicted"]["kv_mib"], abs=0.1)
    assert census["baseline"]["served"]["context_per_slot"] == 512
    assert (loaded(served), presets.read_text()) == ({"small", "vectors"}, before)
    served.promote(census, "a")
    after = before.replace("c = 512", "c = 1024").replace(
        "up = true", "up = true\ncache-type-k = q8_0"
    )
    assert (loaded(served), presets.read_text()) == ({"small", "vectors"}, after)


@pytest.mark.optin
def test_a_router_over_a_folder_with_nothing_loaded(served):
    (served.folder / "small.gguf").symlink_to(model_gguf())
    served.start(
        f"{llama_server()} --models-dir {served.folder} --models-max 1 --no-models-autoload"
        f" -c 512 --threads 1 --port {served.port}"
    )
    assert served.audit()["answer"] == "ready"

    census = served.census(
        "--arm", "a --ctx-size=1024", "--arm", "b -c=8388608", "--probes", "none"
    )

    assert [arm["verdict"] for arm in census["arms"]] == ["fits", "no_fit"]
    assert census["arms"][1]["ended_s"] < 120, "it waited for a model that had crashed"
    assert (census["baseline"], loaded(served)) == (None, set())
    served.promote(census, "a")
    served.rollback()


@pytest.mark.optin
def test_a_model_from_the_hub_is_fetched_before_the_window_or_nothing_stops(served):
    weights = encoder_gguf(EMBEDDER).read_bytes()
    with gguf_hub({f"org/{name}": {f"{name}-Q4_K_M.gguf": weights} for name in "ab"}) as hub:
        served.start(
            f"{llama_server()} -hf org/a --embedding -c 512 -t 1 --port {served.port}",
            f"LLAMA_CACHE={served.folder}/cache",
            f"MODEL_ENDPOINT={hub.url}/",
            f"HF_TOKEN={hub.token}",
        )
        pids = served.pids()
        said = served.refusal("--arm", "x -hf=org/none", code=3)
        assert "org/none could not be fetched" in said and "404" in said
        assert served.pids() == pids

        census = served.census("--arm", "b --hf-repo=org/b", "--probes", "drift")

        assert hub.downloads == ["org/a/a-Q4_K_M.gguf", "org/b/b-Q4_K_M.gguf"]
        (b,) = census["arms"]
        assert (b["verdict"], b["probes"]["drift"]["status"]) == ("fits", "pass")
        assert b["identity"]["model"]["path"].startswith(f"{served.folder}/cache/")
        served.promote(census, "b")
        assert served.audit()["model"] == "org/b"


@pytest.mark.optin
def test_a_model_at_a_url_is_fetched_before_the_window_and_never_over_productions(served):
    weights = encoder_gguf(EMBEDDER).read_bytes()
    files = {"a.gguf": weights, "b.gguf": weights}
    with gguf_hub({"org/one": files, "org/two": files}) as hub:
        one, two = (f"{hub.url}/org/{name}/resolve/main" for name in ("one", "two"))
        served.start(
            f"{llama_server()} -mu {one}/a.gguf --embedding -c 512 -t 1 --port {served.port}",
            f"LLAMA_CACHE={served.folder}/cache",
            f"HF_TOKEN={hub.token}",
        )
        pids = served.pids()
        said = served.refusal("--arm", f"x -mu={one}/none.gguf", code=3)
        assert f"{one}/none.gguf could not be fetched: failed to download" in said
        said = served.refusal("--arm", f"x -mu={two}/a.gguf", code=3)
        assert "its file would replace production's" in said
        assert served.pids() == pids

        census = served.census("--arm", f"b --model-url={one}/b.gguf", "--probes", "drift")

        assert hub.downloads == ["org/one/a.gguf", "org/one/b.gguf"]
        (b,) = census["arms"]
        assert (b["verdict"], b["probes"]["drift"]["status"]) == ("fits", "pass")
        assert b["identity"]["model"]["path"] == f"{served.folder}/cache/b.gguf"
        served.promote(census, "b")
        assert served.audit()["answer"] == "ok"


@pytest.mark.slow
def test_a_failed_fetch_gives_the_http_status_where_the_build_prints_it(tmp_path):
    downloads = LlamaDownloads()
    with gguf_hub({"org/one": {}}) as hub:
        url = f"{hub.url}/org/one/resolve/main/none.gguf"
        variables = {"LLAMA_CACHE": str(tmp_path), "HF_TOKEN": hub.token}
        fetch = downloads.fetching(
            Command((f"{llama_build(7700)}/bin/llama-server", "-mu", url), variables)
        )
        done = subprocess.run(fetch.argv, env=fetch.env, capture_output=True, text=True, timeout=60)
    assert downloads.complaint(done.stderr).endswith(": invalid http status code received: 404")


def test_ollama(served):
    ollama = conda_packages("ollama-0.24.0", ["ollama ==0.24.0 cpu*"]) / "bin" / "ollama"
    variables = (f"OLLAMA_HOST=127.0.0.1:{served.port}", f"HOME={served.folder}")
    entry = served.start(
        f"{ollama} serve",
        *(*variables, "OLLAMA_NO_CLOUD=1", "OLLAMA_CONTEXT_LENGTH=512"),
        health="http://127.0.0.1:{}/api/version",
    )["entry"]
    assert (entry["engine"], entry["port"]) == ("ollama", served.port)
    for name, file in (("small", model_gguf()), ("vectors", encoder_gguf(EMBEDDER))):
        (served.folder / name).write_text(f"FROM {file}\nPARAMETER num_thread 1\n")
        served.lab.run(f"{' '.join(variables)} {ollama} create {name} -f {served.folder}/{name}")
    served.ask("/api/embed", {"model": "vectors", "keep_alive": -1, "options": {"num_ctx": 256}})
    served.ask("/api/generate", {"model": "small", "keep_alive": "1h"})
    pids = served.pids()

    def running():
        return {m["name"]: m["context_length"] for m in served.ask("/api/ps")["models"]}

    def expiry():
        return min(m["expires_at"] for m in served.ask("/api/ps")["models"])

    before = expiry()
    answers = {m["name"]: (m["task"], m["answer"]) for m in served.audit()["models"]}

    assert answers == {"small:latest": ("generate", "ready"), "vectors:latest": ("embed", "ok")}
    assert (served.pids(), expiry()) == (pids, before)

    arm = "a CTX_SIZE=1024 PARALLEL=2 KV_CACHE_TYPE=q8_0"
    census = served.census("--model", "small", "--arm", arm, "--probes", "chat")

    (a,) = census["arms"]
    assert (a["verdict"], a["probes"]["chat"]["status"]) == ("fits", "pass")
    shape = {"slots": 2, "context_per_slot": 1024, "shared_pool": False, "kv_type": "q8_0"}
    assert (a["served"], a["ledger"]["kv_mib"]) == (shape, 23.91)
    assert a["predicted"]["kv_mib"] == pytest.approx(23.91, abs=0.1)
    assert running() == {"small:latest": 512, "vectors:latest": 256}
    pinned = [m["name"] for m in served.ask("/api/ps")["models"] if m["expires_at"] > "2200"]
    assert pinned == ["vectors:latest"]
    served.promote(census, "a")
    assert running()["small:latest"] == 1024
