"""Both promises: what was released keeps working, and what it stored still opens whole."""

import json

import pytest

import fleet
from fleet.records import store
from tests.support import released
from tests.support.cli import ROOT
from tests.support.lab import generates, post
from tests.support.ports import free_port
from tests.support.released import FIRST, SECOND, Checkout, lost
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL

NEW = Checkout(ROOT)
ENV_FILE = "/home/llm/chat.env"
UNIT = "/etc/systemd/system/chat.service"


def short(commit):
    return commit[:7]


@pytest.fixture(
    scope="module", params=[pytest.param(FIRST, marks=pytest.mark.optin), SECOND], ids=short
)
def old(request, tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("released"), request.param)


def where(host, **service):
    """The host's disk is tiny, which is not what these audits are about."""
    path = host.inventory(**{"probes": [], **service})
    path.write_text(json.dumps({**json.loads(path.read_text()), "audit": {"min_disk": 0}}))
    return "--host", "whole", "--inventory", path


def shape(host):
    slots = post(host.port, "/slots")
    return len(slots), slots[0]["n_ctx"]


def argv(host):
    return host.path(f"/proc/{host.main_pid('chat')}/cmdline").read_text().split("\0")[:-1]


def configuration(host):
    """The name, owner, mode and content of all that a promotion may touch."""
    found = f"find {UNIT}* /home/llm/*.env* /home/llm/*.sh*"
    return host.run(f"{found} -printf '%p %u %g %m\\n' -type f -exec sha256sum {{}} \\; | sort")


def missing_keys(before, now):
    return [key for key in before if key not in now]


@pytest.mark.parametrize("old", [FIRST, SECOND], indirect=True, ids=short)
def test_every_task_flag_and_exported_name_is_kept(old):
    before = old.interface()
    assert before["tasks"]["census"]["--arm"] == {"kind": "list"}
    assert before["api"]["Census"]["arms"][".verdict"]["may be no_fit"]
    if old.commit == FIRST:
        # One host is still all that it needs.
        before["tasks"]["serve"]["--host"]["kind"] = "list"
        before["api"]["serve_model"]["required"].remove("host")
    # The default is now more hosts at a time, and as many logins as before.
    del before["tasks"]["audit"]["--parallel"]["default"]
    del before["api"]["run_audit"]["defaults"]["parallel"]
    assert lost(before, NEW.interface()) == []


@pytest.mark.parametrize(
    ("now", "places"),
    [
        ({"a": [{"b": 1, "more": 2}], "c": None, "more": 3}, []),
        ({"a": [{"b": 1}]}, ["/c is gone"]),
        ({"a": [{"b": 2}], "c": None}, ["/a/0/b was 1, and is 2"]),
        ({"a": [], "c": None}, ["/a was [{'b': 1}], and is []"]),
        ({"a": [{"b": 1}], "c": 0}, ["/c was None, and is 0"]),
    ],
)
def test_a_document_may_gain_keys_and_lose_nothing(now, places):
    assert lost({"a": [{"b": 1}], "c": None}, now) == places


def test_an_old_census_and_promotion_of_an_env_file(whole_host, old):
    host, place = whole_host, where(whole_host)
    host.run(f"chmod 640 {ENV_FILE}")
    original = configuration(host)
    arms = ("--arm", "two PARALLEL=2", "--arm", "long CTX_SIZE=1024")
    census = old.fleet("census", *place, *arms, "--probes", "chat")
    promoted = old.fleet("promote", *place, "--arm", "two")
    listed = old.fleet("runs")
    status = old.fleet("status", *place)
    assert (shape(host), len(status["windows"])) == ((2, 256), 2)

    assert lost(census, NEW.fleet("report", "--run", census["run_id"])) == []
    assert lost(listed, NEW.fleet("runs")) == []
    assert lost(status, NEW.fleet("status", *place)) == []

    undone = NEW.fleet("rollback", *place)
    assert (undone["state"], undone["measured_in"]) == ("applied", census["run_id"])
    assert (configuration(host), shape(host)) == (original, (1, 512))

    text = host.path(ENV_FILE).read_text()
    again = NEW.fleet("promote", *place, "--arm", "long")
    assert (again["state"], missing_keys(promoted, again)) == ("applied", [])
    assert host.path(ENV_FILE).read_text() == text.replace("CTX_SIZE=512", "CTX_SIZE=1024")
    assert shape(host) == (1, 1024)


@pytest.mark.optin
def test_an_old_census_and_promotion_of_a_unit_with_literal_flags(whole_host, old):
    host = whole_host
    server = f'{BINARY} -m {MODEL} --port {host.port} --alias "a b" -t 1 -c 512 -np 1'
    host.write(UNIT, f"[Service]\nUser=llm\nExecStart={server}\n")
    host.run("systemctl restart chat")
    wait_until(host.generates, "production")
    place = where(host, script=None, env_file=None, env_file_var=None)
    original, started_as = configuration(host), argv(host)
    arms = ("--arm", "two --parallel=2", "--arm", "long --ctx-size=1024")
    census = old.fleet("census", *place, *arms)
    old.fleet("promote", *place, "--arm", "two")
    assert (shape(host), host.path(f"{UNIT}.d").is_dir()) == ((2, 256), True)

    assert lost(census, NEW.fleet("report")) == []
    assert NEW.fleet("rollback", *place)["state"] == "applied"
    assert (configuration(host), argv(host)) == (original, started_as)

    assert NEW.fleet("promote", *place, "--arm", "long")["state"] == "applied"
    assert (shape(host), post(host.port, "/props")["model_alias"]) == ((1, 1024), "a b")
    others = [word for word in started_as if word not in ("-c", "512")]
    assert [word for word in argv(host) if word not in ("-c", "--ctx-size", "1024")] == others


@pytest.mark.optin
def test_an_old_served_model_and_audit(whole_host, old):
    host, place, port = whole_host, where(whole_host), free_port()
    inventory = place[-1]
    host.run(f"ln -s {BINARY} /usr/local/bin/; systemctl disable --quiet chat")
    model = ("--model", MODEL, "--name", "m", "--port", port, "--context-length", "256")
    serve = ("serve", *place, *model, "--engine-args", "--threads 1")
    served = old.fleet(*serve)
    pid = host.main_pid(served["unit"])
    audit = old.fleet("audit", *place, "--quick", code=4)
    assert [(c["change"], c["code"]) for c in audit["changes"]] == [("new", "unit-not-enabled")]

    stored = store.load_run("audit", audit["run_id"], fleet.Audit)
    assert lost(audit, stored.model_dump(mode="json")) == []
    assert lost(served, fleet.Serving.model_validate(served).model_dump(mode="json")) == []

    # Only the old audit's history can say that this has cleared.
    host.run("systemctl enable --quiet chat")
    later = NEW.fleet("audit", *place, "--quick")
    assert [(c["change"], c["code"]) for c in later["changes"]] == [("cleared", "unit-not-enabled")]
    assert missing_keys(audit, later) == missing_keys(audit["hosts"][0], later["hosts"][0]) == []
    assert {each["name"] for each in later["hosts"][0]["services"]} == {"chat", "m"}

    same = NEW.fleet(*serve)
    assert (same["outcome"], missing_keys(served, same)) == ("unchanged", [])
    assert host.main_pid(served["unit"]) == pid

    NEW.fleet("stop", *place, "--name", "m")
    assert (generates(port), host.generates()) == (False, True)
    assert host.run("find /etc/systemd /var/lib/fleet/services -name '*serve-m*' -o -name m") == ""
    assert served["unit"].removesuffix(".service") not in inventory.read_text()


@pytest.mark.parametrize("old", [SECOND], indirect=True, ids=short)
def test_an_old_window_is_aborted_while_it_runs_and_repaired_once_it_has_failed(whole_host, old):
    host = whole_host
    host.run("sed -i '2i [[ ! -e /tmp/broken ]] || exit 1' /home/llm/serve-chat.sh")
    marks = {"drain": "touch /tmp/drained", "undrain": "rm /tmp/drained"}
    place = where(host, command="touch /tmp/holding; sleep 600", boot_timeout="20s", **marks)
    [window] = old.fleet("census", *place, "--arm", "held", "--detach")["windows"]
    wait_until(host.path("/tmp/holding").exists, "the arm", 120)
    assert "since 20" in str(NEW.fleet("census", *place, "--arm", "other", code=3))

    host.run("touch /tmp/broken")
    census = NEW.fleet("abort", *place, code=5)
    assert (census["run_id"], census["restore"]["state"]) == (window["run_id"], "failed")
    assert lost(old.fleet("status", *place, code=5), NEW.fleet("status", *place, code=5)) == []
    assert (host.generates(), host.path("/tmp/drained").exists()) == (False, True)

    host.run("rm /tmp/broken")
    assert NEW.fleet("restore", *place)["unrestored"] == []
    assert (host.generates(), host.path("/tmp/drained").exists()) == (True, False)
