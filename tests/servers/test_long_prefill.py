"""A real server in the middle of one long batch does not answer for its slots."""

import json
import socket
from contextlib import ExitStack

import pytest

from fleet.lab.assets import model_gguf
from tests.servers.support import llama_server
from tests.support.cli import inv_json


@pytest.mark.optin
def test_silence_at_work_is_busy_and_silence_at_rest_is_wedged(served):
    served.start(
        f"{llama_server()} -m {model_gguf()} -c 8192 -b 8192 -np 1 -t 1 --port {served.port}"
    )
    body = json.dumps({"prompt": [1000 + n for n in range(8000)], "cache_prompt": False})
    request = f"POST /completion HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}"

    def answer():
        (host,) = inv_json("audit", "--host", "box", "--timeout", "25s", "--quick", code=None)[
            "hosts"
        ]
        return next(s["answer"] for s in host["services"] if s["name"] == served.name)

    with ExitStack() as stack:
        client = stack.enter_context(socket.create_connection(("127.0.0.1", served.port)))
        client.sendall(request.encode())
        assert answer() == "busy"
        main = served.pids()[0]
        stack.callback(served.lab.run, f"kill -KILL {main}")
        served.lab.run(f"kill -STOP {main}")
        assert answer() == "wedged"
