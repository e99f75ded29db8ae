"""Which words a host takes for secrets, asked of the bash that decides it."""

import re
import subprocess

import pytest

from fleet.host.command import PLACEHOLDER
from fleet.rendering import TEMPLATES

KEY = "k3y-0123456789"
VARIABLES = {"CUDA_VISIBLE_DEVICES": "1", "LLAMA_ARG_CTX_SIZE": "512", "EMPTY": ""}


def shown(code, *words):
    library = TEMPLATES / "lib" / "secrets.sh"
    argv = ["bash", "-c", f'. "$0"; {code}', library, *words]
    said = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=30).stdout
    return re.sub(PLACEHOLDER, "#", said).split("\0")[:-1]


@pytest.mark.parametrize("last", [["--api-key", KEY], ["--hf-token", KEY], ["--api-key"]])
def test_a_key_at_the_end_of_a_command_leaves_its_variables_alone(last):
    argv = ["/bin/sh", "-c", "echo; read line", "llama-server", *last]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=VARIABLES, **pipes) as server:
        server.stdout.readline()
        words = shown('find_api_key "$1"; read_process "$1"; print_command /', str(server.pid))
    assert words[2:] == [
        *(word.replace(KEY, "#") for word in argv),
        *(f"{name}={value}" for name, value in VARIABLES.items()),
    ]


@pytest.mark.parametrize(
    ("words", "hidden"),
    [
        (f"--api-key {KEY} second-key c2Vjb25kMQ== -c 512", "--api-key # # # -c 512"),
        (f"--api-key {KEY} MODEL=small.gguf", "--api-key # MODEL=small.gguf"),
        (f"--api-key {KEY} /etc/passwd", "--api-key # /etc/passwd"),
        (f"--hf-token {KEY} some/model", "--hf-token # some/model"),
    ],
)
def test_only_keys_are_taken_from_what_follows_a_flag(words, hidden):
    assert shown('note_secrets "$@"; print_redacted "$@"', *words.split()) == hidden.split()


@pytest.mark.parametrize(
    ("line", "hidden"),
    [
        (f'OPTIONS="--api-key {KEY} -c 512"', 'OPTIONS="--api-key # -c 512"'),
        (f"OPTIONS=--api-key {KEY};&more -c 512", "OPTIONS=--api-key # -c 512"),
        (f"API_KEY={KEY} and more", "API_KEY=#"),
    ],
)
def test_a_key_among_the_flags_of_an_env_file_leaves_the_others_in_sight(line, hidden):
    assert shown('note_secrets_in "$1" lines; print_redacted "$1"', line) == [hidden]


def test_a_key_that_only_vllms_log_still_has_is_taken_out():
    line = "non-default args: {'api_key': ['old-key', 'b'], 'hf_token': 'hf_1', 'port': 8000}"
    assert shown('printf "%s\\0" "$(echo "$1" | scrub)"', line) == [
        "non-default args: {'api_key': ['<secret>'], 'hf_token': '<secret>', 'port': 8000}"
    ]


def test_a_secret_is_found_in_a_script_of_the_largest_size(tmp_path):
    """Bash took minutes over an extended glob such as `*@(a|b)*` on this much text."""
    (path := tmp_path / "serve.sh").write_text(f"{'# a comment' * 20}\n" * 1100 + f"KEY={KEY}\n")
    assert shown(f'note_secrets_in "$(<"$1")"; print_redacted {KEY}', path) == ["#"]
