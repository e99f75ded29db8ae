"""Ranks fail and return together with no controller, and the day-two commands act on all."""

import pytest

from fleet.jobs.audit.job import run_audit
from tests.audit.support import codes, said
from tests.support.cli import inv, inv_json
from tests.support.sshd import wait_until

UNIT = "fleet-serve-m"


def await_recovery(pair, before):
    def anew():
        return all(now not in (0, was) for now, was in zip(pair.pids(), before, strict=True))

    wait_until(anew, "every rank to restart", 90)
    wait_until(lambda: pair.ask(seconds=2), "a token")


def audit():
    (host,) = run_audit(host="a").hosts
    return host


def test_a_killed_rank_takes_the_other_with_it_and_both_return(pair, serve):
    serve()
    assert codes(audit()) == set()

    before = pair.pids()
    pair.b.run(f"kill -KILL {before[1]}")
    await_recovery(pair, before)
    assert "because rank 1 on b ended" in said(audit(), "rank-restarted")

    before = pair.pids()
    pair.a.run(f"kill -KILL {before[0]}")
    await_recovery(pair, before)
    assert "because rank 0 on a ended." in said(audit(), "rank-restarted")


def test_a_rank_that_hangs_is_restarted_and_a_busy_server_is_not(pair, serve):
    serve(max_latency="1s")
    before = pair.pids()
    assert pair.ask("a long job", tokens=60, seconds=30)
    assert pair.pids() == before

    pair.b.run(f"kill -STOP {before[1]}")
    await_recovery(pair, before)
    assert "no token came" in pair.a.run("cat /var/lib/fleet/services/m/log/server.log.1")


@pytest.mark.optin
def test_the_audit_names_the_rank_at_fault(pair, serve):
    serve(max_latency="1m")
    pair.b.run(f"kill -STOP {pair.pids()[1]}")
    (host,) = run_audit(host="a", timeout=16).hosts
    assert "server-wedged" in codes(host) or "server-busy" in codes(host, "info")
    assert said(host, "rank-down").startswith("Rank 1 on b is held still")

    pair.b.run(f"systemctl kill --signal=KILL {UNIT}; systemctl stop {UNIT}; rm -r /srv/tiny")
    host = audit()
    assert said(host, "rank-down").startswith("Rank 1 on b is not running")
    assert said(host, "model-missing").startswith("Rank 1 on b: ")
    assert host.services[0].can_start is False
    assert "b: Production could not start" in inv("restart", "--host", "a", code=3).stderr


@pytest.mark.parametrize("name", [pytest.param("a", marks=pytest.mark.optin), "b"])
def test_it_returns_after_either_host_loses_its_power(pair, serve, name):
    serve(max_latency="1s")
    other = pair.b if name == "a" else pair.a
    before = other.main_pid(UNIT)
    pair.cut_power(name)
    wait_until(lambda: other.main_pid(UNIT) != before, "the other rank to miss it", 90)
    pair.connect()
    wait_until(lambda: pair.ask(seconds=2), "a token", 90)


@pytest.mark.optin
def test_it_returns_when_a_worker_is_back_before_it_was_missed(pair, serve):
    serve(max_latency="1s")
    # Held still, the first rank and its watch notice nothing, however long the reboot takes.
    pair.a.run(f"systemctl kill --signal=STOP {UNIT}")
    pair.cut_power("b")
    pair.connect()
    pair.b.run(f"systemctl restart {UNIT}")
    wait_until(lambda: pair.b.run("ss -Htn state established dst 10.77.0.1"), "it to connect")
    before = pair.pids()
    pair.a.run(f"systemctl kill --signal=CONT {UNIT}")
    await_recovery(pair, before)


@pytest.mark.optin
def test_it_returns_when_the_first_rank_is_back_before_any_knock(pair, serve):
    serve(max_latency="1s", boot_timeout="15s")
    pair.b.run(f"systemctl kill --signal=STOP {UNIT}")
    pair.cut_power("a")
    pair.connect()
    pair.a.run(f"systemctl restart {UNIT}")
    wait_until(lambda: pair.a.run("ss -Htln sport 29501"), "it to listen")
    before = pair.pids()
    pair.b.run(f"systemctl kill --signal=CONT {UNIT}")
    await_recovery(pair, before)


def test_it_returns_when_a_worker_hangs_before_it_joins(pair, serve):
    serve(max_latency="1s", boot_timeout="15s")
    pair.a.run(f"systemctl stop {UNIT}")
    pair.b.run(f"systemctl restart {UNIT}")
    pair.b.run(f"kill -STOP {pair.pids()[1]}")
    pair.a.run(f"systemctl start {UNIT}")
    wait_until(lambda: pair.ask(seconds=2), "a token", 90)
    assert "it had not joined" in pair.b.run("cat /var/lib/fleet/services/m/log/server.log.1")


def test_it_returns_when_the_network_does(pair, serve):
    serve(max_latency="1s")
    before = pair.pids()
    pair.b.run("ip link set eth9 down; sleep 20; ip link set eth9 up")
    await_recovery(pair, before)


@pytest.mark.optin
def test_logs_services_restart_stop_and_start_act_on_every_rank(pair, serve):
    serve()
    lines = inv_json("logs", "--host", "b")["lines"]
    assert "[a] fleet: rank 1 on b has joined" in lines
    assert any(line.startswith("[b] ") and "headless" in line for line in lines)
    rows = inv_json("services")["services"]
    assert [(r["host"], r["rank"], r["state"], r["version"], r["gpus"]) for r in rows] == [
        ("a", 0, "active", "0.32.0", [0]),
        ("b", 1, "active", "0.32.0", [0]),
    ]

    before = pair.pids()
    assert inv_json("restart", "--host", "a")["outcome"] == "restarted"
    assert not set(pair.pids()) & {0} and pair.pids()[1] != before[1]

    inv("stop", "--keep", "--host", "b", "--name", "m")
    assert pair.pids() == [0, 0]
    assert pair.b.run(f"systemctl is-enabled {UNIT}", check=False) == "disabled"
    assert "rank-down" not in codes(audit())

    assert inv_json("start", "--host", "a")["outcome"] == "started"
    assert (pair.ask(), pair.b.run(f"systemctl is-enabled {UNIT}")) == (" Paris.", "enabled")


IMAGE = """
touch /docker && systemctl start docker
mkdir -p /stores/image && cd /stores/image && mkdir -p opt/python/lib usr/local/bin usr/bin
cp -a --parents /opt/{vllm,standins} /opt/python/bin/python3* /opt/python/lib/libpython* .
tar -c --exclude={site-packages,test,__pycache__,'config-*'} /opt/python/lib/python3.* 2>&- | tar -x
cp -L --parents /lib64/ld-* /lib/*/lib{c,m,z}.so.? . && cp /usr/bin/busybox usr/bin/sh
ln -s usr/bin bin && mv /usr/local/bin/gpus usr/local/bin && rm /usr/local/bin/nvidia-smi
tar -c . | docker import --change 'ENV PATH=/opt/vllm/bin:/bin' - localhost/vllm-openai:test
rm -r /stores/image
"""


@pytest.mark.optin
@pytest.mark.parametrize("how", ["in containers", "as user units"])
def test_ranks_of_other_kinds_recover_and_stop_too(pair, serve, private_state, how):
    """Docker has no --gpus here, so the stand-in takes its cards into the image."""
    if how == "in containers":
        for host in pair.hosts.values():
            host.run(f"set -e\n{IMAGE}")
        image = {"image": "localhost/vllm-openai:test"}
        pair.inventory(private_state / "inventory.yaml", image, account="dock")
        kill = ("dock", f"docker kill {UNIT}")
    else:
        pair.inventory(private_state / "inventory.yaml", {"venv": "/opt/vllm"}, account="plain")
        kill = ("plain", f"systemctl --user kill --signal=KILL {UNIT}")
    result = serve()
    assert (result.failure, result.scope) == (None, "user")
    pair.b.login(*kill)
    wait_until(lambda: not pair.ask(seconds=1), "the model to fail")
    wait_until(lambda: pair.ask(seconds=2), "a token", 90)
    assert "because rank 1 on b ended" in said(audit(), "rank-restarted")
    inv("stop", "--host", "a", "--name", "m")
    for host in pair.hosts.values():
        assert host.run("pgrep -f '[v]llm.entrypoints'", check=False) == ""
