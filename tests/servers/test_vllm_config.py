"""The whole round on a unit whose vLLM, a stand-in, takes everything from its --config file."""

import os
from pathlib import Path

import pytest

from tests.standins.engines import install_venv
from tests.standins.gpus import StandinGpus
from tests.support.cli import inv_json
from tests.support.weights import write_checkpoint

KEY = "sk-in-the-config"


@pytest.mark.optin
def test_the_round(served):
    folder = served.folder
    venv = install_venv(folder / "venv", StandinGpus(folder / "tools", "H100", 1).state)
    (folder / "m").mkdir()
    write_checkpoint(folder / "m")
    config, starts = folder / "c.yaml", folder / "starts"
    text = (
        f"model: {folder}/m\nserved-model-name: chat\nhost: 127.0.0.1\nport: {served.port}\n"
        f"api-key: {KEY}\nmax-model-len: 512  # Enough.\n"
    )
    config.write_text(text)
    variables = (f"STANDIN_PARSERS={starts}", f"PATH={venv}/bin:/usr/bin:/bin")
    entry = served.start(f"{venv}/bin/vllm serve --config {config}", *variables)["entry"]
    assert (entry["port"], entry["model"]) == (served.port, f"{folder}/m")
    assert served.audit()["answer"] == "ok"

    arms = ("--arm", "a --max-model-len=1024", "--arm", "b --max-num-seqs=2")
    starts.write_text("")
    census = served.census(*arms, "--probes", "none")
    found = [(arm["verdict"], arm["served"]["context_per_slot"]) for arm in census["arms"]]
    assert (found, config.read_text()) == ([("fits", 1024), ("fits", 512)], text)
    # One start checks production, one checks both arms, and then nothing has changed.
    assert starts.read_text().count("check") == 2
    again = ("census", "--host", "box", "--service", served.name, *arms, "--probes", "none")
    assert inv_json("--dry", *again)["ok"]
    assert starts.read_text().count("check") == 2

    diff = served.promote(census, "a")["diff"]
    assert (config.read_text(), diff[0]) == (text.replace("512  #", "1024  #"), f"--- {config}")
    served.rollback()
    assert config.read_text() == text

    config.write_text(text.replace("512  #", "lots  #"))
    (host,) = inv_json("audit", "--host", "box", code=None)["hosts"]
    own = (finding for finding in host["findings"] if finding["service"] == served.name)
    said = {finding["code"]: finding["message"] for finding in own}
    assert "lots" in said["flags-rejected"] and str(config) in said["argv-drift"]
    stored = (p for p in Path(os.environ["FLEET_STATE_DIR"]).rglob("*") if p.is_file())
    assert not [path for path in stored if KEY.encode() in path.read_bytes()]
