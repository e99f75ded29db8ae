"""The host's filter for logs keeps what the engines' readers need, and nothing of a request."""

import subprocess

import pytest

from fleet.engines import engine_named
from fleet.rendering import TEMPLATES
from tests.support.recordings import recording

VERBOSE = """\
0.00.101.000 I llama_kv_cache:        CPU KV buffer size =    11.25 MiB
0.00.300.000 I srv  llama_server: server is listening on http://127.0.0.1:8080
0.05.000.000 D srv  log_server_r: request:  {
  "prompt": "my diagnosis",
ValueError: my diagnosis
error: my diagnosis, out of memory
0.05.001.000 D slot update_slots: id  0 | task 3 | prompt token 1: 500 'diagnosis'
CUDA error: out of memory
"""
PYTHON = """\
INFO 01-02 03:04:05 [gpu.py:1] GPU KV cache size: 1,024 tokens
INFO:     Application startup complete.
INFO 01-02 03:05:00 [logger.py:4] Received request c-1: prompt: 'KV cache out of memory diagnosis'
ERROR 01-02 03:05:01 [chat.py:9] ValueError: bad {'role': 'user', 'content': 'diagnosis'}
"""


def filtered(function, text):
    script = f'LC_ALL=C; . "$1"; {function}'
    argv = ["bash", "-c", script, "-", TEMPLATES / "lib" / "log_lines.sh"]
    return subprocess.run(argv, input=text, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("function", ["lines_fleet_reads", "without_requests"])
@pytest.mark.parametrize(("log", "kept"), [(VERBOSE, (0, 1, 7)), (PYTHON, (0, 1))], ids=len)
def test_no_prompt_passes(function, log, kept):
    assert filtered(function, log).splitlines() == [log.splitlines()[n] for n in kept]


def test_an_older_builds_padded_context_is_kept():
    log = "llama_context: n_ctx_per_seq = 500\n"
    log += "slot         init: id  0 | task -1 | new slot n_ctx_slot = 512\n"
    said = engine_named("llamacpp").bootlog.read(filtered("lines_fleet_reads", log))
    assert said.shape.context_per_slot == 512


def test_a_boot_that_never_served_keeps_its_last_words():
    assert filtered("without_requests", "the licence expired\n") == "the licence expired\n"


@pytest.mark.parametrize("engine", ["llamacpp", "vllm"])
def test_every_recorded_log_reads_the_same_once_filtered(engine):
    read, logs = (
        engine_named(engine).bootlog.read,
        sorted(recording(f"{engine}-logs").glob("*.log")),
    )
    texts = {path.name: path.read_text() for path in logs}
    assert logs
    after = {name: read(filtered("lines_fleet_reads", text)) for name, text in texts.items()}
    differences = [
        (name, field, value)
        for name, text in texts.items()
        for field, value in vars(read(text)).items()
        if value != getattr(after[name], field)
    ]
    assert differences == []
