"""A real llama-server under systemd, broken in the ways that a restart would reveal."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from fleet.jobs.audit.job import run_audit
from fleet.lab.assets import llama_build
from tests.audit.support import codes, said
from tests.support.cli import inv, inv_json
from tests.support.lab import own_lab, post
from tests.support.ports import free_port
from tests.support.sshd import wait_until

NOISE = {"slow", "disk-low"}
"""These depend on the machine that runs the tests."""


class Production:
    def __init__(self, lab):
        self.lab = lab
        self.env, self.script = lab.home / "chat.env", lab.home / "serve-chat.sh"
        self.original = {path: path.read_text() for path in (self.env, self.script)}
        self.binary, self.model = lab.run('. ~/chat.env; echo "$LLAMA_BIN"; echo "$MODEL"').split(
            "\n"
        )

    def set(self, **values):
        lines = (f"{key}={shlex.quote(str(value))}\n" for key, value in values.items())
        self.env.write_text(self.env.read_text() + "".join(lines))

    def add_flags(self, flags):
        self.script.write_text(self.script.read_text().replace("--jinja", f"--jinja {flags}"))

    def audit(self, **options):
        (self.host,) = run_audit(host="lab", **{"quick": True, "timeout": 90, **options}).hosts
        (self.chat,) = self.host.services
        return codes(self.host, "info") - NOISE

    def said(self, code):
        return said(self.host, code)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with own_lab(tmp_path_factory.mktemp("audited")) as lab:
        lab.require_isolation()
        yield Production(lab)


@pytest.fixture
def production(own, monkeypatch):
    monkeypatch.setenv("FLEET_LAB_DIR", str(own.lab.folder))
    yield own
    for path, text in own.original.items():
        path.write_text(text)
    own.lab.restart()


def test_the_lab_is_sound_and_the_audit_leaves_no_trace(lab):
    lab.require_isolation()

    def traces():
        files = [path for folder in (lab.home, lab.host_dir) for path in folder.rglob("*")]
        times = {path: path.lstat().st_mtime_ns for path in files if path.name != "chat.log"}
        return times, lab.main_pid()

    before, log = traces(), (lab.home / "chat.log").read_text()
    (host,) = inv_json("audit", "--host", "lab", "--fail-on", "critical")["hosts"]
    (chat,) = host["services"]
    assert {finding["code"] for finding in host["findings"]} <= NOISE
    assert (chat["answer"], chat["can_start"], chat["context_per_slot"]) == ("ok", True, 512)
    assert chat["decode_tps"] > 0
    assert traces() == before
    assert (lab.home / "chat.log").read_text().startswith(log)


def test_an_untouched_server_is_its_own_proof(production, monkeypatch):
    monkeypatch.delattr("fleet.jobs.audit.visit.check_launches")
    assert (production.audit(), production.chat.can_start) == (set(), True)


def test_an_edited_env_file_is_drift_and_a_bad_value_would_not_start(production):
    production.set(CTX_SIZE=1024, LLAMA_ARG_UBATCH=64)
    assert (production.audit(), production.chat.can_start) == ({"argv-drift"}, True)
    assert "--ctx-size 512 -> --ctx-size 1024" in production.said("argv-drift")
    production.set(KV_CACHE_TYPE="q3_k")
    assert production.audit() == {"argv-drift", "flags-rejected"}
    assert "q3_k" in production.said("flags-rejected")
    assert (production.chat.answer, production.chat.can_start) == ("ready", False)


def test_a_build_swapped_under_a_running_server_is_held_to_its_flags(production, tmp_path):
    link = tmp_path / "current"
    link.symlink_to(Path(production.binary).parents[1])
    production.set(LLAMA_BIN=link / "bin/llama-server")
    production.lab.restart()
    link.unlink()
    link.symlink_to(llama_build(5649))
    assert production.audit() == {"binary-replaced", "flags-rejected"}
    assert "invalid argument: on" in production.said("flags-rejected")
    link.unlink()
    assert production.audit() == {"binary-missing"}


def test_a_model_that_is_replaced_or_gone_is_found_before_the_restart(production, tmp_path):
    model = tmp_path / "a $(model) é.gguf"
    model.write_bytes(Path(production.model).read_bytes())
    production.set(MODEL=model)
    production.lab.restart()
    model.chmod(0o640)
    assert production.audit() == set()
    (tmp_path / "new").write_text("half a download")
    (tmp_path / "new").replace(model)
    assert production.audit() == {"model-replaced"}
    model.unlink()
    assert production.audit(quick=False) == {"model-missing"}
    assert (production.chat.answer, production.chat.can_start) == ("ok", False)


def test_an_env_file_that_bash_would_misread_is_named_by_line(production):
    production.env.write_text("THREADS = 2\n" + production.original[production.env])
    assert production.audit() == {"config-unreadable"}
    assert "chat.env:1: " in production.said("config-unreadable")


def test_a_script_that_no_longer_reaches_its_server_is_quoted(production):
    production.add_flags("$NO_SUCH_KEY")
    assert production.audit() == {"script-fails"}
    assert "NO_SUCH_KEY: unbound variable" in production.said("script-fails")


def test_a_stopped_service_is_down_and_still_judged_on_its_next_start(production):
    production.lab.run(production.lab.command("stop"))
    assert (production.audit(), production.chat.can_start) == ({"unit-down"}, True)
    production.set(LLAMA_BIN="/no/such/llama-server")
    assert production.audit() == {"unit-down", "binary-missing"}


def test_a_frozen_server_is_wedged_and_a_killed_one_has_restarted(production):
    production.lab.require_manager()
    production.lab.run("systemctl --user kill --signal STOP lab-chat")
    assert production.audit(timeout=8) == {"server-wedged"}
    production.lab.run("systemctl --user kill --signal KILL lab-chat")
    wait_until(production.lab.generates, "the restart")
    assert (production.audit(), production.chat.restarts) == ({"restarts"}, 1)


def test_a_context_that_was_silently_capped_is_drift(production):
    production.set(TRAINED_CONTEXT=256)
    production.lab.restart()
    assert production.audit() == {"context-drift"}
    assert "its flags ask for 512" in production.said("context-drift")


def test_a_server_on_another_port_is_unreachable(production, tmp_path):
    production.lab.require_manager()
    service = production.lab.service.model_dump(mode="json", exclude_defaults=True)
    entry = {"builtin": True, "services": {"chat": {**service, "port": free_port()}}}
    (tmp_path / "i.yaml").write_text(json.dumps({"hosts": {"lab": entry}}))
    assert production.audit(inventory=tmp_path / "i.yaml") == {"server-unreachable"}
    assert f"started with port {production.lab.port}" in production.said("server-unreachable")


@pytest.mark.parametrize(("moved", "answer"), [(False, "ready"), (True, "unreachable")])
def test_a_service_with_no_process_of_its_own_is_still_asked(production, tmp_path, moved, answer):
    lab = production.lab
    lab.require_manager()
    lab.run("systemd-run --user --unit=detached --remain-after-exit true")
    service = {"unit": "detached", "scope": "user", "port": free_port() if moved else lab.port}
    entry = {"builtin": True, "services": {"chat": service}}
    (tmp_path / "i.yaml").write_text(json.dumps({"hosts": {"lab": entry}}))
    try:
        found = production.audit(inventory=tmp_path / "i.yaml")
    finally:
        lab.run("systemctl --user stop detached")
    assert (production.chat.answer, "server-unreachable" in found) == (answer, moved)


def test_the_key_is_used_on_the_host_and_reaches_no_record(production, private_state):
    production.set(KEY="sk-first-secret")
    production.add_flags('--api-key "$KEY"')
    production.lab.restart()
    production.set(KEY="sk-second-secret", CTX_SIZE=256)
    assert (production.audit(quick=False), production.chat.answer) == ({"argv-drift"}, "ok")
    stored = "".join(path.read_text() for path in private_state.rglob("*.json"))
    assert "argv-drift" in stored
    assert "-secret" not in stored


def test_a_real_server_sleeps_on_through_an_audit(production):
    production.add_flags("--sleep-idle-seconds 1")
    production.lab.restart()
    wait_until(lambda: post(production.lab.port, "/props")["is_sleeping"], "sleep")
    assert production.audit(quick=False) == {"server-asleep"}
    assert post(production.lab.port, "/props")["is_sleeping"]


def test_a_real_servers_garbage_is_found(production):
    production.add_flags("--rope-freq-base 1")
    production.lab.restart()
    assert production.audit(quick=False) == {"server-garbled"}


def test_a_users_cached_prompt_outlives_an_audit(production):
    def cached_tokens():
        body = {"prompt": "Once upon a time there lived a king. " * 4, "n_predict": 2}
        return post(production.lab.port, "/completion", body)["timings"]["cache_n"]

    production.add_flags("--cache-ram 0")
    production.lab.restart()
    assert (production.audit(quick=False), production.chat.answer) == (set(), "ok")
    assert cached_tokens() == 0
    assert (production.audit(quick=False), production.host.state) == ({"not-sampled"}, "ok")
    assert cached_tokens() > 30


def test_a_library_that_is_shadowed_or_unlinked_would_stop_its_next_start(production, tmp_path):
    local, links, program = tmp_path / "local", tmp_path / "links", tmp_path / "own/llama-server"
    for folder in (local, links, program.parent):
        folder.mkdir()
    libraries = Path(production.binary).resolve().parents[1] / "lib"
    for library in libraries.glob("*.so*"):
        (links / library.name).symlink_to(library)
    shutil.copy(production.binary, program)
    production.set(LLAMA_BIN=program, **{"export LD_LIBRARY_PATH": f"{local}:{links}"})
    production.lab.restart()
    assert (production.audit(), production.chat.can_start) == (set(), True)

    shutil.copy(libraries / "libggml.so.0", local / "libmtmd.so.0")
    assert production.audit() == {"cannot-start", "library-replaced"}
    assert "undefined symbol: mtmd_" in production.said("cannot-start")
    refused = inv("preflight", "--host", "lab", "--arm", "a CTX_SIZE=1024", code=3)
    assert "mtmd_" in refused.stdout + refused.stderr

    (local / "libmtmd.so.0").unlink()
    (links / "libmtmd.so.0").unlink()
    assert (production.audit(), production.chat.can_start) == ({"cannot-start"}, False)
    assert "libmtmd.so.0" in production.said("cannot-start")
