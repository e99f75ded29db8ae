"""Hosts that are not what a window would assume. Each test has several cases on one host."""

import json

import pytest

from tests.support import cli
from tests.support.cli import inv, inv_json
from tests.support.lab import post
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL
from tests.units.support import NO_SCRIPT, gives_a_token, server_pid, where

ENV = "/home/llm/chat.env"
SCRIPT = "/home/llm/serve-chat.sh"
DROP_IN = "/etc/systemd/system/chat.service.d/case.conf"
ARM = ("--arm", "two PARALLEL=2")


@pytest.fixture
def host(whole_host):
    whole_host.run("systemctl stop neighbour")
    return whole_host


def restart(host, key=""):
    host.run("systemctl daemon-reload; systemctl restart chat")
    wait_until(lambda: gives_a_token(host, key), "production")


def refusal(host, *options, account="admin", **service):
    pid = server_pid(host)
    report = inv_json("census", *where(host, account, **service), *ARM, *options, code=3)
    assert server_pid(host) == pid
    return " ".join(f"{each['message']} {each['fix']}" for each in report["problems"])


def critical(host, account="admin"):
    audit = inv_json("audit", *where(host, account), "--quick", "--timeout", "90s", code=None)
    findings = audit["hosts"][0]["findings"]
    return " ".join(f["message"] for f in findings if f["severity"] == "critical")


def test_what_could_not_start_again_is_never_stopped(host):
    host.run("mkdir /srv/{logs,data}; touch /srv/{env,key,flag}; cp /bin/true /srv/prepare")
    host.write(
        DROP_IN,
        "[Service]\nEnvironmentFile=/srv/env\nExecStartPre=/srv/prepare\n"
        "StandardOutput=append:/srv/logs/chat\nReadWritePaths=/srv/data\n"
        "ExecStartPre=/usr/bin/test -e /srv/flag\nLoadCredential=key:/srv/key\n",
    )
    restart(host)
    assert critical(host) == ""
    for name, said in (("data", "mounts"), ("key", "credentials"), ("flag", "ExecStartPre=")):
        host.run(f"mv /srv/{name} /srv/away")
        assert said in critical(host)
        host.run(f"mv /srv/away /srv/{name}")

    host.run("rm -r /srv/{env,prepare,logs}")
    for found in (refusal(host), critical(host, "limited")):
        for said in ("EnvironmentFile= /srv/env", "/srv/prepare", "StandardOutput= /srv/logs"):
            assert said in found
    assert host.run("systemctl list-units --all --no-legend 'fleet-look*'") == ""


def test_an_edit_that_systemd_has_not_loaded_and_a_transient_unit_are_refused(host):
    host.run("sed -i s/^User=.*/User=nobody-at-all/ /etc/systemd/system/chat.service")
    assert "nobody-at-all" in refusal(host)
    assert "nobody-at-all" in critical(host)

    server = f"{BINARY} -m {MODEL} --port {host.port} -t 1 -c 512"
    host.run(f"systemctl stop chat; systemd-run --unit once {server}")
    wait_until(host.generates, "production")
    assert "transient" in refusal(host, unit="once", **NO_SCRIPT)


def test_drift_a_slow_stop_and_a_server_that_would_outlive_its_unit_are_refused(host):
    host.run(f"sed -i s/CTX_SIZE=512/CTX_SIZE=256/ {ENV}")
    assert "--ctx-size 512 -> --ctx-size 256" in refusal(host)
    assert inv_json("preflight", *where(host), *ARM, "--accept-drift")["ok"]

    host.run(f"sed -i 's/^exec //' {SCRIPT}; echo true >>{SCRIPT}")
    host.write(DROP_IN, "[Service]\nKillMode=process\nExecStopPost=/bin/sleep 0.1\n")
    restart(host)
    said = refusal(host, "--max-downtime", "15s")
    assert "would leave the server running" in said
    assert "longer to stop than the limit" in said


def test_a_server_that_outlived_its_stop_is_no_proof_of_a_restore(host):
    host.run(f"sed -i 's/^exec //' {SCRIPT}; echo sleep 600 >>{SCRIPT}")
    host.write(DROP_IN, "[Service]\nKillMode=process\nExecStop=/bin/kill $MAINPID\n")
    host.run(f"sed -i 's/2>&1$/2>\\&1 || true/' {SCRIPT}")
    restart(host)
    pid = server_pid(host)
    census = inv_json("census", *where(host), *ARM, "--max-downtime", "12s", code=5)
    assert census["restore"]["state"] == "failed"
    assert f"process {pid}" in census["restore"]["proof"]


def test_a_promotion_opens_nothing_unasked_and_names_what_it_touches(host):
    host.run(f"""sed -i 's/"${{flags\\[@\\]}}"/& $EXTRA_ARGS/' {SCRIPT}""")
    host.run(f"echo 'EXTRA_ARGS=\"--api-key s3cret-key --alias chat\"' >>{ENV}")
    host.write("/etc/systemd/system/other.service", f"[Service]\nExecStart={SCRIPT} {ENV}\n")
    host.run("systemctl add-wants --quiet multi-user.target other")
    restart(host, "s3cret-key")
    place = where(host)
    [arm] = inv_json("census", *place, "--arm", "open EXTRA_ARGS=--metrics")["arms"]
    assert "it loses production's --api-key, --alias" in arm["warnings"]

    assert "without its API key" in inv("promote", *place, "--arm", "open", code=3).stderr
    assert not host.generates()
    done = inv_json("promote", *place, "--arm", "open", "--allow-open")
    assert any(f"{ENV} is also read by other" in warning for warning in done["warnings"])
    assert (host.generates(), "s3cret" in json.dumps(done)) == (True, False)

    host.run("systemctl stop chat")
    assert "not running" in inv("promote", *place, "--arm", "open", code=3).stderr


def test_a_new_server_that_lets_strangers_in_is_reverted_and_a_hand_edit_is_kept(host):
    real = "[[ $PARALLEL == 2 && -v INVOCATION_ID && ! -v FLEET_RUN ]]"
    fault = f"if {real}; then unset LLAMA_API_KEY; echo '# mine' >>{ENV}; fi"
    host.write(SCRIPT, host.path(SCRIPT).read_text().replace("\nflags=(", f"\n{fault}\nflags=("))
    host.run(f"echo 'export LLAMA_API_KEY=s3cret-key' >>{ENV}; chown llm {ENV}")
    restart(host, "s3cret-key")
    before, place = host.path(ENV).read_bytes(), where(host)
    inv("census", *place, *ARM)

    done = inv("promote", *place, "--arm", "two", code=4)

    assert "with no key" in " ".join(done.stdout.split())
    assert (host.path(ENV).read_bytes(), host.generates()) == (before, False)
    kept = host.run(f"ls {ENV}.edited-*")
    assert host.path(kept).read_text().endswith("# mine\n")
    assert kept in "".join(done.stderr.split())


def test_arms_run_from_one_snapshot_keep_secrets_and_name_what_stops_too(host, private_state):
    secrets = {
        "hf_token": "hf_lowerCase1",
        "HF_TOKEN_READ": "hf_readOnly22",
        "API_KEY_2": "second-key-333",
        "PROXY": "http://user:pa55w0rd-4@127.0.0.1:9/",
    }
    lines = "".join(f"{name}={value}\n" for name, value in secrets.items())
    host.write(ENV, host.path(ENV).read_text() + lines)
    host.run(f"sed -i 's/^set -euo/set -xeuo/' {SCRIPT}")
    restart(host)
    host.write(
        "/etc/systemd/system/job.service",
        "[Unit]\nRequires=chat.service\n[Service]\nType=oneshot\nExecStart=sleep 600\n",
    )
    host.run(
        "systemctl start --no-block job; systemd-run -u bound -p BindsTo=chat.service sleep 600"
    )
    edit = f"sudo sed -i s/CTX_SIZE=512/CTX_SIZE=768/ {ENV}"

    census = inv_json("census", *where(host, command=edit), "--arm", "one", *ARM)

    assert [arm["served"]["context_per_slot"] for arm in census["arms"]] == [512, 256]
    assert all("512" in arm["argv"] for arm in census["arms"])
    [ended] = [warning for warning in census["warnings"] if "not be run again" in warning]
    assert ("job.service" in ended, "bound.service" in ended) == (True, True)
    stored = b"".join(path.read_bytes() for path in private_state.rglob("*") if path.is_file())
    assert b"+ THREADS=1" in stored
    assert [s for s in (b"lowerCase1", b"readOnly22", b"key-333", b"pa55w0rd") if s in stored] == []
    inv("status", *where(host))


def test_an_edit_while_a_promotion_waits_is_not_overwritten(host):
    host.run(f"printf 'PARALLEL=2\\nCTX_SIZE=16384\\n' >>{ENV}")
    restart(host)
    place = where(host)
    inv("census", *place, "--arm", "small CTX_SIZE=512")
    pid = server_pid(host)
    body = json.dumps({"prompt": "Once", "n_predict": 8000, "ignore_eos": True, "stream": True})
    host.run(f"systemd-run -u client curl -sN 127.0.0.1:{host.port}/completion -d '{body}'")
    controller = cli.start("promote", *place, "--arm", "small", "--wait-idle", "2m")
    waiting = "grep -l waiting /var/lib/fleet/windows/*/events"
    wait_until(lambda: host.run(waiting, check=False), "the wait", 120)
    host.run(f"echo '# mine' >>{ENV}; systemctl stop client")

    assert "changed after it was read" in cli.finish(controller, code=3).stderr
    assert (host.path(ENV).read_text().endswith("16384\n# mine\n"), server_pid(host)) == (True, pid)


def test_an_account_with_sudo_sees_and_undoes_what_another_did(host):
    host.spare_logouts()
    host.manage_by_commands("plain")
    first, second = where(host, "plain"), where(host, "admin")
    inv("census", *first, *ARM)
    inv("promote", *first, "--arm", "two")
    last = "cd $(ls -d /home/plain/.local/state/fleet-host/windows/* | tail -1)"
    host.login("plain", f"~/chatctl stop; {last} && mv state.restored state.down")

    inv("status", *second, code=5)
    assert inv_json("restore", *second)["unrestored"] == []
    assert len(post(host.port, "/slots")) == 2

    assert inv_json("rollback", *second)["state"] == "applied"
    assert len(post(host.port, "/slots")) == 1
    assert host.run(f"ps -o user= -p {server_pid(host)}") == "plain"
