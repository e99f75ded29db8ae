"""The load probe beside guidellm on a real llama-server, and against known delays at 256 streams.

fleet's side is what runs on the host: bash, and a curl and a sed for each stream. Both tools send
the same prompts, to a server whose prompt cache is off.
"""

import json
import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from benchmarks.measure import measure, peer
from tests.support.engines import llama_server
from tests.support.loads import load_run, scripted, seen

GUIDELLM = "guidellm==0.8.1"
STREAMS, REQUESTS, OUTPUT = 4, 24, 24
LOAD = f"concurrency={STREAMS} input=32 output={OUTPUT} requests={REQUESTS}"
TTFT_MS, ITL_MS = 1000, 100


def run():
    guidellm = peer(GUIDELLM) / "guidellm"
    with TemporaryDirectory() as name:
        yield from _beside_guidellm(Path(name), guidellm)
        yield from _against_known_delays(Path(name))


def _beside_guidellm(folder, guidellm):
    with scripted("") as port:
        load_run(folder / "prompts", port, LOAD, seed=1).run()
        rows = [
            {"prompt": b["prompt"], "output_tokens_count": OUTPUT} for b in seen(port)["bodies"]
        ]
    (folder / "requests.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    flags = ("--parallel", STREAMS, "--ctx-size", 2048, "--no-cache-prompt", "--cache-ram", 0)
    with llama_server(folder, 9222, *flags) as server:
        load_run(
            folder / "warm", server.port, f"concurrency={STREAMS} input=32 output=4 requests=4"
        ).run()
        ours = load_run(folder / "ours", server.port, LOAD, seed=1)
        with _peak_memory(server.process.pid) as our_mb:
            our_cost = measure(ours.argv)
        with _peak_memory(server.process.pid) as their_mb:
            their_cost = measure(
                [guidellm, *_arguments(server.port)], _OFFLINE | {"HOME": str(folder)}, folder
            )
    (level,) = ours.result.levels
    (report,) = json.loads((folder / "theirs.json").read_text())["benchmarks"]
    theirs = {
        name: found.get("successful")
        for name, found in report["metrics"].items()
        if isinstance(found, dict)
    }
    if level.failed or theirs["request_totals"] != REQUESTS:
        raise RuntimeError(
            f"Not every request was answered: {level.error}, {theirs['request_totals']}"
        )
    for what, one, other, unit in (
        (
            "median time to first token",
            level.ttft_ms.p50,
            theirs["time_to_first_token_ms"]["median"],
            "ms",
        ),
        (
            "median time between tokens",
            level.itl_ms.p50,
            theirs["inter_token_latency_ms"]["median"],
            "ms",
        ),
        ("throughput", level.output_tps, theirs["output_tokens_per_second"]["mean"], "tokens/s"),
    ):
        yield _figure(what, one, other, unit, "within 10%", abs(one / other - 1) <= 0.1)
    cpu, their_cpu = our_cost.cpu_seconds, their_cost.cpu_seconds
    yield _figure("client CPU", cpu, their_cpu, "s", "under 1×", cpu < their_cpu)
    mb, their_mb = max(our_mb), max(their_mb)
    yield _figure("client memory", mb, their_mb, "MB", "under 0.1×", mb < their_mb / 10)


_OFFLINE = {"PATH": os.defpath, "HF_HUB_OFFLINE": "1", "GUIDELLM__MAX_WORKER_PROCESSES": "1"}


def _arguments(port):
    backend = (
        f"kind=openai_http,target=http://127.0.0.1:{port},model=m,request_format=/v1/completions"
    )
    return (
        *("run", "--backend", backend, "--profile", f"kind=concurrent,streams={STREAMS}"),
        *("--constraint", f"kind=max_requests,count={REQUESTS}", "--disable-progress"),
        *("--data", "kind=json_file,path=requests.jsonl", "--output", "kind=json,path=theirs.json"),
    )


def _figure(what, ours, theirs, unit, target, met):
    both = f"{ours:,.1f} {unit}", f"guidellm {theirs:,.1f} {unit}"
    return Figure(f"Load: {what}", *both, f"{ours / theirs:.2f}×", target, met)


def _against_known_delays(folder):
    with scripted(f"ttft={TTFT_MS / 1000},itl={ITL_MS / 1000}") as port:
        text = "concurrency=256 input=32 output=32 requests=768"
        (level,) = load_run(folder / "known", port, text).run().result.levels
        most, delays = (seen(port)[key] for key in ("most", "delays"))
    if level.failed or most != 256:
        raise RuntimeError(f"{most} streams were open at once, and {level.failed} failed.")
    for what, ours, known in (
        ("time to first token", level.ttft_ms.p50, 1000 * median(first for first, _ in delays)),
        ("time between tokens", level.itl_ms.p50, 1000 * median(gap for _, gap in delays)),
    ):
        cells = f"{ours:,.2f} ms", f"the server's stamps {known:,.2f} ms", f"{ours - known:+.2f} ms"
        yield Figure(
            f"Load: median {what} at 256 streams", *cells, "within 2 ms", abs(ours - known) <= 2
        )


@contextmanager
def _peak_memory(server):
    """Samples, in MB, of the proportional set size of what the launcher of `measure` started."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.5):
            launchers = (pid for pid in _children(os.getpid()) if pid != server)
            samples.append(
                sum(_tree_kib(pid) for one in launchers for pid in _children(one)) * 1024 / 1e6
            )

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def _children(pid):
    with suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(word) for path in lists for word in path.read_text().split()]
    return []


def _tree_kib(pid):
    own = 0
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
    return own + sum(map(_tree_kib, _children(pid)))
