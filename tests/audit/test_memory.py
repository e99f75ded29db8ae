"""What an audit makes of earlier audits and of fleet's own windows. All states are synthetic."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from fleet.cli.views.audit import audit_page
from fleet.cli.views.page_markdown import markdown_page
from fleet.inventory.schema import AuditPolicy, HostEntry
from fleet.jobs.audit.changes import changes, standing
from fleet.jobs.audit.judge import Expected, Observed, judge
from fleet.jobs.audit.sightings import findings_since, prune_audits
from fleet.records import store
from fleet.records.audit import Audit, HostAudit, Mark
from fleet.records.audit_history import HostHistory
from fleet.records.window import WindowSummary
from fleet.service.findings import addressed, found
from fleet.values import updated
from fleet.window.handle import Event, Window, Windows
from tests.audit.support import codes, completion, said, slots
from tests.audit.test_rules import ARGV, command, reply, seen, words
from tests.support.cli import inv

NOW = datetime.now(UTC)
NO_WINDOW = Windows((), locked=False, holder=None)
LOADING = {"reply health": reply(503)}


def serving(context=4096):
    return {"reply health": reply(200), "reply slots": reply(200, slots(0, context=context))}


def summary(**changes):
    usual = {"run_id": "r1", "job": "census", "service": "chat", "guard": "system"}
    who = {"operator": "ops@desk", "account": "admin", "opened_at": NOW, "lifetime_s": 600}
    return WindowSummary(**usual | who | changes)


class Auditor:
    def __init__(self):
        self.memory = HostHistory()

    def __call__(
        self, sections, windows=NO_WINDOW, *, restarts=0, minutes=0, accept=False, **service
    ):
        state = seen(sections, {"NRestarts": restarts, "SubState": "dead"}, **service)
        entry, at = HostEntry(services={"chat": state.service}), NOW + timedelta(minutes=minutes)
        expected = Expected("a", entry, AuditPolicy(), self.memory, {}, at, accept=accept)
        observed = Observed({"chat": state}, {}, state.host, windows, NOW.timestamp(), quick=True)
        host, self.memory = judge(expected, observed)
        return host


@pytest.fixture
def audit():
    return Auditor()


def test_a_server_that_dies_late_in_every_boot_is_critical(audit):
    assert "crash-loop" not in codes(audit(LOADING, restarts=1))
    assert audit(LOADING, restarts=2).state == "critical"
    audit(serving(), restarts=7)
    assert audit(LOADING, restarts=8).state == "warning"
    assert "crash-loop" in codes(audit(LOADING, restarts=9))


def test_so_is_one_whose_restarts_nothing_counts(audit):
    assert [audit(LOADING, minutes=n).state for n in (0, 1, 15)] == ["warning"] * 2 + ["critical"]
    audit(serving(), minutes=30)
    assert audit(LOADING, minutes=45).state == "warning"


@pytest.mark.parametrize(
    ("holder", "explained"),
    [
        (summary(), True),
        (summary(service="under-another-name", port=8080), True),
        (summary(service="other", port=1, dependents=["chat.service"]), True),
        (None, True),
        (summary(service="other", port=1), False),
    ],
)
def test_a_window_explains_only_what_it_stops(audit, holder, explained):
    host = audit({"state": "inactive"}, Windows((), locked=True, holder=holder))
    assert ("unit-down" not in codes(host)) == explained


@pytest.mark.parametrize(("kept_at", "is_news"), [(905, False), (500, True)])
def test_a_promotion_is_no_change_unless_somebody_restarted_it_since(audit, kept_at, is_news):
    events = (Event(kept_at - 10, "opened", ""), Event(kept_at, "kept", ""))
    promotion = Window(summary(job="promote"), "/w", "restored", False, True, 1000, events)
    windows = Windows((promotion,), locked=False, holder=None)
    audit(serving())
    assert ("changed" in codes(audit(serving(8192), windows))) == is_news
    assert "changed" in codes(audit(serving(16384), windows))


def writing(tps=50, text=None, **sections):
    done = reply(200, completion(*[text] if text else [], tps=tps))
    return {**serving(), "reply token": done, "reply completion": done, **sections}


def test_a_slow_decline_is_held_to_the_best_rate_until_it_is_accepted(audit):
    assert ["slow" in codes(audit(writing(tps))) for tps in (40, 26, 17, 11, 7)] == [
        *(False, False, True, True, True)
    ]
    assert "an earlier audit saw 40.0" in said(audit(writing(7), minutes=60 * 24 * 30), "slow")
    assert "slow" not in codes(audit(writing(7), accept=True)) | codes(audit(writing(7)))
    assert "slow" in codes(audit(writing(3)))


def test_a_promotion_that_came_between_is_named_and_excuses_no_loss(audit):
    events = (Event(895, "opened", ""), Event(905, "kept", ""))
    promotion = Window(summary(job="promote"), "/w", "restored", False, True, 1000, events)
    other = {"process 7": command("/bin/llama-server", "-m", "/m/b.gguf")}
    audit(writing(46.6))
    for windows in (Windows((promotion,), locked=False, holder=None), NO_WINDOW):
        message = said(audit(writing(5.8, **other), windows, minutes=10), "slow")
        assert message.endswith(
            "46.6. Changed since it was that fast: `fleet promote` by ops@desk (run r1)."
        )


@pytest.mark.parametrize(("between", "named"), [(26, True), (39, False)])
def test_the_change_with_which_a_decline_began_is_named(audit, between, named):
    audit(writing(40))
    audit(writing(between, **serving(8192)))
    assert ("Changed since" in said(audit(writing(17, **serving(8192))), "slow")) == named


def test_the_rate_that_a_release_remembered_is_the_reference(audit):
    usual = {"model": "/m/a.gguf", "decode_tps": 46.6, "timed_at": "2026-01-01T00:00:00Z"}
    stored = {"services": {"chat": usual}, "gpus": 2, "gpus_at": "2026-01-01T00:00:00Z"}
    audit.memory = HostHistory.model_validate(stored)
    for _ in range(2):
        assert codes(audit(writing(5.8))) == {"slow", "gpu-missing"}
    assert codes(audit(writing(5.8), accept=True)) | codes(audit(writing(5.8))) == set()


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("1,,1,, 1,\n,, \n\n,  \n\n\n, A,", "garbled"),
        (" that thatus,\nIJJJ\n11, the state and capital capital capital is\n", "garbled"),
        (" 11 1.2 (1) 12 21. 1 2 111 A", "garbled"),
        (" Paris, , the,, of ,, and", "garbled"),
        (" ______.\nA. Lyon\nB. Nice\nC. Lille", "ok"),
        (" Paris.\n\n1. 2 + 2 = 4\n2. 3 + 3 = 6", "ok"),
        (" a city of art, food, wine, music, light, and love.", "ok"),
        ("巴黎。法国的首都位于塞纳河畔。人口约为2,100,000。", "ok"),
        (" पेरिस है। यह फ़्रांस का सबसे बड़ा शहर है।", "ok"),
        (" Париж. Это самый большой город страны.", "ok"),
    ],
)
def test_text_without_words_is_garbage_and_another_language_is_not(audit, text, answer):
    assert audit(writing(text=text)).services[0].answer == answer


def vllm_at_work(tokens):
    metrics = f"vllm:num_requests_running 2.0\nvllm:generation_tokens_total {tokens}.0\n"
    asked = {"reply metrics": words("5", f"{metrics}\n200 0.1 0\n")}
    asked |= dict.fromkeys(["process 7", "launch"], command("/bin/vllm", "serve", "/m/a"))
    asked["words"] = words("/bin/vllm", "serve", "/m/a")
    return {"reply health": reply(200), **asked, "reply token": words("5", "\n000 0 28\n")}


def llama_at_work(tokens):
    slot = {**slots(1)[0], "id_task": 4, "next_token": [{"n_decoded": tokens}]}
    return {"reply health": reply(200), "reply slots": reply(200, [slot])}


@pytest.mark.parametrize(
    ("engine", "at_work", "limit"), [("vllm", vllm_at_work, 5), ("llamacpp", llama_at_work, 30)]
)
def test_requests_in_flight_are_a_hang_where_the_counters_stand_still(
    audit, engine, at_work, limit
):
    moments = [(0, 10), (60, 20), (59 + limit, 20), (60 + limit, 20), (1440, 20), (1455, 21)]
    hosts = [audit(at_work(tokens), minutes=at, engine=engine) for at, tokens in moments]
    answers = [host.services[0].answer for host in hosts]
    assert answers == ["busy"] * 3 + ["wedged"] * 2 + ["busy"]


def test_a_users_prompt_is_spared_while_it_is_recent_and_nothing_is_in_doubt(audit):
    def skipped(sections, minutes):
        state, at = seen(sections), NOW + timedelta(minutes=minutes)
        return Expected("a", HostEntry(), AuditPolicy(), audit.memory, {}, at).skips_completion(
            "chat", state
        )

    def used(task, *, ours=False, cache="0"):
        slot = {"id_task": task, "params": {"ignore_eos": ours}, "next_token": {"n_decoded": 9}}
        process = command(*ARGV, "--cache-ram", cache)
        return {"reply health": reply(200), "reply slots": reply(200, [slot]), "process 7": process}

    audit(used(1))
    assert [skipped(used(1), 29), skipped(used(1), 30), skipped(used(2), 30)] == [True, False, True]
    assert not skipped(used(2, ours=True), 0) and not skipped(used(2, cache="512"), 0)
    audit.memory = updated(audit.memory, seen=(Mark(code="slow", service="chat"),))
    assert not skipped(used(2), 0)


def test_a_second_change_in_a_row_is_new(audit):
    audit(serving())
    before = standing(audit(serving(8192)), ())
    host = audit(serving(16384))
    (new,) = (c for c in changes(host, before, standing(host, before), NOW) if c.change == "new")
    assert "8192 -> 16384" in new.message


@pytest.mark.parametrize(("address", "warned"), [("00000000", True), ("0100007F", False)])
def test_a_key_that_is_not_enforced_matters_beyond_loopback(audit, address, warned):
    keyless = {
        "keyless reply /v1/completions": reply(401),
        "keyless reply /invocations": reply(200),
    }
    state = {**serving(), **keyless, "reply models": reply(401), "listening": address}
    found = [each.subject for each in audit(state).findings if each.code == "open-port"]
    assert found == ["/invocations"] * warned


def stored(days_ago, *names, state="warning"):
    findings = [addressed(found(name, "x"), "a") for name in names]
    hosts = [HostAudit(host="a", state=state, findings=findings)]
    when = {"started_at": NOW - timedelta(days=days_ago), "seconds": 1}
    audit = Audit(run_id=f"{99 - days_ago}", quick=True, fail_on="warning", hosts=hosts, **when)
    store.save_run("audit", audit.run_id, audit, {})
    return audit


@pytest.mark.parametrize("keep", [9, 2, 0])
def test_since_gives_first_and_last_sight_however_many_audits_are_kept(keep):
    stored(20, "gpu-hot", "disk-low")
    stored(5, "disk-low", "gpu-errors")
    stored(3, "disk-low")
    stored(1, "unreachable", state="unreachable")
    prune_audits(keep)
    assert [
        (one.code, (NOW - one.first_seen).days, (NOW - one.last_seen).days, one.open)
        for one in findings_since(7 * 86400).findings
    ] == [("unreachable", 1, 1, True), ("disk-low", 20, 3, True), ("gpu-errors", 5, 5, False)]
    assert findings_since(7 * 86400, {"b"}).findings == ()


@pytest.mark.slow
def test_since_is_a_task():
    assert "Run `fleet audit` first" in inv("audit", "--since", "7d", code=2).stderr
    stored(2, "gpu-hot"), stored(1)
    assert "0 open, 1 cleared" in inv("audit", "--since", "7d").stdout
    (one,) = json.loads(inv("audit", "--since", "7d", "--format", "json").stdout)["findings"]
    assert {"host", "service", "code", "severity", "first_seen", "last_seen", "open"} < set(one)


def test_markdown_shows_a_fixs_command_as_code():
    text = markdown_page(audit_page(stored(1, "window-open")))
    assert "- fix: `fleet attach --host a` follows it.\n" in text
