"""A scripted model server, and shorthand for reading audits."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RELAY = Path(__file__).parents[1] / "standins/relay.py"
HANG, ENDLESS = "hang", "endless"
TEXT = " Paris. It lies on the Seine, and is the largest city of the country by a wide margin."


def completion(text=TEXT, tps=50.0):
    timings = {"predicted_n": 24, "predicted_per_second": tps}
    return {"content": text, "tokens_predicted": 24, "timings": timings}


def slots(*busy, context=4096):
    return [{"id": n, "n_ctx": context, "is_processing": bool(b)} for n, b in enumerate(busy)]


def codes(host, at_least="warning"):
    return {f.code for f in host.findings if at_least == "info" or f.severity != "info"}


def said(host, code):
    (found,) = (finding for finding in host.findings if finding.code == code)
    return found.message


class Scripted:
    """A route is JSON, bytes, (status, JSON), HANG, ENDLESS, or a function of the body."""

    def __init__(self, routes=None, address="127.0.0.1"):
        self.routes = {
            "/health": {"status": "ok"},
            "/props": {"model_path": "/models/a.gguf"},
            "/v1/models": {"data": [{"id": "a"}]},
            "/slots": slots(0, 0),
            "/completion": completion(),
            **(routes or {}),
        }
        self.asked = []
        self.closed = threading.Event()
        handler = type("Handler", (_Handler,), {"script": self})
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.listener = socket.create_server((address, 0), family=family, backlog=512)
        self.port = self.listener.getsockname()[1]
        self.service = {"port": self.port, "start": "false", "stop": "false", "is_active": "true"}

    def __enter__(self):
        threading.Thread(target=self.http.serve_forever, args=(0.02,), daemon=True).start()
        # A service is its listener's process tree, and pytest's holds other tests' hosts.
        argv = [sys.executable, "-S", RELAY, str(self.http.server_address[1])]
        with self.listener:
            self.relay = subprocess.Popen(argv, stdin=self.listener)
        return self

    def __exit__(self, *error):
        self.relay.kill()
        self.relay.wait()
        self.closed.set()
        self.http.shutdown()
        self.http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.script.asked.append(self.path)
        reply = self.script.routes.get(self.path, (404, {}))
        reply = reply(json.loads(body)) if callable(reply) else reply
        if reply == HANG:
            self.script.closed.wait()
            return
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            while reply == ENDLESS:
                self.wfile.write(b"x" * 65536)
            self.wfile.write(content if type(content) is bytes else json.dumps(content).encode())

    do_POST = do_GET

    def log_message(self, *words):
        pass
