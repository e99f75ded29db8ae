"""Running an engine's checks and requests on this machine, as a host would."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from fleet.engines import engine_named
from fleet.host.command import Command, Outcome
from fleet.host.exchange import FILL, Fill, Reply, Request

NEWEST = "1.0.0"
ON_REQUEST = pytest.param(NEWEST, marks=pytest.mark.optin)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run(command):
    try:
        done = subprocess.run(
            command.argv,
            env={"PATH": os.environ["PATH"], **command.env},
            cwd=command.cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=120,
        )
    except OSError as error:
        return Outcome(127, str(error))
    return Outcome(done.returncode if done.returncode >= 0 else 128 - done.returncode, done.stdout)


def gate_of(commandline, command):
    if parser := commandline.parser:
        for answer in parser.answers(run(parser.asking(command, [command]))):
            return commandline.gate(command, {"parse": answer})
    checks = commandline.checks(command)
    return commandline.gate(command, {name: run(check) for name, check in checks.items()})


@cache
def ledger_env(server):
    """The variables that a census gives this build of llama.cpp, so that it logs its buffers."""
    return gate_of(engine_named("llamacpp").commandline, Command((str(server),))).ledger_env


def send(port, request):
    data = request.body and request.body.encode()
    url, began = f"http://127.0.0.1:{port}{request.path}", time.monotonic()
    ask = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    try:
        with _DIRECT.open(ask, timeout=240) as answer:
            return Reply(answer.status, answer.read().decode(), time.monotonic() - began)
    except urllib.error.HTTPError as error:
        return Reply(error.code, error.read().decode(), time.monotonic() - began)
    except OSError:
        return Reply(None, "")


def exchange(port, steps):
    replies = {}
    for step in steps:
        for request in _sized(port, step, replies) if isinstance(step, Fill) else [step]:
            replies[request.name] = send(port, request)
    return replies


def _sized(port, fill, replies):
    """The fill of one slot."""
    counted = replies[fill.count.name] = send(port, fill.count)
    context = int(re.search(fill.context_pattern, replies[fill.shape_reply].body)[1])
    per_line = len(counted.json["tokens"]) / len(fill.lines)
    body = fill.bodies[0]
    share = int((context * fill.percent / 100 - fill.reserve) / per_line / body.count(FILL))
    text = "".join(fill.lines[n % len(fill.lines)] for n in range(share))
    return [Request(f"{fill.name}-0", fill.path, body.replace(FILL, text))]


def reply(body, status=200, seconds=None):
    return Reply(status, json.dumps(body), seconds)


@dataclass
class Server:
    port: int
    log_path: Path
    process: subprocess.Popen

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")


def llama_binary(build):
    from fleet.lab.assets import llama_build

    if build == NEWEST:
        why = "set FLEET_LLAMA_TOOLS to the programs of llama.cpp 1.0.0"
        return f"{os.environ.get('FLEET_LLAMA_TOOLS') or pytest.skip(why)}/llama-server"
    return str(llama_build(build) / "bin" / "llama-server")


@contextmanager
def llama_server(folder, build, *args, env=None):
    """A real server, once it is ready or dead."""
    from fleet.lab.assets import model_gguf

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    argv = [llama_binary(build), "-m", model_gguf(), "--host", "127.0.0.1", "--port", port]
    log_path = folder / f"{port}.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [str(word) for word in (*argv, "--threads", 1, *args)],
            env={**os.environ, **(env or {})},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + 120
        while process.poll() is None and send(port, Request("health", "/health")).status != 200:
            assert time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.05)
        yield Server(port, log_path, process)
    finally:
        process.kill()
        process.wait()
