"""A stand-in for a model that calls tools and sees images, speaking llama-server's dialect.

Run as a program it takes llama-server's flags, and `--alias` names its behaviour.
"""

import base64
import json
import struct
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GOOD = '{"city": "Paris", "unit": "celsius"}'
ARGUMENTS = {
    "null": None,
    "empty": "",
    "no-keys": "{}",
    "object": json.loads(GOOD),
    "malformed": '{"city": "Par',
    "list": "[1]",
    "missing": '{"city": "Paris"}',
}
SEEN = {b"\xff\0\0": "Red.", b"\0\0\xff": "blue"}
GUESSES = {"blind": "Red", "hedging": "Red or blue", "verbose": "It is coloured, or bluer."}


def colour_of(url):
    """Decodes the PNG as strictly as a real server would."""
    data = base64.b64decode(url.removeprefix("data:image/png;base64,"), validate=True)
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, data = {}, data[8:]
    while data:
        end = 8 + int.from_bytes(data[:4])
        assert zlib.crc32(data[4:end]) == int.from_bytes(data[end : end + 4])
        chunks[data[4:8]], data = data[8:end], data[end + 4 :]
    assert struct.unpack(">IIBB3x", chunks[b"IHDR"]) == (512, 512, 8, 2) and b"IEND" in chunks
    pixels = zlib.decompress(chunks[b"IDAT"])
    assert pixels == (b"\0" + pixels[1:4] * 512) * 512
    return SEEN[pixels[1:4]]


def chat(mode, request):
    content = request["messages"][0]["content"]
    message, finish_reason = {"content": "The capital is Paris."}, "stop"
    if mode == "thinking":
        message, finish_reason = {"content": "", "reasoning_content": "Hmm"}, "length"
    elif isinstance(content, list):
        message = {"content": GUESSES.get(mode) or colour_of(content[0]["image_url"]["url"])}
    elif "tools" in request and mode != "no-call":
        name = "search" if mode == "wrong-tool" else request["tools"][0]["function"]["name"]
        call = {"type": "function", "function": {"name": name}}
        call["function"]["arguments"] = ARGUMENTS.get(mode, GOOD)
        message, finish_reason = {"content": None, "tool_calls": [call]}, "tool_calls"
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        slot = {"n_ctx": self.server.context, "is_processing": False}
        pages = {
            "/health": {"status": "ok"},
            "/v1/models": {"data": [{"id": self.server.mode}]},
            "/props": {"default_generation_settings": slot, "total_slots": 1},
            "/slots": [slot],
        }
        self.answer(200 if self.path in pages else 404, pages.get(self.path))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        refusals = {
            "locked": (401, "Invalid API Key"),
            "no-jinja": (500, "tools param requires --jinja flag"),
            "text-only": (500, "image input is not supported - hint: provide the mmproj"),
        }
        if self.path == "/completion":
            self.answer(200, {"content": "!", "tokens_predicted": 1})
        elif self.server.mode in refusals:
            status, message = refusals[self.server.mode]
            self.answer(status, {"error": {"message": message}})
        elif self.server.mode != "hang-up":
            self.answer(200, chat(self.server.mode, request))

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def listen(mode, port=0, context=4096):
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.mode, server.context = mode, context
    return server


if __name__ == "__main__":
    given = dict(zip(sys.argv[1:], sys.argv[2:], strict=False))
    context = int(given.get("--ctx-size") or given["-c"])
    listen(given["--alias"], int(given["--port"]), context).serve_forever()
