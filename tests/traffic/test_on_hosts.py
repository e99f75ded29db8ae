"""`fleet traffic` as an operator runs it, wherever the server's record is kept."""

import json
import os
import shlex
import sys
import urllib.error
from pathlib import Path

import pytest

import fleet
from tests.servers.conftest import served as served
from tests.servers.support import llama_server
from tests.support.cli import ROOT, inv, inv_json
from tests.support.encoders import EMBEDDER, encoder_gguf
from tests.support.lab import post
from tests.support.ports import free_port
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL

PROMPT = "SECRET words open this conversation between two friends"


def ask(port, prompt=PROMPT, tokens=3):
    body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True}
    return post(port, "/completion", body)["tokens_evaluated"]


def stored_text(folder):
    return "".join(p.read_text(errors="replace") for p in folder.rglob("*") if p.is_file())


def test_the_journal_across_a_promotion_with_prompts_in_it(whole_host, private_state):
    host = whole_host
    command = f"{BINARY} -m {MODEL} -t 1 -np 1 -c 256 --port {host.port} --verbose"
    host.run("systemctl disable --now --quiet chat neighbour")
    host.write("/etc/systemd/system/llm.service", f"[Service]\nUser=llm\nExecStart={command}\n")
    host.run("systemctl start llm")
    wait_until(lambda: host.run(f"curl -sf 127.0.0.1:{host.port}/health", check=False), "llm")
    plain = dict.fromkeys(("script", "env_file", "env_file_var"))
    inventory = host.inventory(unit="llm", probes=[], **plain)
    place = ("--host", "whole", "--inventory", inventory)

    # The first answer is cached too, so this goes on as no answer would.
    sizes = [ask(host.port), ask(host.port, f"{PROMPT} Qatar and more")]
    with pytest.raises(urllib.error.HTTPError, match="400"):
        ask(host.port, "cat " * 299)
    inv("audit", *place, code=None)
    inv("census", *place, "--arm", "wide --ctx-size=512", "--yes")
    inv("promote", *place, "--arm", "wide", "--yes")
    sizes.append(ask(host.port, "A third user", 5))
    host.run("journalctl --sync")
    host.inventory(unit="llm", slo="itl.p95<10s", **plain)
    traffic = fleet.read_traffic(host="whole", inventory=inventory)
    text, html = (inv("traffic", *place, "--format", kind).stdout for kind in ("text", "html"))

    assert [r.prompt_tokens for r in traffic.sample if r.outcome == "ok"] == sizes
    assert (traffic.source, traffic.requests, traffic.too_long) == ("journal", 4, 1)
    assert traffic.own_requests >= 4 and traffic.cached_share == pytest.approx(
        sizes[0] / sum(sizes), abs=0.001
    )
    assert [(change.action, change.arm) for change in traffic.changes] == [("promote", "wide")]
    assert (traffic.context_per_slot, traffic.meets_slo) == (512, True)
    assert text.startswith("chat on whole: 4 requests in") and "SLO met" in text
    assert max(map(len, text.splitlines())) <= 80 and "<title>promote wide</title>" in html
    assert "SECRET" in host.run("journalctl -u llm -o cat")
    assert "SECRET" not in text + html + stored_text(private_state)


@pytest.mark.optin
def test_supervisords_rotated_files_of_a_build_that_stamps_nothing(whole_host):
    host, port = whole_host, free_port()
    command = f"/opt/llama/b7700/bin/llama-server -m {MODEL} -t 1 -np 1 -c 256 --port {port}"
    logs = "redirect_stderr=true\nstdout_logfile=/var/log/llm.log\nstdout_logfile_maxbytes=4KB\n"
    host.run("systemctl disable --now --quiet chat neighbour")
    host.write("/etc/supervisor/conf.d/llm.conf", f"[program:llm]\ncommand={command}\n{logs}")
    host.run("systemctl enable --now --quiet supervisor")
    wait_until(lambda: host.run(f"curl -sf 127.0.0.1:{port}/health", check=False), "llm", 60)
    plain = dict.fromkeys(("unit", "script", "env_file", "env_file_var"))
    inventory = host.inventory(port=port, supervisor={"program": "llm"}, **plain)
    sizes = [ask(port, f"Request {'of a user ' * number}") for number in range(1, 8)]

    traffic = inv_json("traffic", "--host", "whole", "--inventory", inventory)

    assert host.path("/var/log/llm.log.2").exists()
    assert (traffic["source"], traffic["requests"], traffic["hours"]) == ("/var/log/llm.log", 7, [])
    assert traffic["prompt_tokens"]["max"] == sizes[-1]


def test_an_audits_requests_to_an_embedder_are_known_by_their_time(served):
    model, log = encoder_gguf(EMBEDDER), served.folder / "log"
    served.start(
        f"{llama_server()} -m {model} --embedding -t 1 --port {served.port} --log-file {log}"
    )
    served.audit()
    long = "A sentence of a user, " * 20
    told = served.ask("/v1/embeddings", {"input": [long, long]})["usage"]["prompt_tokens"]

    traffic = inv_json("traffic", "--host", "box", "--service", served.name)

    assert (traffic["requests"], traffic["prompt_tokens"]["max"]) == (2, told / 2)
    assert traffic["own_requests"] >= 4 and traffic["hours"]


def test_vllms_history_comes_from_audits_and_outlives_a_restart(served):
    program = served.folder / "vllm"
    start = shlex.join([sys.executable, "-m", "tests.standins.vllm_metrics", str(served.port)])
    program.write_text(f"#!/bin/sh\ncd {ROOT} && exec {start}\n")
    program.chmod(0o755)
    served.lab.run(f"printf '[Service]\\nExecStart={program}\\n' >{served.unit}")
    inventory = Path(os.environ["FLEET_INVENTORY"])
    entry = {"engine": "vllm", "unit": served.name, "scope": "user", "port": served.port}
    inventory.write_text(f"{inventory.read_text()}    services: {json.dumps({'llm': entry})}\n")

    def restart_and_ask(count):
        served.lab.run(f"systemctl --user daemon-reload; systemctl --user restart {served.name}")
        health = f"curl -sf --noproxy '*' 127.0.0.1:{served.port}/health"
        wait_until(lambda: served.lab.run(health, check=False), "the stand-in", 60)
        for _ in range(count):
            served.ask("/v1/completions", {"prompt": "word " * 300, "max_tokens": 40})
        inv("audit", "--host", "box", code=None)

    restart_and_ask(3)
    restart_and_ask(2)
    traffic = inv_json("traffic", "--host", "box", "--since", "1h")

    assert (traffic["requests"], traffic["own_requests"]) == (5, 2)
    assert sum(hour["requests"] for hour in traffic["hours"]) == 5
    assert 200 < traffic["prompt_tokens"]["p50"] <= traffic["prompt_tokens"]["max"] == 500
    assert (
        "only a llama.cpp router" in inv("traffic", "--host", "box", "--model", "a", code=2).stderr
    )
