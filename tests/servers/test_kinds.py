"""What the kinds of server are asked and how they are read, with no host. Replies are synthetic."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from fleet.checks.answer import Response, response_of
from fleet.engines import encoding, engine_named
from fleet.engines.api import ListedModel
from fleet.engines.replies import json_pattern
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.host.exchange import Reply
from fleet.inventory.schema import Service
from fleet.jobs.audit.progress_rules import with_patience
from fleet.measure import probes
from fleet.records.audit_history import Usual
from fleet.records.shape import Settings, Shape
from fleet.service.definition import Definition
from fleet.service.state import Effort, ServiceState
from tests.engines.test_apis import bash_finds

LLAMA, OLLAMA = engine_named("llamacpp"), engine_named("ollama")


def reply(body):
    return Reply(200, json.dumps(body), 0.5)


def command(line, **env):
    return Command(tuple(line.split()), env)


@pytest.mark.parametrize(
    ("words", "env", "expected"),
    [
        ("-m a --embeddings --pooling mean", {}, {"task": "embed"}),
        ("-m a --embedding --pooling rank", {}, {"task": "rerank"}),
        ("-m a", {"LLAMA_ARG_RERANKING": "1"}, {"task": "rerank"}),
        ("-m a", {"LLAMA_ARG_EMBEDDINGS": "0"}, {"task": "generate"}),
        ("-m a --api-prefix /x", {"LLAMA_ARG_API_PREFIX": "/y"}, {"api_prefix": "/x"}),
        ("-m a --ssl-key-file k", {}, {"tls": False}),
        ("--ssl-key-file k", {"LLAMA_ARG_SSL_CERT_FILE": "c"}, {"tls": True, "files": ("k", "c")}),
        ("--models-preset p", {}, {"many_models": True, "presets": "p"}),
        ("--models-dir d -m a", {}, {"many_models": False}),
    ],
)
def test_a_command_shows_its_kind(words, env, expected):
    settings = LLAMA.commandline.read(command(f"llama-server {words}", **env))
    assert {key: getattr(settings, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        (encoding.FINITE_VECTOR, '"embedding":[0.0,-1.5e-3]', '"embedding":[0.1,null]'),
        (encoding.FINITE_VECTOR, '"embeddings":[[0.25]]', '"embedding":[0.0,-0.0]'),
        (
            encoding.SANE_ORDER,
            '"results":[{"index":0,"relevance_score":-2}]',
            '"results":[{"index":1,"relevance_score":2},{"index":0,"relevance_score":1}]',
        ),
        (json_pattern("o/a+b (1).c[2]"), '"o/a+b (1).c[2]"', '"o/a+b (1)xc[2]"'),
    ],
)
def test_the_host_and_the_controller_hold_a_proof_to_one_pattern(pattern, yes, no):
    assert bash_finds(pattern, yes) and re.search(pattern, yes)
    assert not bash_finds(pattern, no) and not re.search(pattern, no)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([[1, 0], [0, 1]], None),
        ([[1, 0], [1, None]], "a vector holds something other than finite numbers"),
        ([[1, 0], [0, 0]], "a vector is all zeros"),
        ([[1, 2], [1, 2]], "different texts got the same vector"),
        ([[1, 2]], "1 vectors came for 2 texts"),
    ],
)
def test_unsound_vectors_are_named(rows, fault):
    assert encoding.vector_fault(encoding.read_vectors({"embeddings": rows}), 2) == fault


@pytest.mark.parametrize(
    ("vector", "path", "status", "code", "cosine"),
    [
        ([3, 0], "a", "pass", None, 1),
        ([24, 7], "a", "fail", "drifted", 0.96),
        ([24, 7], "b", "inconclusive", "other_model", 0.96),
        ([3, 4], "b", "fail", "drifted", 0.6),
        ([1, 0, 0], "b", "fail", "dimensions", None),
    ],
)
def test_an_encoders_drift_is_a_cosine(vector, path, status, code, cosine):
    setup = probes.ProbeSetup(("chat", "drift"), Settings(task="embed"))
    texts = len(json.loads(probes.steps(LLAMA, setup)[-1].body)["input"])

    def replies(row, model):
        data = [{"index": n, "embedding": row} for n in range(texts)]
        return {"drift-0": reply({"data": data}), "props": reply({"model_path": model})}

    (drift,) = probes.judge(LLAMA, setup, replies(vector, path), replies([1, 0], "a")).values()
    assert (drift.status, drift.code, drift.cosine) == (status, code, cosine)


@pytest.mark.parametrize(
    ("before", "flag", "value", "after"),
    [
        ("[m]\nc = 1 ; why\n[n]\nc = 1\n", "--ctx-size", "2", "[m]\nc = 2 ; why\n[n]\nc = 1\n"),
        ("[m]\r\nLLAMA_ARG_N_PARALLEL=1\r\n", "-np", "2", "[m]\r\nLLAMA_ARG_N_PARALLEL=2\r\n"),
        ("[m]\nt = 1\n\n; of n\n[n]\n", "-c", "2", "[m]\nt = 1\nctx-size = 2\n\n; of n\n[n]\n"),
        ("[*]\nc = 1", "-c", "2", "[*]\nc = 1\n\n[m]\nctx-size = 2\n"),
        ("[m]\nc = 1\n[ m ]\nc = 1\n", "-c", "2", "[m]\nc = 1\n[ m ]\nc = 2\n"),
        ("[m]\nhf = o/r\n", "-m", "/a b.gguf", "[m]\nmodel = /a b.gguf\n"),
        ("[m]\nkvu = true\n", "--no-kv-unified", "", "[m]\nno-kv-unified = true\n"),
        ("[m]\n; c = 1\n", "-c", "2", "[m]\nctx-size = 2\n; c = 1\n"),
    ],
)
def test_one_setting_of_one_section_changes(before, flag, value, after):
    line = LLAMA.commandline
    assert line.presets.edited(before, "m", [line.set_flag(flag, value)]) == after


@pytest.mark.parametrize("value", ["a;b", "a#b", "a\n[other]"])
def test_a_value_that_a_presets_file_would_misread_is_refused(value):
    line = LLAMA.commandline
    with pytest.raises(BadInput, match="cannot hold"):
        line.presets.edited("[m]\n", "m", [line.set_flag("--grammar", value)])


@pytest.mark.parametrize(
    ("flag", "taken"), [("-np", True), ("--ctx-size", False), ("--port", False)]
)
def test_a_flag_is_changed_where_it_takes_effect(flag, taken):
    line, router = LLAMA.commandline, command("llama-server --models-preset p -c 512")
    assert line.presets.takes(line.set_flag(flag, "2"), router) is taken


def test_a_router_is_never_asked_in_a_way_that_loads():
    for task in ("generate", "embed", "rerank"):
        api = LLAMA.api.about(Settings(many_models=True, task=task), ListedModel("a b"))
        asked = (*api.describe(), api.liveness().token)
        assert all(r.path == "/v1/models" or r.path.endswith("autoload=false") for r in asked)


def test_a_url_may_not_replace_productions_file():
    production = command("llama-server -mu https://a.test/v1/m.gguf")
    overwrites = LLAMA.commandline.downloads.overwrites
    assert overwrites(command("llama-server -mu https://a.test/v2/m.gguf"), production)
    assert not overwrites(command("llama-server -mu https://a.test/v2/n.gguf"), production)
    assert not overwrites(production, production)


@pytest.mark.parametrize(
    ("host", "bind", "port"),
    [
        ("", "127.0.0.1", 11434),
        ("0.0.0.0", "0.0.0.0", 11434),
        (":81", "0.0.0.0", 81),
        ("http://[::1]:81/", "[::1]", 81),
        ("https://llm.test", "llm.test", 443),
    ],
)
def test_ollamas_address(host, bind, port):
    settings = OLLAMA.commandline.read(command("ollama serve", OLLAMA_HOST=host))
    assert (settings.bind, settings.port) == (bind, port)


def test_what_ollama_would_ignore_is_a_problem():
    given = command("ollama serve", OLLAMA_CONTEXT_LENGTH="8k", OLLAMA_KV_CACHE_TYPE="q5_0")
    assert len(OLLAMA.commandline.read(given).problems) == 2


@pytest.mark.parametrize(
    ("loaded", "default", "context", "fragile"),
    [(2048, 4096, 2048, False), (8192, 16384, None, False), (8192, 4096, 8192, True)],
)
def test_ollama_is_asked_with_the_context_that_reloads_nothing(loaded, default, context, fragile):
    shown = {"model_info": {"general.architecture": "x", "x.context_length": 8192}}
    settings = Settings(shape=Shape(context_per_slot=default))
    model = OLLAMA.api.detailed(ListedModel("m", context=loaded), {"show": reply(shown)}, settings)
    assert (model.context, model.fragile) == (context, fragile)


def test_ollamas_cloud_models_are_left_out():
    stored = [{"name": "here"}, {"name": "far", "remote_host": "https://far.test"}]
    replies = {"models": reply({"models": stored}), "running": reply({"models": []})}
    assert [model.name for model in OLLAMA.api.models(replies, 0)] == ["here"]


@pytest.mark.parametrize(
    ("minutes", "boot", "answer"), [(29, "1.5", "busy"), (30, "1.5", "wedged"), (30, "2.9", "busy")]
)
def test_silence_at_work_is_a_prefill_only_for_so_long(minutes, boot, answer):
    then, silent = datetime(2026, 1, 1, tzinfo=UTC), Response("busy", busy_unproven=True)
    _, usual = with_patience(silent, Usual(boot="1.5"), "1.5", then)
    response, _ = with_patience(silent, usual, boot, then + timedelta(minutes=minutes))
    assert response.answer == answer


@pytest.mark.parametrize(
    ("cpus", "clients", "answer"), [(1, 1, "busy"), (0, 1, "wedged"), (1, 0, "wedged")]
)
def test_no_answer_to_health_is_busy_only_with_work_and_a_client(cpus, clients, answer):
    state = ServiceState(
        Service(port=1, unit="a"),
        "active",
        Definition((), {}, "/"),
        replies={"health": Reply(None, "", timed_out=True)},
        patience={"health": 5},
        effort={"health": Effort(cpus, clients)},
    )
    assert response_of(state).answer == answer
