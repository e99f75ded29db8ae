"""Closed pipes, full disks, narrow encodings and bugs end in a message and the right exit code."""

import json
import os
import subprocess
import sys

import pytest
from invoke import Context, Exit
from ruamel.yaml import YAML

from fleet.cli.command import command
from fleet.jobs.options import JobOptions
from tests.support.cli import INV, ROOT

FLEET = [sys.executable, "-m", "fleet.cli"]
ASCII = {"PYTHONIOENCODING": "ascii"}
WRONG = ["runs", "--limit", "2×é"]


def run(argv, env=None, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    env = {**os.environ, **(env or {})}
    return subprocess.run(argv, cwd=ROOT, env=env, stdout=stdout, stderr=stderr)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    "argv", [[*FLEET, "--help"], [*FLEET, "runs"], [*INV, "runs", "--format", "yaml"]]
)
def test_a_reader_that_has_left_is_no_error(argv, closed_pipe):
    done = run(argv, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_exit_code_outlives_both_pipes(closed_pipe):
    done = run([*FLEET, *WRONG, "--format", "json"], stdout=closed_pipe, stderr=closed_pipe)
    assert done.returncode == 2


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_result_that_a_full_disk_loses_is_an_error(format):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = run([*FLEET, "runs", "--format", format], stdout=full)
    assert done.returncode == 1
    assert done.stderr == b"error: Cannot use standard output: No space left on device.\n"


def test_text_takes_lookalikes_in_ascii_and_a_document_stays_whole():
    done = run([*FLEET, *WRONG, "--format", "yaml"], ASCII)
    assert b"'2x?' is not a count" in done.stderr
    assert "'2×é' is not a count" in YAML().load(done.stdout.decode())["error"]["message"]


def failing(error):
    def body(options: JobOptions, terminal):
        raise error

    return command()(body)


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (KeyboardInterrupt(), 3, "Interrupted."),
        (PermissionError(13, "Permission denied", "/x"), 1, "Cannot use /x: Permission denied."),
        (KeyError("k"), 1, "fleet failed unexpectedly: KeyError: 'k'"),
    ],
)
def test_any_failure_gives_one_document(error, code, message, capsys, monkeypatch):
    monkeypatch.delenv("FLEET_TRACEBACK", raising=False)
    with pytest.raises(Exit) as ended:
        failing(error)(Context(), format="json")
    assert ended.value.code == code
    assert json.loads(capsys.readouterr().out)["error"]["message"] == message


def test_a_bug_shows_its_traceback_on_request(monkeypatch):
    monkeypatch.setenv("FLEET_TRACEBACK", "1")
    with pytest.raises(KeyError):
        failing(KeyError("k"))(Context())
