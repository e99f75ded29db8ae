"""Many hosts, the outputs, silencing, notify and history."""

import fcntl
import json
import shutil
import socket
import time
from pathlib import Path
from threading import Barrier

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fleet.errors import BadInput, Refused
from fleet.host.ssh import SshHost
from fleet.inventory.codes import CODES
from fleet.inventory.schema import Service
from fleet.jobs.audit.history import memory_path, recall
from fleet.jobs.audit.job import last_audit, run_audit
from fleet.jobs.audit.notify import send
from fleet.paths import write_atomically
from fleet.progress import SILENT, Progress
from fleet.records import store
from fleet.records.audit import Mark
from fleet.service.findings import addressed, found
from fleet.service.runtimes import runtime_of
from tests.audit.support import Scripted, codes, completion, said
from tests.support.cli import inv, inv_json
from tests.support.ports import free_port
from tests.support.sshd import Sshd

ODD = 'a "b" \\ [red]|$(x)'
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def server():
    with Scripted() as scripted:
        yield scripted


@pytest.fixture
def one_host(box, server, write_inventory):
    def write(host=None, service=None, **policy):
        services = {"chat": {**server.service, **(service or {})}}
        return write_inventory(
            box.config, {"box": {"services": services, **(host or {})}}, **policy
        )

    return write


def garble(server):
    server.routes["/completion"] = completion("!" * 24)


def test_a_bad_host_costs_only_itself(box, write_inventory, tmp_path):
    stranger = Sshd(tmp_path / "stranger")
    stranger.known_hosts.write_text("")
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        Sshd(
            tmp_path / "stuck", "ForceCommand cat >/dev/null; while echo; do sleep 1; done"
        ) as stuck,
        Sshd(tmp_path / "chatty", "ForceCommand yes") as chatty,
        stranger,
    ):
        stanzas = [
            box.stanza("dead", Port=free_port()),
            box.stanza("mute", Port=mute.getsockname()[1]),
            stuck.stanza("stuck"),
            chatty.stanza("chatty"),
            stranger.stanza("stranger"),
            box.stanza("well"),
        ]
        (tmp_path / "config").write_text("".join(stanzas))
        names = ["well", "dead", "mute", "stuck", "chatty", "stranger"]
        inventory = write_inventory(tmp_path / "config", {name: {} for name in names})
        audit = run_audit(inventory=inventory, timeout=5)
    assert [(host.host, host.state, codes(host)) for host in audit.hosts] == [
        ("dead", "unreachable", {"unreachable"}),
        ("mute", "unreachable", {"unreachable"}),
        ("stuck", "unreachable", {"unreachable"}),
        ("chatty", "unreachable", {"audit-failed"}),
        ("stranger", "unreachable", {"ssh-refused"}),
        ("well", "ok", set()),
    ]
    assert "took the login" in said(audit.hosts[2], "unreachable")
    assert audit.exit_code == 4


@pytest.mark.parametrize(("given", "logins", "hosts"), [({}, 32, 40), ({"parallel": 5}, 5, 5)])
def test_more_hosts_are_audited_at_once_than_log_in(
    box, write_inventory, monkeypatch, given, logins, hosts
):
    under_way, most, together = set(), [], Barrier(hosts, timeout=20)

    def log_in(host, _):
        under_way.add(host)
        most.append(len(under_way))
        time.sleep(0.05)
        under_way.remove(host)

    def run(*_, **__):
        together.wait()
        raise Refused("All were there.")

    monkeypatch.setattr(SshHost, "connect", log_in)
    monkeypatch.setattr(SshHost, "run", run)
    inventory = write_inventory(box.config, {f"h{number}": {} for number in range(40)})
    audit = run_audit(inventory=inventory, **given)
    assert {said(host, "audit-failed") for host in audit.hosts} == {"All were there."}
    assert max(most) <= logins


def test_a_host_gets_one_connection_and_one_script_for_all_its_services(box, write_inventory):
    def counts():
        return box.logins(), box.log.read_text().count("Starting session")

    with Scripted() as one, Scripted() as two:
        garble(two)
        services = {"one": one.service, ODD: two.service}
        before = counts()
        (host,) = run_audit(
            inventory=write_inventory(box.config, {"b": {"services": services}})
        ).hosts
    assert counts() == (before[0] + 1, before[1] + 1)
    assert [(s.name, s.answer) for s in host.services] == [("one", "ok"), (ODD, "garbled")]


@pytest.mark.optin
def test_one_service_can_be_audited_and_the_others_findings_stand(box, write_inventory):
    with Scripted() as one, Scripted() as two:
        garble(two)
        hosts = {"b": {"services": {"one": one.service, "two": two.service}}, "c": {}}
        inventory = write_inventory(box.config, hosts)
        run_audit(inventory=inventory)
        two.asked.clear()
        alone = run_audit(inventory=inventory, service="one")
        assert [[s.name for s in host.services] for host in alone.hosts] == [["one"]]
        assert (alone.exit_code, alone.changes, two.asked) == (0, (), [])
        assert run_audit(inventory=inventory).changes == ()


def test_a_service_that_hangs_the_script_costs_no_other(box, server, write_inventory):
    services = {"hung": {**server.service, "is_active": "sleep 8"}, "well": server.service}
    inventory = write_inventory(box.config, {"box": {"services": services}})
    (host,) = run_audit(inventory=inventory, timeout=8).hosts
    assert [(f.service, f.code) for f in host.findings[:1]] == [("hung", "incomplete")]
    assert [service.answer for service in host.services] == [None, "ok"]


def test_every_format_carries_the_findings_and_odd_names_stay_text(
    box, server, write_inventory, tmp_path
):
    garble(server)
    hosts = {"well": {}, ODD: {"ssh": "box", "services": {"chat": server.service}}}
    inventory, metrics = write_inventory(box.config, hosts), tmp_path / "fleet.prom"
    document = inv_json("audit", "--inventory", inventory, "--prometheus", metrics, code=4)
    assert document["schema"] == 1
    assert [(h["host"], h["state"]) for h in document["hosts"]] == [
        (ODD, "critical"),
        ("well", "ok"),
    ]

    def shown(format):
        return inv("audit", "--last", "--format", format, code=4).stdout

    assert yaml.safe_load(shown("yaml")) == document
    text = shown("text")
    assert f"{ODD}/chat server-garbled" in text
    assert max(map(len, text.splitlines())) <= 80
    assert r'| a "b" \\ \[red\]\|\$(x) | critical | chat | garbled |' in shown("markdown")
    assert shown("prometheus") == metrics.read_text()
    families = {f.name: f.samples for f in text_string_to_metric_families(metrics.read_text())}
    labels = {"host": ODD, "service": "chat", "code": "server-garbled", "severity": "critical"}
    assert (labels, 1) in [(s.labels, s.value) for s in families["fleet_audit_findings"]]
    assert families["fleet_audit_service_decode_tokens_per_second"] == []


def test_the_exit_code_follows_the_threshold(one_host):
    run_audit(inventory=one_host(service={"min_tps": 60}))
    exits = [last_audit(level).exit_code for level in ("info", "warning", "critical", "never")]
    assert exits == [4, 4, 0, 0]


@pytest.mark.parametrize("level", ["fleet", "host", "service"])
def test_a_silenced_finding_is_listed_and_does_not_count(server, one_host, level):
    garble(server)
    silence = {"silence": ["server-garbled"]}
    audit = run_audit(inventory=one_host(**(silence if level == "fleet" else {level: silence})))
    (host,) = audit.hosts
    assert (host.state, audit.exit_code, audit.changes) == ("ok", 0, ())
    assert [each.code for each in host.silenced] == ["server-garbled"]


class TestNotify:
    def test_it_hears_of_each_change_once(self, server, one_host, tmp_path):
        inventory, inbox = one_host(notify="cat >inbox"), tmp_path / "inbox"

        def heard(**options):
            inbox.unlink(missing_ok=True)
            run_audit(inventory=inventory, **options)
            changes = json.loads(inbox.read_text())["changes"] if inbox.exists() else None
            return changes and [(change["change"], change["code"]) for change in changes]

        assert heard() is None
        garble(server)
        assert heard() == [("new", "server-garbled")]
        assert (heard(quick=True), heard()) == (None, None)
        server.routes["/completion"] = completion()
        assert heard() == [("cleared", "server-garbled")]

    @pytest.mark.optin
    def test_what_was_not_delivered_is_sent_again(self, server, one_host):
        garble(server)
        inventory = one_host()
        failed = run_audit(inventory=inventory, notify="echo no route >&2; exit 7").notification
        assert (failed.sent, failed.problem) == (False, "exit 7: no route")
        assert run_audit(inventory=inventory).notification is None
        assert run_audit(inventory=inventory, notify="true").notification.sent
        assert run_audit(inventory=inventory, notify="true").notification is None

    def test_what_came_and_went_while_it_failed_is_sent_and_the_report_says_so(
        self, server, one_host, tmp_path
    ):
        garble(server)
        run_audit(inventory=one_host(notify="false"))
        assert "notify failed" in inv("audit", "--last", code=4).stdout
        server.routes["/completion"] = completion()
        run_audit(inventory=one_host(notify="cat >inbox"))
        new, cleared = json.loads((tmp_path / "inbox").read_text())["changes"]
        assert (new["change"], cleared["change"]) == ("new", "cleared")
        assert (new["at"] < cleared["at"], "corrupt" in new["message"]) == (True, True)

    def test_a_silenced_finding_has_not_cleared(self, server, one_host):
        garble(server)
        run_audit(inventory=one_host())
        (change,) = run_audit(inventory=one_host(silence=["server-garbled"])).changes
        assert change.change == "silenced"

    def test_losing_a_host_clears_none_of_its_findings(self, server, one_host):
        garble(server)
        run_audit(inventory=one_host())
        lost = run_audit(inventory=one_host(host={"ssh": f"box:{free_port()}"}))
        assert [(change.change, change.code) for change in lost.changes] == [("new", "unreachable")]

    def test_a_busy_server_is_not_taken_for_a_mended_one(self, server, one_host):
        garble(server)
        run_audit(inventory=one_host())
        server.routes["/completion"] = (429, {})
        busy = run_audit(inventory=one_host())
        assert (busy.hosts[0].services[0].answer, busy.changes) == ("busy", ())

    def test_a_command_that_hangs_is_ended(self):
        assert send("sleep 600", "{}", None, timeout=0.1).problem == "it ran past 0.1s"


class TestHistory:
    def test_it_is_bounded(self, box, write_inventory):
        inventory = write_inventory(box.config, {"box": {}}, history=2)
        ids = [run_audit(inventory=inventory).run_id for _ in range(4)]
        assert store.run_ids("audit") == [ids[3], ids[2]]

    def test_audits_do_not_overlap(self, box, write_inventory):
        inventory = write_inventory(box.config, {"box": {}})
        run_audit(inventory=inventory)
        with memory_path().with_name("lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with pytest.raises(Refused, match="Another audit is running"):
                run_audit(inventory=inventory)

    def test_a_damaged_memory_is_reported_and_replaced(self, box, write_inventory):
        write_atomically(memory_path(), '{"schema": 1, "ho')
        progress, warnings = Progress(), []
        progress.warn = warnings.append
        for _ in range(2):
            run_audit(inventory=write_inventory(box.config, {"box": {}}), progress=progress)
        assert ["not whole JSON" in warning for warning in warnings] == [True]

    def test_version_1_still_opens(self):
        shutil.copytree(SAMPLES / "audit-v1", store.state_dir() / "audit")
        audit, (host,) = last_audit("warning"), recall(SILENT).hosts.values()
        assert (audit.hosts[0].state, codes(audit.hosts[0])) == ("warning", {"argv-drift"})
        assert audit.hosts[0].services[0].context_per_slot == 512
        assert host.seen == host.told == (Mark(code="argv-drift", service="chat"),)
        assert host.services["chat"].context_per_slot == 512


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": "bxo"}, "Did you mean 'box'"),
        ({"group": "gpu"}, "There is no group 'gpu'"),
        ({"service": "chat"}, "None of these hosts has a service 'chat'"),
        ({"timeout": "soon"}, "--timeout: 'soon' is not a time"),
        ({"timeout": "10ms"}, "too short"),
        ({"parallel": "1000"}, "Use 1 to 200"),
        ({"fail_on": "error"}, "Use info, warning, critical, never"),
        ({"prometheus": "/no/such/fleet.prom"}, "not a folder that you can write to"),
        ({"prometheus": "."}, "not an ordinary file"),
        ({"inventory": None}, "lists no host to audit"),
    ],
)
def test_bad_input_is_refused_before_any_login(box, write_inventory, options, words):
    logins = box.logins()
    with pytest.raises(BadInput, match=words):
        run_audit(**{"inventory": write_inventory(box.config, {"box": {}}), **options})
    assert box.logins() == logins


def test_a_dry_run_shows_the_script_and_does_nothing(box, one_host):
    logins = box.logins()
    document = inv_json("--dry", "audit", "--inventory", one_host())
    assert (document["hosts"], "report_service" in document["script"]) == (["box"], True)
    assert (box.logins(), store.state_dir().exists()) == (logins, False)


def test_every_code_has_a_fix_with_no_placeholder_left():
    for code in CODES:
        fix = addressed(
            found(code, "x"), "gpu-1", "chat", runtime_of(Service(unit="chat", port=1)).hints()
        ).fix
        assert "{" not in fix
