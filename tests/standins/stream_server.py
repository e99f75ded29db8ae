"""A stand-in that streams tokens after known delays, with events shaped as vLLM's.

It takes llama-server's flags. `--alias` holds its script, as `ttft=0.2,itl=0.02,dies_at=4`:

| ttft, itl | Seconds to the first token, and between tokens. |
| pause | Seconds more before the third token. |
| split | Every event arrives in two pieces. |
| per_event | Tokens in each event. |
| per_word | Tokens that its tokenizer makes of a word. |
| dies_at, refuses_at, breaks_at, hangs_at | What happens with this many requests in flight. |

Headers and a blank event come at once. GET /seen lists the bodies that it got, their key, the
most that were in flight, and each answer's real delays to its first token and between tokens.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress


class StreamServer:
    def __init__(self, script, context=4096, slots=1):
        self.script = {k: float(v) for k, v in (w.split("=") for w in script.split(",") if w)}
        self.context, self.slots = context, slots
        self.running, self.seen = 0, {"bodies": [], "most": 0, "key": None, "delays": []}

    async def serve(self, port):
        async with await asyncio.start_server(self.handle, "127.0.0.1", port, backlog=1024) as one:
            await one.serve_forever()

    async def handle(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
            headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
            body = json.loads(
                await reader.readexactly(int(headers.get("content-length", 0))) or "{}"
            )
            path = first.split()[1]
            if path.startswith("/v1/") and body:
                self.seen["bodies"].append(body)
                self.seen["key"] = headers.get("authorization")
                self.running += 1
                self.seen["most"] = max(self.seen["most"], self.running)
                try:
                    await self.answer(writer, path, body)
                finally:
                    self.running -= 1
            else:
                reply(writer, 200, self.page(path, body))
            await writer.drain()
        writer.close()

    def tokens(self, text):
        return int(len(str(text).split()) * self.script.get("per_word", 1))

    def page(self, path, body):
        slot = {"n_ctx": self.context, "is_processing": self.running > 0}
        return {
            "/v1/models": {"data": [{"id": "scripted"}]},
            "/props": {"default_generation_settings": slot, "total_slots": self.slots},
            "/slots": [slot] * self.slots,
            "/tokenize": {"tokens": [1] * self.tokens(body.get("content"))},
            "/completion": {"content": "!", "tokens_predicted": 1},
            "/seen": self.seen,
        }.get(path, {"status": "ok"})

    def reached(self, fault):
        return self.running >= self.script.get(fault, 1e9)

    async def answer(self, writer, path, body):
        clock, script = asyncio.get_running_loop().time, self.script
        began = clock()
        due, breaks = began + script.get("ttft", 0), self.reached("breaks_at")
        if self.reached("dies_at"):
            os._exit(134)
        if self.reached("refuses_at"):
            return reply(writer, 503, {"error": {"message": "no slot is free"}})
        if self.reached("hangs_at"):
            await asyncio.sleep(60)
        usage = {"prompt_tokens": self.tokens(body.get("prompt") or body.get("input"))}
        if not body.get("stream"):
            await asyncio.sleep(due - clock())
            return reply(writer, 200, {"data": [{"embedding": [0.25] * 8192}], "usage": usage})
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n")

        def piece(text, reason=None):
            said = {"delta": {"content": text}} if "chat" in path else {"text": text}
            choice = {"index": 0, **said, "logprobs": None, "finish_reason": reason}
            return json.dumps({"choices": [{**choice, "stop_reason": None}], "usage": None})

        await self.send(writer, piece(""))
        step, sent = int(script.get("per_event", 1)), []
        for number in range(0, body["max_tokens"], step):
            due += script.get("pause", 0) * (number == 2)
            await asyncio.sleep(due - clock())
            await self.send(writer, piece(' "error": é'))
            sent.append(clock())
            due += script.get("itl", 0) * step
            if breaks:
                return None
        self.seen["delays"].append((sent[0] - began, (sent[-1] - sent[0]) / max(1, len(sent) - 1)))
        usage["completion_tokens"] = body["max_tokens"]
        for event in (piece("", "length"), json.dumps({"choices": [], "usage": usage}), "[DONE]"):
            await self.send(writer, event)
        return writer.write(b"0\r\n\r\n")

    async def send(self, writer, event):
        data = f"data: {event}\n\n".encode()
        if self.script.get("split"):
            writer.write(chunk(data[: len(data) // 3]))
            await asyncio.sleep(0.003)
            data = data[len(data) // 3 :]
        writer.write(chunk(data))


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def reply(writer, status, body):
    data = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(data)}\r\nConnection: close\r\n\r\n"
    writer.write(head.encode() + data)


if __name__ == "__main__":
    given = dict(zip(sys.argv[1:], sys.argv[2:], strict=False))
    slots = int(given.get("--parallel", 1))
    server = StreamServer(given["--alias"], int(given.get("--ctx-size", 4096)) // slots, slots)
    asyncio.run(server.serve(int(given["--port"])))
