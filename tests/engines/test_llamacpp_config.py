"""The flag gate beside a config.ini, on a stand-in for `llama serve` around a real build."""

import os
from pathlib import Path

import pytest

from fleet.checks.gate import check_launches
from fleet.engines import engine_named
from fleet.engines.llamacpp import config, gate
from fleet.host.command import Command
from fleet.host.local import LocalHost
from fleet.inventory.schema import Service
from fleet.service.inspect import inspect_as_login
from fleet.service.launch import parse_launch
from fleet.service.state import NextLaunch
from fleet.window.survey import find_target
from tests.support.engines import llama_binary, run

pytestmark = pytest.mark.slow

LLAMA = str(Path(__file__).parents[1] / "standins" / "llama")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for folder in (".config/llama.cpp", "xdg/llama.cpp", "tmp"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "server.log").write_text("production\n")
    monkeypatch.setattr(config, "SYSTEM_FILE", str(tmp_path / "system.ini"))
    return tmp_path


def launch_in(home, *args, **env):
    env |= {"HOME": str(home), "TMPDIR": str(home / "tmp"), "LLAMA_REAL": llama_binary(9222)}
    command = Command((LLAMA, "serve", *args), {"LLAMA_SYSTEM_CONFIG": config.SYSTEM_FILE, **env})
    return parse_launch(engine_named("llamacpp"), command)


def judged(launch):
    return launch.gate({name: run(check) for name, check in launch.checks().items()})


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".config/llama.cpp/config.ini", "[*]\nlog-file = {}\n"),
        ("xdg/llama.cpp/config.ini", "ctx-size=8\r\nLLAMA_ARG_LOG_FILE={}\r\n"),
        ("system.ini", "; mine\nlog-file = {}"),
    ],
)
def test_the_log_that_a_config_names_is_left_alone(home, file, text):
    log = home / "server.log"
    (home / file).write_text(text.format(log))
    launch = launch_in(home, "-c", "8", XDG_CONFIG_HOME=str(home / "xdg") * ("xdg" in file))
    said = judged(launch)
    assert (said.method, said.problems, said.devices) == ("parsed", (), ())
    assert (log.read_text(), list((home / "tmp").iterdir())) == ("production\n", [])
    run(gate.checks(launch.command)["version"])
    assert "production" not in log.read_text()


def test_the_rest_of_a_config_is_still_checked(home):
    (home / "system.ini").write_text(f"log-file = {home}/server.log\ncache-type-k = q3_k\n")
    assert judged(launch_in(home)).problems


def test_a_config_that_cannot_be_hidden_leaves_the_flags_unchecked(home):
    (home / "system.ini").write_text(f"log-file = {home}/server.log\n")
    (home / "unshare").symlink_to("/bin/false")
    said = judged(launch_in(home, PATH=f"{home}:{os.environ['PATH']}"))
    assert (said.problems, "system.ini" in said.unchecked) == ((), True)
    assert (home / "server.log").read_text() == "production\n"


def test_the_flags_after_the_verb_are_judged(home):
    assert "--bogus" in judged(launch_in(home, "--bogus")).problems[0]


def test_settings_come_from_both_files_then_variables_then_flags(home, monkeypatch):
    (home / "system.ini").write_text("m = /gone.gguf ; why\nc = 64\nport = 1\nnp = 1\nctk = q8_0\n")
    own = "port = 2\napi-key = sk-mine\n[*]\nport = 3\nnp = 2\nctk = q4_0\n[other]\nnp = 3\n"
    (home / ".config/llama.cpp/config.ini").write_text(own)
    launch = launch_in(home, "-ctk", "f16", LLAMA_ARG_CTX_SIZE="512", LLAMA_ARG_CACHE_TYPE_K="bf16")
    monkeypatch.setenv("FLEET_HOST_DIR", str(home))
    service = Service(start="a", stop="b", is_active="false", port=1)
    target, _ = find_target(LocalHost(), "chat", service)
    [checked] = check_launches(target, inspect_as_login(target.host, service), [NextLaunch(launch)])
    asked, shape = checked.settings, checked.settings.shape
    assert (asked.port, shape.slots, shape.context_per_slot, shape.kv_type) == (2, 2, 256, "f16")
    assert checked.missing == ("/gone.gguf",)
    assert "sk-mine" not in run(launch.checks()["config"]).output
