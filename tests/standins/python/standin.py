"""What the stand-in engines share. All that they print and answer is synthetic.

They know nothing of fleet: their rules are the real engines'. STANDIN_MODE picks a fault:
garbage, loop, wrong, short, slow, dead, stuck, keyless, and each engine's own.
"""

import json
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODE = os.environ.get("STANDIN_MODE", "")
GPUS = Path(os.environ["STANDIN_GPUS"])
GIB = 2**30

ANSWERS = {"France is": " Paris.", "5, 6,": " 7, 8, 9", "Wednesday,": " Thursday, Friday"}
STORY = (
    "an old fisherman who mended nets for his neighbours and told their children about the "
    "islands beyond the reef , where nobody had sailed since the great storm took away both boats ."
)


@dataclass
class Card:
    index: int
    architecture: str
    total: int
    used: int


def say(line):
    print(line, file=sys.stderr, flush=True)


def die(error):
    say("Traceback (most recent call last):")
    say('  File "engine.py", line 1, in <module>')
    say(error)
    say("RuntimeError: Engine core initialization failed. See root cause above.")
    sys.exit(1)


def visible_cards():
    """By the runtime's ordinals, which on AMD are not the tool's."""
    path = GPUS / "cards"
    rows = [line.split("|") for line in path.read_text().splitlines()] if path.exists() else []
    rows.sort(key=lambda row: int(row[6]))
    names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    for mask in (os.environ[name] for name in names if name in os.environ):
        rows = [rows[int(entry)] for entry in mask.split(",") if entry]
    return [Card(int(r[0]), r[2], (int(r[3]) - int(r[4])) * 2**20, _used(r)) for r in rows]


def _used(row):
    level = GPUS / f"used.{row[0]}"
    used = int(level.read_text() if level.exists() else row[5])
    for file in (GPUS / "procs").iterdir():
        index, pid, mib, _ = file.read_text().split()
        if index == row[0] and (file.name[:5] != "live." or Path(f"/proc/{pid}/exe").exists()):
            used += int(mib)
    return used * 2**20


def occupy(cards, share):
    for card in cards:
        line = f"{card.index} {os.getpid()} {int(card.total * share) >> 20} python3\n"
        (GPUS / ".mine").write_text(line)
        (GPUS / ".mine").replace(GPUS / "procs" / f"live.{card.index}-{os.getpid()}")


def _cached(name):
    """The folder that a repository has in the Hub's cache, if it is there."""
    home = os.environ.get("HF_HOME") or Path("~/.cache/huggingface").expanduser()
    repository = Path(home, "hub", f"models--{name}".replace("/", "--"))
    main = repository / "refs/main"
    return repository / "snapshots" / main.read_text() if os.access(main, os.R_OK) else None


class Checkpoint:
    def __init__(self, folder):
        folder = _cached(folder) or folder
        try:
            self.config = json.loads(Path(folder, "config.json").read_text())
        except OSError:
            die(f"OSError: {folder} is not a local folder and is not a valid model identifier")
        self.size = sum(path.stat().st_size for path in Path(folder).glob("*.safetensors"))
        self.architecture = self.config["architectures"][0]
        self.limit = self.config["max_position_embeddings"]
        self.block_fp8 = "weight_block_size" in self.config.get("quantization_config", {})

    def check_ranks(self, ranks, cards, own=None):
        config = self.config
        if (own or ranks) > len(cards):
            die(f"ValueError: World size ({ranks}) is larger than the number of available GPUs")
        if config["num_attention_heads"] % ranks:
            die("ValueError: attention heads must be divisible by tensor parallel size")
        for size in (config["vocab_size"], config["intermediate_size"]):
            if size % ranks:
                die(f"AssertionError: {size} is not divisible by {ranks}")

    def token_bytes(self, ranks, kv_type):
        config, element = self.config, 1 if kv_type.startswith("fp8") else 2
        if "kv_lora_rank" in config:
            width = config["kv_lora_rank"] + config["qk_rope_head_dim"]
        else:
            head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            width = 2 * head * max(config["num_key_value_heads"] // ranks, 1)
        return config["num_hidden_layers"] * width * element


def complete(body, mode):
    """The text, and its number of tokens."""
    wanted = body.get("max_tokens", 16)
    known = next((text for end, text in ANSWERS.items() if body["prompt"].endswith(end)), None)
    if mode == "garbage":
        return "!" * 2 * wanted, wanted
    if known:
        return (" a matter of opinion.", 5) if mode == "wrong" else (known, len(known.split()))
    time.sleep(1.2 if mode == "slow" else 0)
    words = ["the", "sea", "and"] * wanted if mode == "loop" else STORY.split() * wanted
    count = min(5, wanted) if mode == "short" else wanted
    return "".join(f" {word}" for word in words[:count]), count


def openai_reply(text, tokens, finish_reason="length"):
    usage = {"prompt_tokens": 6, "completion_tokens": tokens}
    return {"choices": [{"text": text, "finish_reason": finish_reason}], "usage": usage}


def listen(
    address,
    port,
    pages,
    answer,
    *,
    key=None,
    path="/v1/completions",
    also=(),
    ready="Application startup complete.",
    warm_up=None,
):
    """`answer` gives the status and body for a POST to `path`, or to those in `also`.

    It is unavailable until it has fetched the page `warm_up` from itself.
    """
    warm = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(*((200, pages[self.path]) if self.path in pages else (404, {})))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send(*(answer(body) if self.path in (path, *also) else (404, {})))

        def send(self, status, body):
            guarded = key and MODE != "keyless" and self.path.startswith("/v1")
            if guarded and self.headers["Authorization"] != f"Bearer {key}":
                status, body = 401, {"error": "Unauthorized"}
            if not warm.is_set() and self.path != warm_up:
                status, body = 503, {}
            data = (body.text() if hasattr(body, "text") else json.dumps(body)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    if MODE == "dead":
        die(f"RuntimeError: the stand-in was told to die, with the key {key}")
    if MODE == "stuck":
        signal.pause()
    # Whatever it is told, a test's server stays on loopback, unless its network is the test's own.
    if address == "0.0.0.0" and "STANDIN_OWN_NETWORK" not in os.environ:
        address = "127.0.0.1"
    server = ThreadingHTTPServer((address, port), Handler)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _get_ready(server, warm_up, warm, ready)
    server.serve_forever()


def _get_ready(server, page, warm, line):
    def finish():
        say(line)
        warm.set()

    def ask_itself():
        address, port = server.server_address
        own = HTTPConnection(address.replace("0.0.0.0", "127.0.0.1"), port)
        own.request("GET", page)
        own.getresponse().read()
        finish()

    if page:
        threading.Thread(target=ask_itself, daemon=True).start()
    else:
        finish()
