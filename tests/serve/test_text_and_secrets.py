"""Text stays text on its way through a unit file, and a secret stays on the host."""

import random
import shlex

import pytest

from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.jobs.serve.unit import ServiceLayout, unit_text
from fleet.window.survey import survey

PIECES = (
    *(" ", "\t", "\n", "\r", "'", '"', "\\", "`", ";", "#", "=", "-", "../", "*", "\x1b", "\x7f"),
    *("$", "$$", "$HOME", "${HOME}", "$(touch hit)", "%", "%h", "%%", "\\n", "\\x41", "é", "模型"),
    *("\u2028", "\xa0", "\\\n", "\nExecStartPre=/bin/false\n", "word"),
)
KEY = 'sk-"quoted"$HOME\\`key`%h'


def awkward(count):
    chance = random.Random(5)
    return ["", *PIECES, *("".join(chance.choices(PIECES, k=5)) for _ in range(count))]


def test_any_text_reaches_a_process_through_real_systemd_unchanged(bench):
    with bench.lab.host() as host:
        home = ServiceLayout("m", "user", survey(host)[0])
    words = awkward(300)
    env = {f"V{number}": word for number, word in enumerate(words)}
    command = Command(("/bin/sh", "-c", "sleep 60; :", *words), env)
    unit = bench.units / home.unit
    (bench.services / "m/log").mkdir(parents=True)
    unit.write_text(unit_text(home, command, stop_signal="SIGTERM", secrets=None, runtime=None))
    bench.lab.run(f"systemctl --user daemon-reload && systemctl --user start {home.unit}")
    assert tuple(bench.process("cmdline")) == command.argv
    assert {f"{name}={value}" for name, value in env.items()} <= set(bench.process("environ"))
    assert not (bench.lab.home / "hit").exists()


def test_awkward_paths_arguments_and_secrets_are_served_as_given(bench):
    bench.equip("H100", 1)
    model = bench.checkpoint("-a 'b' \"c\" $(touch hit) %h\n;")
    template, secrets = "{{ x }} $HOME %n\n'", awkward(20)
    variables = [f"S{number}_TOKEN={value}" for number, value in enumerate(secrets)]
    args = shlex.join(["--chat-template", template])
    result = bench.serve(model, name=None, engine_args=[args], env=variables)
    assert (result.smoke.status, result.name) == ("pass", "a-b-c-touch-hit-h")
    assert {str(model), template} < set(bench.process("cmdline", result.name))
    assert set(variables) <= set(bench.process("environ", result.name))
    assert bench.entry(result.name).model == str(model)
    assert not (bench.lab.home / "hit").exists()


def test_a_key_guards_the_server_and_shows_nowhere(bench, private_state):
    bench.equip("H100", 1)
    model = bench.checkpoint()
    key_file = model / "key"
    key_file.write_text(f"\ufeff# The team's key\r\n\r\n {KEY} \r\n")
    options = ("--api-key-file", key_file, "--env", "HF_TOKEN", "--format", "json")
    token = {"HF_TOKEN": "hf_0123456789"}
    outputs = [bench.command(model, *options, env=token)]
    assert f"VLLM_API_KEY={KEY}" in bench.process("environ")
    assert (bench.services / "m/secrets.a.env").stat().st_mode & 0o777 == 0o600
    url = f"http://127.0.0.1:{bench.port}/v1/models"
    assert bench.lab.run(f"curl -s -o /dev/null -w '%{{http_code}}' {url}") == "401"

    # This boot prints its key as it dies.
    key_file.write_text("sk-second-key\n")
    outputs.append(bench.command(model, *options, "--env", "STANDIN_MODE=dead", env=token, code=4))
    assert "with the key <secret>" in outputs[-1].stdout
    outputs.append(bench.command(model, *options, env=token))
    assert '"outcome": "replaced"' in outputs[-1].stdout
    assert "VLLM_API_KEY=sk-second-key" in bench.process("environ")

    kept = [
        *private_state.rglob("*"),
        *bench.units.glob("fleet-*"),
        *bench.services.glob("m/*.json"),
    ]
    texts = [path.read_text(errors="replace") for path in kept if path.is_file()]
    texts += [done.stdout + done.stderr for done in outputs] + bench.process("cmdline")
    assert not [s for s in ("quoted", "sk-second", "hf_0123") if any(s in text for text in texts)]


def test_a_first_boot_that_prints_its_key_is_scrubbed(bench):
    bench.equip("H100", 1)
    result = bench.serve(bench.checkpoint(), env=[f"VLLM_API_KEY={KEY}", "STANDIN_MODE=dead"])
    assert "with the key <secret>" in result.failure
    assert "quoted" not in result.model_dump_json()


@pytest.mark.parametrize("text", [None, "\n# only a comment\n", "two words\n"])
def test_a_key_file_without_a_key_is_bad_input(bench, tmp_path, text):
    if text:
        (tmp_path / "key").write_text(text)
    with pytest.raises(BadInput, match="--api-key-file: on box") as error:
        bench.serve("any.gguf", api_key_file=str(tmp_path / "key"))
    assert "two words" not in str(error.value)
