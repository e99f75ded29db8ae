"""`plan` on a 100 GB GGUF with a 150k vocabulary, beside modelinfo-cli. Start-up is included."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figure import Figure
from benchmarks.measure import measure, peer
from tests.support.architectures import Size, sparse_model
from tests.support.cli import INV

PEER = "modelinfo-cli==1.4.4"
RUNS = 15
VOCABULARY = 151_936


def run():
    with TemporaryDirectory() as folder:
        size = Size(layers=108, heads=64, kv_heads=8, wide=28672, vocabulary=VOCABULARY)
        tokens = [f"tok{n}" for n in range(VOCABULARY)]
        path = sparse_model(Path(folder, "model.gguf"), "llama", size, tokens=tokens)
        gigabytes = path.stat().st_size / 1e9
        ours = [*INV, "plan", "--model", path, "--hardware", "2xH100"]
        theirs = [peer(PEER) / "modelinfo", path, "--context", "4096", "--gpu", "H100"]
        pairs = [(measure(ours), measure(theirs)) for _ in range(RUNS + 1)][1:]
    (our_s, our_mb), (their_s, their_mb) = (
        (median(cost.seconds for cost in runs), max(cost.peak_mb for cost in runs))
        for runs in zip(*pairs, strict=True)
    )
    yield Figure(
        "Plan: a local GGUF with a 150k vocabulary",
        f"{our_s * 1000:.0f} ms",
        f"modelinfo-cli {their_s * 1000:.0f} ms",
        f"{our_s / their_s:.2f}×",
        "at most 1×",
        our_s <= their_s,
    )
    yield Figure(
        f"Plan: peak memory on a {gigabytes:.0f} GB file",
        f"{our_mb:.0f} MB",
        f"modelinfo-cli {their_mb:.0f} MB",
        f"{our_mb:.0f} MB",
        "under 60 MB",
        our_mb < 60,
    )
