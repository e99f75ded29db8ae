"""From a goal to production and back, on real systemd, sudo and llama-server."""

import json
from contextlib import ExitStack

import pytest

import fleet
from tests.support import cli, wholehost
from tests.support.cli import inv, inv_json
from tests.support.lab import generates, post
from tests.support.sshd import wait_until

ENV = "/home/llm/chat.env"
SCRIPT = "/home/llm/serve-chat.sh"


def where(host, account="admin", **service):
    return "--host", "whole", "--inventory", host.inventory(account, probes=[], **service)


def measure(host, *arms, **service):
    return fleet.run_census(host="whole", arms=arms, inventory=where(host, **service)[-1])


def shape(port):
    slots = post(port, "/slots")
    return len(slots), slots[0]["n_ctx"]


def state_of(host, path=ENV):
    listing = host.run(f"stat -c '%U %G %a' {path}; ls -A $(dirname {path}) | grep -v log")
    return host.path(path).read_bytes(), listing


def only_in_production(host, command):
    """A fault of the unit with PARALLEL=2, which no arm has and so no census could see."""
    real = "-v INVOCATION_ID && ! -v FLEET_RUN"
    fault = f"if [[ $PARALLEL == 2 && -e /run/fault && {real} ]]; then {command}; fi"
    text = host.path(SCRIPT).read_text()
    host.write(
        SCRIPT,
        text.replace("\nflags=(", f"\n{fault}\nflags=("),
    )
    host.run("touch /run/fault")


@pytest.mark.optin
def test_want_census_promote_audit_and_rollback(whole_host):
    host = whole_host
    host.run(f"chmod 640 {ENV}")
    before, place = state_of(host), where(host)
    census = inv_json("census", *place, "--want", "2x256")
    assert [arm["name"] for arm in census["arms"]] == ["f16-2x256", "q8_0-2x256", "q4_0-2x256"]
    assert census["recommendation"]["arm"] == "f16-2x256"

    planned = inv_json("--dry", "promote", *place, "--arm", "q8_0-2x256")
    assert (planned["state"], state_of(host)) == ("planned", before)
    promoted = inv_json("promote", *place, "--arm", "q8_0-2x256")
    assert (promoted["state"], promoted["diff"]) == ("applied", planned["diff"])
    assert shape(host.port) == (2, 256)
    [live] = inv_json("status", *place)["promoted"]
    assert (live["service"], live["arm"], live["edited"]) == ("chat", "q8_0-2x256", [])
    expected = before[0].replace(b"PARALLEL=1", b"PARALLEL=2").replace(b"=f16", b"=q8_0")
    assert state_of(host) == (expected, before[1])

    place[-1].write_text(
        json.dumps({**json.loads(place[-1].read_text()), "audit": {"min_disk": "100MiB"}})
    )
    [audited] = inv_json("audit", *place)["hosts"]
    assert audited["findings"] == []

    both = json.loads(place[-1].read_text())
    both["hosts"]["whole"]["services"]["other"] = {"unit": "neighbour", "port": host.neighbour_port}
    place[-1].write_text(json.dumps(both))
    assert (
        inv_json("rollback", *place, env={"FLEET_STATE_DIR": str(host.folder / "new")})["state"]
        == "applied"
    )
    assert (state_of(host), shape(host.port)) == (before, (1, 512))
    assert "no promotion to undo" in inv("rollback", *place, code=3).stderr


def test_a_server_that_dies_with_the_controller_killed_ends_on_the_old_configuration(whole_host):
    host = whole_host
    only_in_production(
        host, "touch /tmp/booting; until [[ -e /tmp/go ]]; do sleep 0.05; done; exit 1"
    )
    before = state_of(host)
    measure(host, "two PARALLEL=2")
    controller = cli.start("promote", *where(host), "--arm", "two")
    wait_until(host.path("/tmp/booting").exists, "the new server", 120)
    assert b"PARALLEL=2" in host.path(ENV).read_bytes()
    controller.kill()
    controller.communicate()
    host.run("touch /tmp/go")

    wait_until(host.generates, "production", 60)
    assert inv_json("attach", *where(host))["windows"][0]["restore"]["state"] == "restored"
    assert (state_of(host), shape(host.port)) == (before, (1, 512))
    assert "no promotion to undo" in inv("rollback", *where(host), code=3).stderr


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("CTX_SIZE=1024", "does not serve 256 tokens a slot"),
        ("touch /tmp/booting; sleep 60", "the runner died"),
    ],
)
def test_a_promotion_that_is_not_verified_is_reverted_and_exits_4(whole_host, fault, reason):
    host = whole_host
    only_in_production(host, fault)
    before = state_of(host)
    measure(host, "two PARALLEL=2")
    controller = cli.start("promote", *where(host), "--arm", "two", "--format", "json")
    if "runner" in reason:
        wait_until(host.path("/tmp/booting").exists, "the new server", 120)
        host.run("read -r pid _ <$(ls /var/lib/fleet/windows/*/runner.pid | tail -1); kill -9 $pid")
    promotion = json.loads(cli.finish(controller, code=4).stdout)
    assert (promotion["state"], promotion["restore"]["state"]) == ("reverted", "restored")
    assert reason in promotion["reason"]
    assert (state_of(host), shape(host.port)) == (before, (1, 512))


def test_a_server_that_was_restarted_while_it_was_verified_is_not_kept(whole_host):
    host = whole_host
    measure(host, "two PARALLEL=2")
    controller = cli.start("promote", *where(host), "--arm", "two", "--format", "json")
    host.run(
        f"""until events=$(grep -l ' serving$' /var/lib/fleet/windows/*/events); do sleep 0.01; done
        read -r runner _ <"${{events%/*}}/runner.pid"; kill -STOP "$runner"; systemctl restart chat
        until curl -sfo /dev/null 127.0.0.1:{host.port}/health; do sleep 0.1; done
        kill -CONT "$runner"
        """
    )
    assert json.loads(cli.finish(controller, code=4).stdout)["state"] == "reverted"
    assert shape(host.port) == (1, 512)


@pytest.mark.optin
def test_what_did_not_fit_or_has_changed_since_is_refused(whole_host):
    host = whole_host
    host.run(f"cp {wholehost.MODEL} /dev/shm/other.gguf")
    measure(host, "big CTX_SIZE=8388608", "two PARALLEL=2", "other MODEL=/dev/shm/other.gguf")
    pid = host.main_pid("chat")

    def refusal(arm):
        return inv("promote", *where(host), "--arm", arm, code=3).stderr

    assert "big is no_fit" in refusal("big")
    host.run("echo >>/dev/shm/other.gguf")
    assert "other.gguf has changed since it was measured" in refusal("other")
    host.run(f"echo '# edited' >>{ENV}")
    assert "env file is not as it was" in refusal("two")
    assert host.main_pid("chat") == pid


@pytest.mark.optin
def test_flags_are_promoted_as_a_drop_in_that_keeps_the_secret_on_the_host(whole_host):
    host = whole_host
    unit = (
        f"[Service]\nUser=llm\nExecStart={wholehost.BINARY} -m {wholehost.MODEL} "
        f"--port {host.port} "
        '--api-key "s3cret 100%%" -t 1 -c 512 -np 1\n[Install]\nWantedBy=multi-user.target\n'
    )
    host.write("/etc/systemd/system/chat.service", unit)
    host.run("systemctl restart chat")
    ask = f"curl -sf -H 'Authorization: Bearer s3cret 100%' 127.0.0.1:{host.port}/props"
    wait_until(lambda: host.run(ask, check=False), "production")
    direct = {"script": None, "env_file": None, "env_file_var": None}
    alias = 'a $(b) 5% \\ "c"'
    measure(host, f"two PARALLEL=2 --alias='{alias}'", **direct)

    done = inv("promote", *where(host, **direct), "--arm", "two")
    props = json.loads(host.run(ask))
    assert (props["total_slots"], props["model_alias"]) == (2, alias)
    assert "s3cret" not in done.stdout + done.stderr
    assert ((done.stdout + done.stderr).count("+[Service]"), "restored" in done.stdout) == (
        1,
        False,
    )
    assert host.run("stat -c %a /etc/systemd/system/chat.service.d/*") == "600"

    assert "the old configuration is back" in inv("rollback", *where(host, **direct)).stdout
    assert json.loads(host.run(ask))["total_slots"] == 1
    assert not host.path("/etc/systemd/system/chat.service.d").exists()


def test_rollback_revives_a_promoted_server_that_has_died_since(whole_host):
    host = whole_host
    only_in_production(host, "exit 1")
    host.run("rm /run/fault")
    measure(host, "two PARALLEL=2")
    inv("promote", *where(host), "--arm", "two")
    host.run("touch /run/fault; systemctl restart chat || true")
    wait_until(lambda: not host.generates(), "production to die")
    # As if a later window had failed to restore it.
    host.run("cd $(ls -d /var/lib/fleet/windows/* | tail -1) && mv state.restored state.failed")
    inv("status", *where(host), code=5)
    assert inv_json("rollback", *where(host))["restore"]["state"] == "restored"
    assert shape(host.port) == (1, 512)


def test_a_rollout_passes_over_unlike_hosts_and_stops_at_the_first_failure(whole_host, tmp_path):
    """Four names for two machines: the same one twice, another, and one that is not there."""
    with ExitStack() as stack:
        other = stack.enter_context(wholehost.whole_host(tmp_path / "other"))
        entries, config = {}, ""
        for name, host in (
            ("first", whole_host),
            ("unlike", other),
            ("again", whole_host),
            ("gone", other),
            ("last", other),
        ):
            text = host.ssh_config.read_text().replace("Host whole", f"Host {name}")
            config += (
                text.replace(f"Port {host.ssh_port}", f"Port {wholehost.free_port()}")
                if name == "gone"
                else text
            )
            services = {"chat": {**host.service, "probes": []}}
            entries[name] = {"ssh": f"admin@{name}", "groups": ["all"], "services": services}
        (tmp_path / "ssh_config").write_text(config)
        inventory = tmp_path / "inventory.yaml"
        inventory.write_text(json.dumps({"ssh_config": "ssh_config", "hosts": entries}))
        fleet.run_census(host="first", arms=["two PARALLEL=2"], inventory=inventory)

        checked = inv_json(
            "preflight", "--group", "all", "--arm", "a", "--inventory", inventory, code=3
        )
        assert [host["ok"] for host in checked["hosts"]] == [True, True, True, False, True]

        rollout = inv_json(
            "promote", "--group", "all", "--arm", "two", "--inventory", inventory, code=4
        )
        states = [host["state"] for host in rollout["hosts"]]
        assert states == ["applied", "skipped", "unchanged", "refused", "not_reached"]
        assert (shape(whole_host.port), shape(other.port)) == ((2, 256), (1, 512))
        assert generates(other.port)


@pytest.mark.optin
def test_backslashes_in_a_unit_reach_an_arm_and_a_promotion_as_production_has_them(whole_host):
    host = whole_host
    escaped = r'-ot "blk\\.(1[0-9])\\.ffn_.*=CPU" --chat-template-kwargs "{\"a\":\"\x41\"}"'
    meant = ["-ot", r"blk\.(1[0-9])\.ffn_.*=CPU", "--chat-template-kwargs", '{"a":"A"}']
    server = f"{wholehost.BINARY} {escaped} -m {wholehost.MODEL} --port {host.port} -t 1 -c 512"
    host.write("/etc/systemd/system/chat.service", f"[Service]\nUser=llm\nExecStart={server}\n")
    host.run("systemctl restart chat")
    wait_until(host.generates, "production")
    direct = {"script": None, "env_file": None, "env_file_var": None}

    [arm] = measure(host, "a --ctx-size=1024", **direct).arms
    inv("promote", *where(host, **direct), "--arm", "a")

    argv = host.path(f"/proc/{host.main_pid('chat')}/cmdline").read_text().split("\0")
    assert (list(arm.argv[1:5]), argv[1:5]) == (meant, meant)
