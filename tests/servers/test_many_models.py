"""Choosing and changing one model of many, with no host. Replies and logs are synthetic."""

import json
from dataclasses import replace

import pytest

from fleet.checks.answer import response_of
from fleet.engines import engine_named
from fleet.engines.api import ListedModel
from fleet.errors import BadInput
from fleet.host.exchange import Reply
from fleet.inventory.schema import Service
from fleet.records.shape import Settings
from fleet.service.definition import Definition
from fleet.service.editing.text import CannotEdit
from fleet.service.endpoints import as_changed
from fleet.service.launch import parse_launch
from fleet.service.many_models import chosen_model, of_the_model, reach_findings
from fleet.service.overrides import beside, changed, changes_for
from fleet.service.state import NextLaunch, ServiceState

PRESETS = "; Ours.\n[a]\nmodel = /a.gguf\nc = 512\n"


def state_of(engine, words, replies, environment=(), files=(), **entry):
    definition = Definition(tuple(words.split()), dict(environment), "/", files=dict(files))
    launch = parse_launch(engine_named(engine), definition.command)
    replies = {
        name: Reply(200, json.dumps(body)) for name, body in {"health": {}, **replies}.items()
    }
    service = Service(engine=engine, port=81, unit="u", **entry)
    return ServiceState(
        service, "active", definition, replies=replies, next=NextLaunch(launch, True)
    )


def router(flags="--models-preset /p.ini -np 2", entry=(), **statuses):
    def listed(name, status):
        words = (
            f"llama-server --port 5 --alias {name} --ctx-size 512 --model /{name}.gguf --parallel 2"
        )
        return {"id": name, "status": {"value": status, "args": words.split()}}

    models = {"data": [listed(*pair) for pair in statuses.items()]}
    words = f"/bin/llama-server --port 81 {flags}"
    return state_of("llamacpp", words, {"models": models}, files={"/p.ini": PRESETS}, **dict(entry))


def about(state, name=None):
    return state.about(chosen_model(state, name))


def test_the_default_model():
    assert about(router(a="unloaded", b="sleeping")).model.name == "b"
    assert about(router(a="unloaded")).model.name == "a"
    assert about(router(entry={"model": "a"}, a="unloaded", b="loaded")).model.name == "a"
    with pytest.raises(BadInput, match="2 of its models are loaded"):
        about(router(a="loaded", b="loaded"))
    with pytest.raises(BadInput, match="has no model 'c'"):
        about(router(a="loaded"), "c")


def test_a_router_with_nothing_loaded_is_healthy():
    response = response_of(router(a="unloaded", b="sleeping"))
    assert (response.answer, response.cut_short) == ("ready", False)


def test_an_arm_and_its_promotion_are_one_edit_of_the_presets():
    state = about(router(a="loaded", b="unloaded"))
    changes = changes_for(state, {"CTX_SIZE": "1024"})
    promoted, (copy, _) = changed(state, changes), beside(state, changes, 99, "/own")
    text = PRESETS.replace("512", "1024")
    assert promoted == replace(state.definition, files={"/p.ini": text})
    assert copy.files == {"/own/presets.ini": text}
    assert copy.words[1:5] == ("--port", "99", "--models-preset", "/own/presets.ini")
    arm = of_the_model(state, NextLaunch(parse_launch(state.engine, copy.command)), changes).launch
    assert (arm.settings.model, arm.settings.port, arm.settings.files) == (
        "/a.gguf",
        99,
        ("/a.gguf",),
    )
    assert (arm.settings.shape.slots, arm.settings.shape.context_per_slot) == (2, 512)
    assert not list(reach_findings(state, changes))


def test_a_flag_of_the_routers_own_command_changes_there_with_a_warning():
    state = about(router(a="loaded", b="unloaded"))
    changes = changes_for(state, {"--parallel": "4"})
    promoted = changed(state, changes)
    assert (promoted.words[-2:], promoted.files) == (("-np", "4"), {"/p.ini": PRESETS})
    (warning,) = reach_findings(state, changes)
    assert warning.message == "--parallel will hold for every model, not just a"


def test_a_router_is_not_turned_into_a_plain_server():
    state = about(router("--models-dir /models", a="loaded"))
    with pytest.raises(CannotEdit, match="a router no more"):
        changed(state, changes_for(state, {"MODEL": "/b.gguf"}))


def test_an_arm_loads_the_neighbours_of_a_loaded_model_first():
    state = router(a="loaded", b="loaded", c="unloaded")
    assert as_changed(about(state, "a"), "")["WANTED"] == "b\na"
    assert as_changed(about(state, "c"), "")["WANTED"] == "c"


def test_ollamas_arm_is_variables_on_a_loopback_port():
    replies = {"models": {"models": [{"name": "a:latest"}]}, "running": {"models": []}}
    state = about(
        state_of(
            "ollama",
            "/bin/ollama serve",
            replies,
            {"OLLAMA_HOST": "0.0.0.0:81"},
            keys={"slots": "OLLAMA_NUM_PARALLEL"},
        ),
        "a",
    )
    changes = changes_for(state, {"PARALLEL": "2", "OLLAMA_KV_CACHE_TYPE": "q8_0"})
    own = {
        "OLLAMA_NUM_PARALLEL": "2",
        "OLLAMA_KV_CACHE_TYPE": "q8_0",
        "OLLAMA_FLASH_ATTENTION": "1",
    }
    assert changed(state, changes).environment == {"OLLAMA_HOST": "0.0.0.0:81", **own}
    copy, _ = beside(state, changes, 99, "/own")
    assert copy.environment == {"OLLAMA_HOST": "127.0.0.1:99", "OLLAMA_NOPRUNE": "1", **own}


def test_ollamas_log_is_read_for_one_model():
    def load(path, kv_type, cache):
        return (
            f'time=t msg="starting runner" cmd="/ollama runner --model {path} --port 1"\n'
            f'time=t msg=load request="{{Parallel:2 KvSize:2048 KvCacheType:{kv_type} }}"\n'
            f'time=t msg="model weights" device=CUDA0 size="1.5 GiB"\n'
            f'time=t msg="kv cache" device=CUDA0 size="{cache} MiB"\n'
        )

    def read(path):
        engine = engine_named("ollama")
        api = engine.api.about(Settings(many_models=True), ListedModel("m", path=path))
        return engine.bootlog.read(api.own_log(load("/a", "q8_0", 24.0) + load("/b", "", 45.0)))

    a, b = read("/a"), read("/b")
    assert (a.ledger.model_mib, a.ledger.kv_mib, a.shape.context_per_slot) == (1536, 24, 1024)
    assert (a.shape.kv_type, b.shape.kv_type, b.ledger.kv_mib) == ("q8_0", "f16", 45)
    assert read("/c").ledger.kv_mib is None
