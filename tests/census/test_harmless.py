"""A census costs production's users no request, no data and no secret."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

import fleet
from fleet.jobs.census import timing
from fleet.measure.last_boot import last_boot
from tests.support.cli import inv
from tests.support.lab import post
from tests.support.sshd import wait_until
from tests.support.users import stream
from tests.units.support import NO_SCRIPT, Shape, install

FLAGS = "-m <MODEL> --port <PORT> -t 1"
TIDY = """#!/bin/bash
set -e
cd {data}
[[ $(<slots/saved) == precious || ! -v FLEET_RUN ]]
if [[ $KV != f16 ]]; then rm -rf slots; mkdir slots; fi
echo $$ >server.pid
mkdir -p cache/$KV
exec <SERVER> {flags} -c 256 -np 1 -ctk "$KV"
"""
DISK = """mkdir ~llm/disk ~llm/slots; mount -t tmpfs disk ~llm/disk
touch ~llm/slots/saved ~llm/disk/saved; chown -R llm: ~llm"""
ON_A_DISK = """set -e
[[ -e $HOME/disk/saved || ! -v FLEET_RUN ]]
[[ $KV == f16 ]] || rm -f "$HOME/slots/saved" "$HOME/disk/saved"
"""


def test_a_pool_with_a_user_on_it_is_never_probed_and_its_prompts_stay_on_the_host(whole_host):
    host = whole_host
    start = f"ExecStart=<SERVER> {FLAGS} -c 512 --parallel 4 --kv-unified --verbose"
    install(host, Shape(f"User=llm\n{start}"))
    post(host.port, "/completion", {"prompt": "my diagnosis\nerror: diagnosis", "n_predict": 1})
    inventory, done = host.inventory(**NO_SCRIPT), Event()

    def use():
        return [stream(host.port, 8) for _ in iter(lambda: done.wait(0.5), True)]

    with ThreadPoolExecutor() as pool:
        answers = pool.submit(use)
        try:
            census = fleet.run_census(
                host="whole",
                arms=["big --ctx-size=1024"],
                probes="drift",
                no_outage=True,
                inventory=inventory,
            )
        finally:
            done.set()

    assert set(answers.result()) == {8}
    assert host.run("journalctl -u chat | grep -c n_probs.:40", check=False).strip() == "0"
    assert census.control_arm and census.arms[0].probes["drift"].status == "pass"
    assert census.baseline.served.shared_pool and census.recommendation.arm == "big"
    stored = [path for path in Path(os.environ["FLEET_STATE_DIR"]).rglob("*") if path.is_file()]
    assert [path for path in stored if b"diagnosis" in path.read_bytes()] == []
    assert "KV buffer size" in next(p for p in stored if p.name == "production.log").read_text()
    load = ("--arm", "a", "--no-outage", "--load", "concurrency=4")
    said = inv("census", "--host", "whole", "--inventory", inventory, *load, code=3).stdout
    assert "starve" in said


@pytest.mark.parametrize(
    ("owner", "account", "data"),
    [
        ("llm", "admin", "/var/lib/chat"),
        ("limited", "limited", "/home/limited/data"),
        pytest.param("limited", "limited-system", "/home/limited/data", marks=pytest.mark.optin),
    ],
    ids=["system-unit", "user-unit", "process"],
)
def test_an_arm_reads_productions_files_and_changes_none(
    whole_host, monkeypatch, owner, account, data
):
    host, user_scope = whole_host, account == "limited"
    unit = "Environment=KV=f16\nExecStart=/srv/llm/start.sh\n"
    unit += "" if user_scope else f"User={owner}\n"
    unit += "StateDirectory=chat\nProtectSystem=strict\n" if owner == "llm" else ""
    unit += f"ExecStartPre=/bin/sh -c '[ $KV = f16 ] || rm {data}/stamp'"
    files = {"/srv/llm/start.sh": TIDY.format(data=data, flags=FLAGS)}
    made = f"mkdir -p {data}/slots; cd {data}; echo precious >slots/saved; touch stamp"
    if owner == "llm":
        files["/srv/llm/start.sh"] = files["/srv/llm/start.sh"].replace("set -e\n", ON_A_DISK)
        unit += "\nReadWritePaths=/home/llm"
        made = f"{DISK}; {made}"
    install(host, Shape(unit, files, f"{made}; chown -R {owner}: .", user_scope=user_scope))
    entry = {**NO_SCRIPT, "script": "/srv/llm/start.sh", "log": None, "probes": []}
    entry |= {"scope": "user"} if user_scope else {}
    inventory = host.inventory(account.removesuffix("-system"), **entry)
    boots = []
    monkeypatch.setattr(timing, "last_boot", lambda *of: boots.append(last_boot(*of)) or boots[-1])

    census = fleet.run_census(host="whole", arms=["a KV=q8_0", "b KV=q4_0"], inventory=inventory)

    assert [(arm.verdict, arm.reason) for arm in census.arms if arm.verdict != "fits"] == []
    assert not census.control_arm
    assert account != "admin" or 0 < boots[0].boot_s < 30, "the journal has production's last boot"
    left = host.run(f"cd {data}; cat slots/saved; ls stamp cache/*/ -d").split()
    assert left == ["precious", "cache/f16/", "stamp"]
    assert owner != "llm" or len(host.run("ls ~llm/slots/saved ~llm/disk/saved").split()) == 2
    wait_until(lambda: not host.run("pgrep -f 'sleep infinit[y]'", check=False), "the namespaces")
    assert "fleet/windows" not in host.run("cat /proc/1/mountinfo")
