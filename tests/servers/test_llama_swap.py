"""llama-swap's stand-in, in front of real llama-servers."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from fleet.lab.assets import model_gguf
from tests.servers.support import KEY, llama_server
from tests.support.cli import inv_json
from tests.support.encoders import EMBEDDER, encoder_gguf
from tests.support.ports import free_port

STANDIN = Path(__file__).parents[1] / "standins" / "llama_swap"
CONFIG = """\
apiKeys:
  - "${env.SWAP_AUTH}"
  - sk-another-key
macros:
  server: <SERVER> -t 1 -np 1
models:
  small:
    cmd: |
      # The usual one.
      ${server} --port <PORT>
      -m <MODEL>
      -c 512
    proxy: http://127.0.0.1:<PORT>
    aliases: [tiny]
    ttl: 3600
  spare:
    cmd: ${server} --port ${PORT} -m <MODEL> -c 256
    unlisted: true
  vectors:
    cmd: ${server} --port ${PORT} -m <EMBEDDER> --embeddings -c 256
groups:
  beside: {exclusive: false, members: [vectors]}
"""


@pytest.mark.optin
def test_llama_swap_takes_the_round_and_keeps_what_was_loaded(served, private_state):
    config, program, log = (served.folder / name for name in ("swap.yaml", "llama-swap", "log"))
    text = f"startPort: {free_port()}\n{CONFIG}"
    values = {"SERVER": llama_server(), "MODEL": model_gguf(), "PORT": free_port()}
    for name, value in {**values, "EMBEDDER": encoder_gguf(EMBEDDER)}.items():
        text = text.replace(f"<{name}>", str(value))
    config.write_text(text)
    program.symlink_to(os.path.realpath(sys.executable))
    flags = f"-config {config} -listen 127.0.0.1:{served.port} -watch-config"
    adopted = served.start(
        f"{program} {flags}\nStandardOutput=append:{log}",
        f"PYTHONPATH={STANDIN}:{Path(yaml.__file__).parents[1]}",
        f"SWAP_AUTH={KEY}",
    )
    assert adopted["entry"]["engine"] == "llamaswap"
    assert adopted["models"] == ["small", "spare", "vectors"]

    def ask(path):
        curl = f"curl -sf --noproxy '*' -H 'Authorization: Bearer {KEY}'"
        return json.loads(served.lab.run(f"{curl} 127.0.0.1:{served.port}{path}"))

    def loaded():
        return {each["model"] for each in ask("/running")["running"]}

    def findings():
        (host,) = inv_json("audit", "--host", "box", "--timeout", "3m", code=None)["hosts"]
        return {f["code"]: f["message"] for f in host["findings"] if f["service"] == served.name}

    ask("/upstream/small/health"), ask("/upstream/vectors/health")
    pids, logged = served.pids(), len(log.read_text())
    answers = {m["name"]: (m["task"], m["answer"]) for m in served.audit()["models"]}
    assert answers == {"small": ("generate", "ok"), "vectors": ("embed", "ok")}
    assert served.pids() == pids and "/upstream" not in log.read_text()[logged:]

    census = served.census("--model", "tiny", "--arm", "a --ctx-size=1024", "--probes", "chat,fill")
    (a,) = census["arms"]
    assert (a["verdict"], a["served"]["context_per_slot"]) == ("fits", 1024), a["reason"]
    assert {name: probe["status"] for name, probe in a["probes"].items()} == {
        "chat": "pass",
        "fill": "pass",
    }
    assert a["ledger"]["kv_mib"] == pytest.approx(a["predicted"]["kv_mib"], abs=0.1)
    assert census["baseline"]["served"]["context_per_slot"] == 512
    assert (loaded(), config.read_text()) == ({"small", "vectors"}, text)

    served.promote(census, "a")
    assert (loaded(), config.read_text()) == (
        {"small", "vectors"},
        text.replace("-c 512", "-c 1024"),
    )
    assert ask("/upstream/small/slots")[0]["n_ctx"] == 1024
    served.rollback()
    assert (loaded(), config.read_text()) == ({"small", "vectors"}, text)

    # One that is not loaded would unload both of these.
    census = served.census("--model", "spare", "--arm", "b -c=512", "--probes", "none")
    assert (census["arms"][0]["verdict"], census["baseline"]) == ("fits", None)
    assert loaded() == {"small", "vectors"}
    assert "/unload" not in log.read_text() and "reload" not in log.read_text()
    stored = (path.read_bytes() for path in private_state.rglob("*") if path.is_file())
    assert not any(KEY.encode() in data or b"sk-another-key" in data for data in stored)

    config.write_text(text.replace("-c 512", "-c ${none}"))
    assert "small uses ${none}" in findings()["config-unreadable"]
    assert "small uses ${none}" in served.refusal("--model", "small", "--arm", "a -c=256", code=3)
    config.write_text(
        text.replace("gguf -c 256", "gguf.gone -c 256").replace("--embeddings", "--none")
    )
    found = findings()
    assert found["model-missing"].startswith("spare: ") and "vectors: " in found["flags-rejected"]
    assert loaded() == set()
