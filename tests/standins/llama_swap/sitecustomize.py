"""A stand-in for llama-swap, written from its source at 0bdb372. It starts real servers.

It shares no code with fleet's reader of the configuration. It has macros, groups, aliases, keys,
`ttl`, preloading and reloading; it has no filters, peers, profiles or matrix. Each request is
logged, so that a test can see what was asked.

Its process must look like a program of that name, so `llama-swap` is a link to Python, with this
folder on PYTHONPATH. Python leaves the flags alone if the first is `-config`: it reads -c there.
"""

import argparse
import http.client
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

ROUTED_BY_BODY = re.compile(r"/v1/((chat/)?completions|embeddings|rerank)|/completion|/infill")


def log(level, text):
    print(f"[{level}] {text}", flush=True)


def load(path):
    text = Path(path).read_text()
    for name in re.findall(r"\$\{env\.(\w+)\}", json.dumps(yaml.safe_load(text))):
        text = text.replace(f"${{env.{name}}}", os.environ[name])
    config = yaml.safe_load(text) or {}
    port, models = config.get("startPort", 5800), config.setdefault("models", {})
    for name in sorted(models):
        model = {"proxy": "http://localhost:${PORT}", **models[name]}
        macros = {"MODEL_ID": name, **config.get("macros", {}), **model.pop("macros", {})}
        model["cmd"] = re.sub(r"(?m)^\s*#.*\n?", "", model["cmd"])
        written = json.dumps(model)
        for macro, value in reversed(macros.items()):
            written = written.replace(f"${{{macro}}}", json.dumps(str(value))[1:-1])
        if "${PORT}" in json.loads(written)["cmd"]:
            written, port = written.replace("${PORT}", str(port)), port + 1
        if unknown := re.search(r"\$\{[\w-]+\}", written):
            raise ValueError(f"unknown macro '{unknown[0]}' found in {name}")
        models[name] = json.loads(written)
    return config


def words(command):
    lines = (line.strip().removesuffix("\\") for line in command.split("\n"))
    return shlex.split(" ".join(line for line in lines if not line.startswith("#")))


class Swapper:
    def __init__(self, config):
        self.config, self.models = config, config["models"]
        self.processes, self.states, self.used = {}, {}, {}
        self.lock = threading.RLock()
        for name in config.get("hooks", {}).get("on_startup", {}).get("preload", ()):
            threading.Thread(target=self.start, args=(self.named(name),), daemon=True).start()

    def named(self, name):
        own = (key for key, model in self.models.items() if name in model.get("aliases", ()))
        return name if name in self.models else next(own, None)

    def group(self, name):
        groups = self.config.get("groups", {}).items()
        return next(((key, g) for key, g in groups if name in g["members"]), ("(default)", {}))

    def start(self, name):
        with self.lock:
            self.used[name] = time.monotonic()
            if name in self.processes and self.processes[name].poll() is None:
                return True
            key, group = self.group(name)
            for other in list(self.processes):
                other_key, theirs = self.group(other)
                evicts = group.get("exclusive", True) and not theirs.get("persistent")
                if group.get("swap", True) if other_key == key else evicts:
                    self.stop(other)
            return self.boot(name, self.models[name])

    def boot(self, name, model):
        env = {**os.environ, **dict(entry.split("=", 1) for entry in model.get("env", ()))}
        shown = self.config.get("logToStdout") in ("both", "upstream")
        output = None if shown else subprocess.DEVNULL
        process = subprocess.Popen(
            words(model["cmd"]), env=env, stdout=output, stderr=output, process_group=0
        )
        self.processes[name], self.states[name] = process, "starting"
        while process.poll() is None:
            with suppress(OSError):
                if self.send(name, "GET", model.get("checkEndpoint", "/health")).status == 200:
                    log("INFO", f"<{name}> Health check passed on {model['proxy']}/health")
                    self.states[name] = "ready"
                    return True
            time.sleep(0.1)
        self.stop(name)
        return False

    def send(self, name, *request):
        connection = http.client.HTTPConnection(urlsplit(self.models[name]["proxy"]).netloc)
        connection.request(*request)
        return connection.getresponse()

    def stop(self, *names):
        for name in names:
            self.states.pop(name, None)
            if process := self.processes.pop(name, None):
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                process.kill()
                process.wait()

    def expire(self):
        for name, state in list(self.states.items()):
            ttl = self.models[name].get("ttl", self.config.get("globalTTL", 0))
            if state == "ready" and 0 < ttl < time.monotonic() - self.used[name]:
                self.stop(name)

    def running(self):
        return [
            {"model": name, "state": state, **{k: self.models[name][k] for k in ("cmd", "proxy")}}
            for name, state in sorted(self.states.items())
        ]

    def listed(self):
        return [
            {
                "id": name,
                "meta": {"llamaswap": {"type": "model", "aliases": model.get("aliases", [])}},
                "status": {"value": "loaded" if name in self.states else "unloaded"},
            }
            for name, model in sorted(self.models.items())
            if not model.get("unlisted")
        ]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        log("INFO", f"Request {self.command} {self.path}")

    def reply(self, status, value):
        body = json.dumps(value, separators=(",", ":")).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        swapper, path = self.server.swapper, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        keys = [f"Bearer {key}" for key in swapper.config.get("apiKeys", ())]
        own = {
            "/running": lambda: {"running": swapper.running()},
            "/v1/models": lambda: {"object": "list", "data": swapper.listed()},
            "/api/version": lambda: {"version": "0"},
            "/unload": lambda: swapper.stop(*swapper.processes),
        }
        if path == "/health":
            self.reply(200, "OK")
        elif keys and self.headers.get("Authorization") not in keys:
            self.reply(401, {"error": "unauthorized: invalid or missing API key"})
        elif path in own:
            self.reply(*((200, own[path]()) if self.command == "GET" else (405, "")))
        elif found := re.fullmatch(r"/upstream/([^/]+)(/.*)", self.path):
            self.forward(swapper, unquote(found[1]), found[2], body)
        elif ROUTED_BY_BODY.fullmatch(path):
            self.forward(swapper, json.loads(body).get("model"), self.path, body)
        else:
            self.reply(404, "404 page not found")

    do_POST = do_GET

    def forward(self, swapper, asked, path, body):
        if (name := swapper.named(asked)) is None:
            return self.reply(404, {"error": "model not found"})
        if not swapper.start(name):
            return self.reply(500, {"error": "upstream command exited prematurely"})
        answer = swapper.send(name, self.command, path, body, dict(self.headers))
        self.send_response(answer.status)
        self.end_headers()
        while chunk := answer.read1():
            self.wfile.write(chunk)
        return None


def watch(server, options):
    seen = Path(options.config).stat().st_mtime_ns
    while True:
        time.sleep(0.5)
        server.swapper.expire()
        was, seen = seen, Path(options.config).stat().st_mtime_ns
        if options.watch_config and was != seen:
            reload(server, options)


def reload(server, options):
    try:
        old, server.swapper = server.swapper, Swapper(load(options.config))
    except (ValueError, KeyError, yaml.YAMLError) as error:
        return log("WARN", f"failed to reload config: {error}")
    old.stop(*old.processes)
    return log("INFO", "configuration reloaded")


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("-config", "--config", required=True)
    parser.add_argument("-listen", "--listen", required=True)
    parser.add_argument("-watch-config", "--watch-config", action="store_true")
    options = parser.parse_args(sys.orig_argv[1:])
    config, (address, _, port) = load(options.config), options.listen.rpartition(":")
    server = ThreadingHTTPServer((address, int(port)), Handler)
    server.swapper = Swapper(config)
    signal.signal(signal.SIGHUP, lambda *_: reload(server, options))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=watch, args=(server, options), daemon=True).start()
    try:
        server.serve_forever()
    finally:
        server.swapper.stop(*server.swapper.processes)


if Path(sys.orig_argv[0]).name == "llama-swap":
    try:
        main()
    except SystemExit as ended:
        os._exit(ended.code or 0)
    except Exception as error:
        log("ERROR", f"failed to load config: {error!r}")
        os._exit(1)
