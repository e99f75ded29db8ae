"""Embedders and rerankers: real ones on real llama-server, and the smoke test's verdicts."""

import json
import subprocess

import pytest

from fleet.engines import engine_named
from fleet.jobs.serve import smoke
from fleet.models.reader import read_model
from fleet.records.shape import Settings
from tests.serve.support import flag
from tests.support.cli import inv_json
from tests.support.encoders import EMBEDDER, RERANKER, encoder_gguf
from tests.support.engines import reply
from tests.support.weights import write_checkpoint


@pytest.fixture(scope="module")
def models():
    """Fetched before the bench puts its stand-in in the hub's place."""
    return {"embed": encoder_gguf(EMBEDDER), "rerank": encoder_gguf(RERANKER)}


@pytest.mark.parametrize("task", ["embed", pytest.param("rerank", marks=pytest.mark.optin)])
def test_it_is_served_for_its_task_and_the_other_jobs_work_on_it(models, bench, task):
    words = ("--engine-args", "--threads 1")
    if task == "embed":
        assert "pass: sound vectors" in bench.command(models[task], *words).stdout
    result = bench.serve(models[task], engine_args=words[1:])
    assert (result.task, result.smoke.status, result.context_length) == (task, "pass", 512)
    assert (flag(result.argv, "--ubatch-size"), result.warnings) == ("512", ())
    tried = subprocess.run(result.curl, shell=True, capture_output=True, check=True, timeout=60)
    answer = json.loads(tried.stdout)
    if task == "embed":
        assert len(answer["data"][0]["embedding"]) == 384
    else:
        assert answer["results"][0]["index"] == 0
    assert bench.entry().task == task

    (host,) = inv_json("audit", "--host", "box", "--timeout", "2m", code=None)["hosts"]
    assert [service["answer"] for service in host["services"]] == ["ok"]
    if task == "rerank":
        census = ("census", "--host", "box", "--yes", "--probes", "none")
        (arm,) = inv_json(*census, "--arm", "short --ctx-size=256")["arms"]
        assert (arm["verdict"], arm["served"]["context_per_slot"]) == ("fits", 256)


def vectors(*rows):
    return {"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)]}


def scores(*values):
    return {"results": [{"index": n, "relevance_score": one} for n, one in enumerate(values)]}


@pytest.mark.parametrize(
    ("task", "body", "seconds", "problem"),
    [
        ("embed", vectors([1, 0], [1, 0.1], [0, 1], [-1, 0]), 1, None),
        ("embed", vectors([1, 0], [0, 1], [1, 0.1], [-1, 0]), 1, "is not first"),
        ("embed", vectors([1, 0], [1, None], [0, 1], [-1, 0]), 1, "finite numbers"),
        ("embed", vectors(*[[1, 0]] * 4), 1, "the same vector"),
        ("embed", {"choices": []}, 1, "unexpected reply"),
        ("rerank", scores(8, -3, -9), 1, None),
        ("rerank", scores(0, 0, 0), 1, "is not first"),
        ("rerank", scores(8, -3, -9), 31, "--max-latency"),
    ],
)
def test_the_smoke_test_wants_the_right_document(task, body, seconds, problem):
    api = engine_named("llamacpp").api.about(Settings(task=task))
    replies = {request.name: reply(body, seconds=seconds) for request in smoke.requests(api)}
    tested = smoke.judge(api, replies, 30)
    assert tested.status == ("fail" if problem else "pass")
    assert (problem or "") in (tested.problem or "")


def test_a_checkpoints_task_is_read_from_its_class_and_its_pooling(tmp_path):
    write_checkpoint(tmp_path)
    assert read_model(str(tmp_path)).task == "generate"
    (tmp_path / "modules.json").write_text('[{"type": "sentence_transformers.models.Pooling"}]')
    assert read_model(str(tmp_path)).task == "embed"
    config = json.loads((tmp_path / "config.json").read_text())
    config["architectures"] = ["LlamaForSequenceClassification"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert read_model(str(tmp_path)).task == "rerank"
