"""Text stays text on its way through a unit file, and a secret stays on the host."""

import random
import shlex
import subprocess

import pytest

from fleet.errors import BadInput
from fleet.host.command import Command, holds_secret
from fleet.inventory.schema import Service
from fleet.jobs.census.arms import written_arms
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.unit import ServiceLayout, unit_text
from fleet.rendering import assemble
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


def test_the_controller_takes_the_same_variables_for_secrets_as_a_host_does():
    stems = ("API_KEY", "hf_token", "APIKEY", "DB_PASSWORD", "CREDENTIALS", "PROXY", "THREADS")
    names = [stem + end for stem in stems for end in ("", "_2", "2", "_READ", "_FILE", "_LIMIT")]
    values = ("abc", "abcdefgh", "123456789", "http://me:word@proxy", "-v --api-key word")
    pairs = [(name, value) for name in names for value in values]
    loop = 'for one in "${GIVEN[@]}"; do SECRETS=(); note_secrets "$one"; echo ${#SECRETS[@]}; done'
    text = assemble({"GIVEN": list(map("=".join, pairs))}, "lib/secrets.sh") + loop
    said = subprocess.run(["bash"], input=text, capture_output=True, text=True, check=True).stdout
    hidden = [pair for pair, count in zip(pairs, said.split(), strict=True) if count != "0"]
    assert hidden == [pair for pair in pairs if holds_secret(*pair)]
    assert 0 < len(hidden) < len(pairs)


@pytest.mark.parametrize(
    "variable", ["API_KEY_2=word", "hf_token=word", "HTTPS_PROXY=http://me:word@proxy"]
)
def test_no_secret_is_stored_with_a_served_model_or_an_arm(variable):
    options = ServeOptions(model="m", env=[variable, "THREADS=4"])
    assert options.stored["env"] == ["THREADS=4"] and len(options.secrets) == 1
    with pytest.raises(BadInput, match="secret"):
        written_arms(Service(engine="llamacpp", port=1, unit="u"), [f"a {variable}"], default=False)


def test_an_arm_may_set_a_variable_with_key_inside_its_name():
    assert written_arms(Service(port=1, unit="u"), ["a KEY_CACHE_TYPE=bfloat16"], default=False)


@pytest.mark.parametrize("flag", ["--api_key", "--ssl-keyfile-password", "--watermark-key"])
def test_a_secret_among_the_engines_arguments_is_refused(flag):
    with pytest.raises(BadInput, match="would show a secret"):
        ServeOptions(model="m", engine_args=[f"{flag} word"])
