"""One model on two hosts, over real SSH and systemd. The engine and the cards are stand-ins."""

import subprocess
import sys

import pytest

from fleet.errors import BadInput, Refused
from fleet.inventory import load
from fleet.progress import Progress
from tests.serve.support import add_to_entry, amend_model, flag, stop_model
from tests.standins.engines import install_on_host
from tests.support.cli import ROOT, inv, inv_json
from tests.support.sshd import wait_until

UNIT = "fleet-serve-m"


def test_a_group_is_served_listed_once_and_stopped_from_either_host(pair):
    pair.b.gpus("H100", 2).add_process(0, 4242, 30_000)
    pair.b.run("chmod 1777 /usr/local/bin/gpus")
    pair.a.write("/srv/key", "sk-only-on-the-first\n")
    command = ("serve", "--group", "both", "--model", "/srv/tiny", "--name", "m")
    command += ("--api-key-file", "/srv/key")
    result = inv_json(*command)

    assert (result["outcome"], result["smoke"]["status"]) == ("started", "pass")
    assert (result["nodes"], result["pipeline_parallel"], result["tensor_parallel"]) == (2, 2, 1)
    first, second = result["ranks"]
    assert [[gpu["index"] for gpu in rank["gpus"]] for rank in (first, second)] == [[0], [1]]
    assert (second["interface"], second["env"]["VLLM_HOST_IP"]) == ("eth9", "10.77.0.2")
    assert (flag(second["argv"], "--master-addr"), second["argv"][-1]) == (
        "10.77.0.1",
        "--headless",
    )
    assert "port 29501 of every address of a" in result["warnings"][-1]
    assert pair.b.run("grep -rl sk-only /var/lib/fleet /etc/systemd", check=False) == ""
    assert [h.run(f"systemctl is-enabled {UNIT}") for h in pair.hosts.values()] == ["enabled"] * 2
    assert (load().host("a").services["m"].workers, load().host("b").services) == (("b",), {})

    before = pair.pids()
    assert "m runs on a, b already" in inv(*command).stdout
    alone = inv("serve", "--host", "b", "--model", "/srv/tiny", "--name", "m", code=3)
    assert "spans 2 hosts" in alone.stderr
    for host in ("a", "b"):
        assert "spans 2 hosts" in inv("census", "--host", host, "--arm", "x -x", code=3).stderr
    assert "it is rank 1 of" in inv_json("adopt", "--host", "b", code=4)["left_out"][0]["reason"]
    assert pair.pids() == before

    assert "Removed m from b, a." in inv("stop", "--host", "b", "--name", "m").stdout
    assert (pair.traces(), load().host("a").services) == ([], {})


def test_what_differs_between_the_hosts_is_refused_by_name_with_nothing_started(
    pair, serve, monkeypatch
):
    def refusal(**options):
        with pytest.raises(Refused) as refused:
            serve(**options)
        return str(refused.value)

    install_on_host(pair.b, "vllm", "0.31.0")
    assert "a has 0.32.0, b has 0.31.0" in refusal()

    cards = pair.b.gpus("H100", 2)
    cards.add_process(1, 4242, 30_000)
    assert "b: 1 × NVIDIA H100 80GB HBM3 free (GPU 1: in use by" in refusal(tensor_parallel=4)

    monkeypatch.setattr("fleet.jobs.serve.nodes.network.REACH_S", 1)
    pair.b.run("""nft add table inet wall
        nft 'add chain inet wall in { type filter hook input priority 0; }'
        nft add rule inet wall in tcp dport 29501 reject with tcp reset""")
    assert "a: It cannot reach b at 10.77.0.2:29501 (Connection refused)" in refusal()
    assert "no IPv4 address on b (has " in refusal(interface="rank0")

    pair.b.run(
        "printf x | dd of=/srv/tiny/model.safetensors conv=notrunc bs=1 status=none "
        "seek=$(($(stat -c %s /srv/tiny/model.safetensors) - 1))"
    )
    assert "on b are not those on a: they differ in model.safetensors" in refusal()
    assert pair.traces() == []


def test_a_missing_card_and_another_kind_of_build_name_their_host(pair, serve):
    pair.b.gpus("H100", 1)
    with pytest.raises(BadInput, match=r"^b: --gpus: the host has no GPU 1"):
        serve(gpus="1")

    for host, build in ((pair.a, "cpu"), (pair.b, "cu130")):
        host.write(
            "/srv/site/torch-2.dist-info/METADATA", f"Name: torch\nVersion: 2.13.0+{build}\n"
        )
        host.run("sed -i 's|PYTHONPATH=|&/srv/site:|' /opt/vllm/bin/python3")
    with pytest.raises(Refused, match="built for: a has cpu, b has nvidia"):
        serve()


def test_the_ranks_port_is_chosen_again_after_a_download(pair, serve, monkeypatch):
    def download(sources, progress):
        listener = "systemd-socket-activate --listen 29501 true"
        pair.b.run(f"systemd-run --unit fleet-test-user {listener}")
        wait_until(lambda: pair.b.run("ss -Hltn sport = 29501"), "the port to be taken")
        return True

    monkeypatch.setattr("fleet.jobs.serve.procedure.bring_to_hosts", download)
    result = serve()
    assert (result.outcome, result.master_port, pair.ask()) == ("started", 29502, " Paris.")


@pytest.mark.parametrize(
    ("mode", "blamed"),
    [
        pytest.param("dead-1", "Rank 1 on b: vLLM died while it booted", marks=pytest.mark.optin),
        ("late-1", "Rank 1 on b: vLLM died while it booted"),
        pytest.param("dead-0", "Rank 0 on a: vLLM died", marks=pytest.mark.optin),
    ],
)
def test_a_rank_that_dies_while_booting_is_quoted_and_nothing_is_left(pair, serve, mode, blamed):
    result = serve(env=[f"STANDIN_MODE={mode}"])
    assert (result.outcome, result.exit_code) == ("withdrawn", 4)
    assert result.failure.startswith(blamed)
    assert f"rank {mode[-1]} was told to die" in result.failure
    assert result.failure.count("Rank") == 1
    assert (pair.traces(), load().host("a").services) == ([], {})


@pytest.mark.optin
def test_what_was_replaced_comes_back_and_is_put_back_in_its_balancer(pair, serve, private_state):
    serve(host="a", context_length=128)
    pair.a.run("rm -f /tmp/lb")
    balancer = {"drain": "echo out >>/tmp/lb", "undrain": "echo in >>/tmp/lb"}
    add_to_entry(private_state / "inventory.yaml", "a", **balancer, drain_timeout="1s")
    unit = pair.a.path(f"/etc/systemd/system/{UNIT}.service")
    single = unit.read_text()

    failed = serve(env=["STANDIN_MODE=dead-1"])
    assert (failed.outcome, failed.restore.state, failed.exit_code) == ("reverted", "restored", 4)
    assert (pair.ask(), unit.read_text()) == (" Paris.", single)
    assert pair.b.run("ls /var/lib/fleet/services") == ""
    assert pair.a.run("cat /tmp/lb").split() == ["out", "in"]

    assert serve(context_length=128).outcome == "replaced"
    spread = unit.read_text()
    failed = amend_model(host="b", name="m", env=["STANDIN_MODE=garbage"])
    assert (failed.outcome, failed.restore.state) == ("reverted", "restored")
    assert (pair.ask(), unit.read_text()) == (" Paris.", spread)

    changed = amend_model(host="a", name="m", tensor_parallel=2)
    assert (changed.outcome, changed.context_length, changed.tensor_parallel) == (
        "replaced",
        128,
        2,
    )
    assert "--- fleet-serve-m.service on b" in changed.diff
    assert pair.a.run("cat /tmp/lb").split() == ["out", "in"] * 4
    assert not [trace for trace in pair.traces() if "/run/" in trace or ".next" in trace]
    assert stop_model(host="a", name="m").workers == ("b",)


USER_AND_GATEWAY = f"""
systemd-run --unit fleet-test-user bash -c \\
    'exec 3<>/dev/tcp/127.0.0.1/8000; while printf x >&3; do sleep 0.05; done'
printf '%s\\n' [Unit] Requires={UNIT}.service [Service] Type=oneshot RemainAfterExit=yes \\
    'ExecStart=/usr/bin/mkdir /srv/only-once' >/etc/systemd/system/fleet-test-gateway.service
systemctl start fleet-test-gateway
"""
"""A request that never ends, and a dependent unit that starts only once."""


def test_a_workers_cut_request_and_its_failed_dependent_are_reported(pair, serve, private_state):
    serve(host="b")
    add_to_entry(private_state / "inventory.yaml", "b", drain_timeout="1s")
    pair.b.run(USER_AND_GATEWAY)

    result = serve()
    assert (result.outcome, result.requests.cut, result.exit_code) == ("replaced", 1, 5)
    assert any(each.startswith("b: 1 request in flight was cut") for each in result.warnings)
    assert result.restore.proof.startswith("on b, production is back, but fleet-test-gateway")
    assert (result.restore.repair, pair.ask()) == ("fleet restore --host b", " Paris.")


def test_a_group_holds_its_locks_reverts_a_lost_key_and_reports_a_failed_undrain(
    pair, serve, private_state
):
    class Rival(Progress):
        locked = None

        def step(self, text):
            if text == "Starting the new configuration":
                take = "flock --nonblock /run/lock/fleet-window true || echo locked"
                self.locked = [host.run(take) for host in pair.hosts.values()]

    pair.a.write("/srv/key", "sk-only-on-the-first\n")
    rival, closed = Rival(), {"bind": "0.0.0.0", "api_key_file": "/srv/key"}
    assert serve(**closed, progress=rival).outcome == "started"
    assert rival.locked == ["locked", "locked"]

    add_to_entry(private_state / "inventory.yaml", "a", drain="true", undrain="false")
    result = serve(**closed, env=["STANDIN_MODE=keyless"])
    assert (result.outcome, pair.ask()) == ("reverted", None)
    assert "it answered a request with no key" in result.failure
    assert (result.restore.state, result.restore.drained, result.exit_code) == ("restored", True, 5)
    assert "generated a token. It is still drained: `undrain` failed" in result.restore.proof
    for host, pid in zip(pair.hosts.values(), pair.pids(), strict=True):
        assert "keyless" not in host.run(f"cat /proc/{pid}/environ; systemctl cat {UNIT}")


DYING_CONTROLLER = """
import os, sys
from fleet.jobs.serve.job import serve_model
from fleet.window import actions, change, group, watch
change.ANSWER_S = 6

def until(host, window, question, word):
    if (host.name, question) == (sys.argv[1], "verdict"):
        os.kill(os.getpid(), 9)
    actions.answer(host, window, question, word)

group.answer = watch.answer = until
serve_model(host=["a", "b"], model="/srv/tiny", name="m", context_length=sys.argv[2])
"""


def has_a_window(host):
    return bool(host.run("systemctl list-units --plain --no-legend 'fleet-window-*'"))


def killed_before_telling(host, context="128"):
    done = subprocess.run([sys.executable, "-c", DYING_CONTROLLER, host, context], cwd=ROOT)
    assert done.returncode == -9


def test_a_controller_killed_before_the_verdict_leaves_no_rank(pair):
    killed_before_telling("a")
    assert all(pair.pids())
    wait_until(lambda: not pair.traces(), "both hosts to undo the launch")


def test_a_controller_killed_after_the_first_ranks_verdict_leaves_them_all(pair, serve):
    killed_before_telling("b")
    before = pair.pids()
    wait_until(lambda: not has_a_window(pair.b), "the worker to decide")
    assert (pair.pids(), pair.b.run(f"systemctl is-enabled {UNIT}")) == (before, "enabled")
    assert serve(context_length=128).outcome == "unchanged"
    assert load().host("a").services["m"].workers == ("b",)

    killed_before_telling("a", context="64")
    wait_until(lambda: not any(map(has_a_window, pair.hosts.values())), "undo")
    assert pair.ask() == " Paris."
    for host, pid in zip(pair.hosts.values(), pair.pids(), strict=True):
        assert "--max-model-len 128" in host.run(f"tr '\\0' ' ' </proc/{pid}/cmdline")
