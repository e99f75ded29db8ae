"""What fleet reads in a real server's log is what that server told its clients."""

import json
import os
import subprocess
import time
import urllib.error
from contextlib import contextmanager, suppress

import pytest

from fleet.lab.assets import conda_packages, llama_build, model_gguf
from tests.support.lab import post
from tests.support.ports import free_port
from tests.support.sshd import wait_until
from tests.support.traffic import host_output, traffic_from, traffic_in

pytestmark = pytest.mark.slow


@contextmanager
def serving(argv, log, port, path="/health", env=None):
    def is_up():
        with suppress(OSError):
            return post(port, path)

    with log.open("w") as file:
        server = subprocess.Popen(argv, stdout=file, stderr=file, env=env)
    try:
        wait_until(is_up, "the server", 60)
        yield
    finally:
        server.terminate()
        server.wait(30)


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        (5649, ("--no-context-shift",)),
        (7700, ("--log-prefix", "--log-timestamps", "--log-colors", "on")),
        (9222, ("--verbose",)),
        (9222, ("--models-dir",)),
        pytest.param(7700, ("--models-dir",), marks=pytest.mark.optin),
    ],
)
def test_llama_server(tmp_path, build, flags):
    port, log, is_router = free_port(), tmp_path / "log", "--models-dir" in flags
    (tmp_path / "small.gguf").symlink_to(model_gguf())
    model = (tmp_path,) if is_router else ("-m", model_gguf())
    program = llama_build(build) / "bin" / "llama-server"
    argv = [program, *flags, *model, "--port", str(port), "-t", "1", "-c", "256", "-np", "1"]

    def ask(prompt, tokens):
        body = {"model": "small", "prompt": prompt, "n_predict": tokens, "ignore_eos": True}
        # A sampled token may end the answer early, whatever ignore_eos says.
        reply = post(port, "/completion", body | {"temperature": 0})
        read = reply["timings"]["prompt_n"]
        return reply["tokens_evaluated"], reply["tokens_evaluated"] - read, tokens

    opening = "SECRET words stand at the start of this rather short conversation"
    with serving(argv, log, port):
        ask("Hello", 1)
        began = time.time()
        told = [ask(opening, 3), ask(f"{opening}, which goes on", 4)]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask("cat " * 299, 1)
        told.append(ask("And a last one", 2))
    output = host_output(log, MODEL_NAMES="other\nsmall")
    traffic = traffic_from(output, names=("other", "small"), until=time.time())

    assert told[1][1] > 0 and b"SECRET" not in output
    assert [request[2:5] for request in traffic.sample if request.outcome == "ok"] == told
    assert (traffic.requests, traffic.errors, traffic.own_requests) == (4, 1, 1)
    assert (traffic.too_long, traffic.longest_cut_prompt) == (1, 300)
    assert traffic.context_needed.model_dump() == {"tokens": 300, "bound": "at_least"}
    assert traffic.models == ({"small": 4} if is_router else {})
    if build == 9222 or "--log-timestamps" in flags:
        assert traffic.sample[0].at == pytest.approx(began, abs=2)
    if is_router:
        assert traffic_in(log, MODEL_NAMES="other\nsmall", ONLY_MODEL=1).requests == 0


@pytest.mark.parametrize("debug", ["0", pytest.param("1", marks=pytest.mark.optin)])
def test_ollama(tmp_path, debug):
    port, log = free_port(), tmp_path / "log"
    ollama = conda_packages("ollama-0.24.0", ["ollama ==0.24.0 cpu*"]) / "bin" / "ollama"
    env = {**os.environ, "HOME": str(tmp_path), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "64", "OLLAMA_DEBUG": debug}
    env["TZ"] = "Asia/Kolkata"
    (tmp_path / "file").write_text(f"FROM {model_gguf()}\nPARAMETER num_thread 1\n")

    def ask(prompt, model="small"):
        body = {"model": model, "prompt": prompt, "stream": False, "options": {"num_predict": 2}}
        return post(port, "/api/generate", body)

    with serving([ollama, "serve"], log, port, "/api/version", env):
        create = [ollama, "create", "small", "-f", tmp_path / "file"]
        subprocess.run(create, env=env, check=True, capture_output=True)
        began = time.time()
        first, _ = ask("SECRET words"), ask("cat " * 100)
        with pytest.raises(urllib.error.HTTPError, match="404"):
            ask("Hello", "none")
    traffic = traffic_in(log, "ollama", until=time.time())

    assert (traffic.requests, traffic.errors, traffic.truncated) == (3, 1, 1), log.read_text()
    assert traffic.longest_cut_prompt > 100
    ok = next(request for request in traffic.sample if request.outcome == "ok")
    assert ok.at == pytest.approx(began, abs=2)
    assert ok.total_ms == pytest.approx(first["total_duration"] / 1e6, abs=500)
    assert ok.prompt_tokens == (first["prompt_eval_count"] if debug == "1" else None)
    shown = json.loads(traffic.model_dump_json())
    assert shown["output_tokens"]["p50"] is shown["hours"][-1]["output_tokens"] is None
