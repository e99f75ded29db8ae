"""A scripted model server, and shorthand for reading audits."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    """A route is JSON, (status, JSON), HANG, ENDLESS, or a function of the request's body."""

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
        family = {"address_family": socket.AF_INET6 if ":" in address else socket.AF_INET}
        self.http = type("Server", (ThreadingHTTPServer,), family)((address, 0), handler)
        self.port = self.http.server_address[1]
        self.service = {"port": self.port, "start": "false", "stop": "false", "is_active": "true"}

    def __enter__(self):
        threading.Thread(target=self.http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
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
            self.wfile.write(json.dumps(content).encode())

    do_POST = do_GET

    def log_message(self, *words):
        pass
