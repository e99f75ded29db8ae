"""Models on the hub: one for real, the rest on a stand-in."""

import math
from dataclasses import replace

import pytest
from huggingface_hub import constants

from fleet.errors import BadInput, Refused, Unreachable
from fleet.jobs.plan.job import make_plan
from fleet.lab.assets import MODEL_REPOSITORY
from fleet.models.hub import HubBusy
from fleet.models.reader import read_model
from tests.standins.hub import standin_hub
from tests.support.architectures import Size, blueprint, sparse_model
from tests.support.cli import inv, inv_json
from tests.support.ports import free_port
from tests.support.weights import write_checkpoint, write_projector, write_shards

SMALL = Size(layers=2, heads=4, wide=768, vocabulary=1024)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    plain, quants = tmp_path / "org/plain", tmp_path / "org/quants"
    plain.mkdir(parents=True)
    (quants / "Q8_0").mkdir(parents=True)
    write_checkpoint(plain, 3)
    sparse_model(quants / "m-Q4_K_M.gguf", "llama", replace(SMALL, kind="Q4_K"))
    sparse_model(quants / "m-UD-Q4_K_XL.gguf", "llama", replace(SMALL, kind="Q5_K"))
    write_shards(quants / "Q8_0", *blueprint("llama", SMALL), 2, stem="m-Q8_0")
    write_projector(quants / "mmproj-F16.gguf", mib=1)
    with standin_hub() as server:
        server.page = 2
        for folder in (plain, quants):
            paths = (path for path in folder.rglob("*") if path.is_file())
            files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
            server.publish(f"org/{folder.name}", files)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_mine")
        yield server


def test_the_real_smollm2_is_planned_from_its_config_and_listing():
    made = inv_json("plan", "--model", MODEL_REPOSITORY, "--seq-len", "8k")
    assert made["memory_budget"]["kv_cache_mib"] == 180
    assert made["memory_budget"]["weights_mib"] == pytest.approx(256.6, abs=0.1)
    assert made["model"]["source"] == f"hf://{MODEL_REPOSITORY}"


@pytest.mark.parametrize(
    "name", ["org/plain", "hf://org/plain", "https://huggingface.co/org/plain"]
)
def test_a_checkpoint_is_sized_from_the_listing_and_no_shard_is_opened(hub, tmp_path, name):
    shards = sum(path.stat().st_size for path in tmp_path.glob("org/plain/*.safetensors"))
    assert read_model(name).loaded_size == pytest.approx(shards, abs=50)
    assert {file for file, _ in hub.sent} == {"config.json", "model.safetensors.index.json"}


@pytest.mark.parametrize(
    ("name", "quant", "file"),
    [
        ("org/quants", "q4_k_m", "m-Q4_K_M.gguf"),
        ("org/quants:Q4_K_M", None, "m-Q4_K_M.gguf"),
        ("hf://org/quants/m-Q4_K_M.gguf", None, "m-Q4_K_M.gguf"),
        ("org/quants", "Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("org/quants", "Q8_0", "Q8_0/m-Q8_0-00001-of-00002.gguf"),
    ],
)
def test_a_gguf_is_picked_and_only_its_header_is_read(hub, tmp_path, name, quant, file):
    remote = make_plan(model=name, quant=quant, hardware="T4")
    local = make_plan(model=tmp_path / "org/quants" / file, hardware="T4")
    assert remote.memory_budget == local.memory_budget
    assert remote.memory_budget.basis.weights == "exact"
    assert sum(size for _, size in hub.sent) < 2**20


def test_a_projector_is_found_beside_the_model(hub):
    model = read_model("org/quants:Q4_K_M", projector="mmproj-F16.gguf")
    assert model.projector_size == 2**20


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/absent", "was not found"),
        ("org/quants", "holds several GGUF models(?s:.*)m-Q4_K_M.gguf"),
        ("org/quants:Q4_K", "has no GGUF for --quant Q4_K"),
        ("hf://org/quants/other.gguf", "has no file other.gguf"),
        ("hf://org/plain/../gated", "is not a repository"),
    ],
)
def test_each_refusal_has_its_own_message(hub, name, message):
    with pytest.raises(BadInput, match=message):
        read_model(name)


def test_a_gated_model_is_called_gated_until_the_users_token_opens_it(hub):
    hub.token, hub.refusal_code = "hf_another", "GatedRepo"
    with pytest.raises(BadInput, match="is gated"):
        read_model("org/plain")
    hub.token = "hf_mine"
    assert read_model("org/plain").repository == "org/plain"


def test_a_missing_revision_is_named(hub):
    hub.refusal_code = "RevisionNotFound"
    with pytest.raises(BadInput, match="has no revision v9"):
        read_model("org/absent@v9")


def test_a_hub_that_does_not_answer_is_called_offline(monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unreachable, match="offline"):
        read_model("org/plain")


def test_offline_mode_is_named_and_exits_3(hub):
    env = {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": hub.url}
    assert "HF_HUB_OFFLINE" in inv("plan", "--model", "org/plain", env=env, code=3).stderr


@pytest.mark.parametrize("headers", [{"Retry-After": "55"}, {"RateLimit": '"api";r=0;t=55'}])
def test_a_limit_on_requests_is_sat_out_for_as_long_as_the_hub_asks(hub, monkeypatch, headers):
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        hub.limited_until = 0

    monkeypatch.setattr("time.sleep", sleep)
    hub.limited, hub.limited_until = headers, math.inf
    with pytest.warns(HubBusy, match="Waiting 56s"):
        assert read_model("org/plain").repository == "org/plain"
    assert (waits, hub.turned_away) == ([56], 1)


def test_a_limit_that_lasts_too_long_is_refused_at_once_with_its_end(hub):
    hub.limited, hub.limited_until = {"Retry-After": "7200"}, math.inf
    with pytest.raises(Refused, match="limiting requests") as refused:
        read_model("org/plain")
    assert ("in 2h" in refused.value.fix, hub.turned_away) == (True, 1)
