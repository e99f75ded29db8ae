"""A stand-in for the hub, with the routes by which llama.cpp itself fetches a model."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.standins.hub import COMMIT, entry

_ROUTE = re.compile(
    r"/(?:api/models/|v2/)?([^/]+/[^/]+)/(refs|tree|manifests|resolve)(?:/[^/]+/(.*))?"
)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = _ROUTE.match(self.path)
        repository, verb, name = route.groups() if route else (None, None, None)
        files = self.server.repositories.get(repository, {})
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            return self.send(401, b"{}")
        if not files or (verb == "resolve" and name not in files):
            return self.send(404, b"{}")
        if verb == "resolve":
            if self.command == "GET":
                self.server.downloads.append(f"{repository}/{name}")
            return self.send(200, files[name])
        replies = {
            "refs": {"branches": [{"name": "main", "targetCommit": COMMIT}]},
            "tree": [entry(*file) for file in files.items()],
            "manifests": {"ggufFile": {"rfilename": next(iter(files))}},
        }
        return self.send(200, json.dumps(replies[verb]).encode())

    do_HEAD = do_GET

    def send(self, status, data):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", f'"{hashlib.md5(data).hexdigest()}"')
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def gguf_hub(repositories):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.repositories, hub.downloads = repositories, []
        hub.token = "hf_" + "a" * 34
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
