"""When an earlier finding counts as cleared."""

from dataclasses import replace

import pytest

from fleet.checks.restart import restart_findings, unseen_findings
from fleet.inventory.schema import Service
from fleet.jobs.audit.changes import standing
from fleet.jobs.audit.rank_rules import RankReport, rank_findings, unreached
from fleet.records.audit import Finding, HostAudit, Mark, ServiceAudit
from fleet.service.definition import Definition
from fleet.service.state import NextLaunch, ServiceState
from fleet.values import updated


def found(code, service=None):
    return Finding(code=code, service=service, severity="warning", message="", fix="")


def audit(*findings, silenced=(), answer="ok", decode_tps=50.0, task="generate"):
    figures = {"answer": answer, "decode_tps": decode_tps, "task": task}
    chat = ServiceAudit(name="chat", engine="llamacpp", **figures)
    return HostAudit(host="a", state="ok", findings=findings, silenced=silenced, services=(chat,))


def of_chat(findings):
    return audit(*(updated(each, service="chat") for each in findings))


def state(activity="active", **more):
    definition = Definition(("/srv/run.sh",), {}, "/")
    return ServiceState(Service(unit="u", port=1), activity, definition, **more)


def without_sudo():
    return of_chat(unseen_findings(state()))


def script_not_tried(activity, *, isolated=False, **more):
    unknown = NextLaunch(why_not="no time", isolated=isolated)
    return of_chat(restart_findings(replace(state(activity, next=unknown), **more), None))


@pytest.mark.parametrize(
    ("code", "service", "blind"),
    [
        ("argv-drift", "chat", audit(found("window-open"))),
        ("argv-drift", "chat", audit(silenced=[found("window-open")])),
        ("unit-down", "chat", audit(found("window-overdue"))),
        ("flags-rejected", "chat", audit(found("incomplete", "chat"))),
        ("gpu-errors", None, audit(found("incomplete"))),
        ("gpu-headroom", "chat", audit(found("incomplete"))),
        ("server-garbled", "chat", audit(answer="asleep")),
        ("server-wedged", "chat", audit(answer="ready")),
        ("slow", "chat", audit(decode_tps=None)),
        ("slow", "chat", audit(answer="busy", decode_tps=None, task="embed")),
        *(
            (code, "chat", without_sudo())
            for code in ("flags-rejected", "model-missing", "argv-drift")
        ),
        *(
            (code, "chat", script_not_tried(activity))
            for code in ("script-fails", "model-missing", "argv-drift")
            for activity in ("active", "inactive")
        ),
        ("argv-drift", "chat", script_not_tried("inactive", isolated=True)),
        ("argv-drift", "chat", script_not_tried("active", definition=Definition((), {}, "/"))),
        ("flags-rejected", "chat", script_not_tried("active", file_problems=("no env file",))),
        ("open-port", "chat", audit(answer=None)),
        ("context-drift", "chat", audit(answer="loading")),
    ],
)
def test_a_finding_stands_until_an_audit_could_look_for_it(code, service, blind):
    mark = Mark(code=code, service=service)
    assert mark in standing(blind, [mark])
    assert standing(audit(), [mark]) == ()


@pytest.mark.parametrize(
    ("code", "service", "partial"),
    [
        ("disk-low", None, audit(found("window-open"))),
        ("argv-drift", "chat", audit(found("incomplete"))),
        ("argv-drift", "chat", audit(found("incomplete", "other"))),
        ("unit-missing", "chat", without_sudo()),
        ("port-taken", "chat", without_sudo()),
        ("script-fails", "chat", audit(found("unchecked", "chat"))),
        ("config-unreadable", "chat", script_not_tried("inactive")),
        ("server-garbled", "no-longer-listed", audit(answer="ready")),
        (
            "server-garbled",
            "chat",
            audit(answer="garbled", silenced=[found("server-garbled", "chat")]),
        ),
    ],
)
def test_one_blind_spot_keeps_no_other_finding_standing(code, service, partial):
    mark = Mark(code=code, service=service)
    assert mark not in standing(partial, [mark])


@pytest.mark.parametrize("task", ["embed", "rerank", None])
def test_a_service_that_has_no_rate_is_no_longer_slow_once_it_answers_in_time(task):
    assert standing(audit(decode_tps=None, task=task), [Mark(code="slow", service="chat")]) == ()


@pytest.mark.parametrize("code", ["argv-drift", "config-unreadable"])
def test_a_finding_about_compose_files_stands_only_while_they_cannot_be_compared(code):
    mark = Mark(code=code, service="chat", subject="compose")
    not_compared = audit(updated(found("unchecked", "chat"), subject="compose"))
    assert standing(without_sudo(), [mark]) == ()
    assert mark in standing(not_compared, [mark])


def test_a_broken_file_of_models_stands_while_the_script_that_names_it_is_not_tried():
    mark = Mark(code="config-unreadable", service="chat", subject="/srv/models.ini")
    assert standing(script_not_tried("active"), [mark]) == (mark,)
    assert standing(audit(), [mark]) == ()


def test_missing_libraries_stand_for_an_account_that_sees_only_the_units_conditions():
    libraries, condition = (
        Mark(code="cannot-start", service="chat", subject=subject)
        for subject in ("libraries", "ConditionPathExists=/mnt")
    )
    assert standing(without_sudo(), [libraries, condition]) == (libraries,)


@pytest.mark.parametrize("activity", ["active", "inactive"])
@pytest.mark.parametrize(
    ("blind", "stand"),
    [
        (unreached(1, "b", "no route"), ["b", "b /m.gguf", "b"]),
        (RankReport(1, "b", findings=tuple(unseen_findings(state()))), ["b", "b /m.gguf"]),
    ],
)
def test_a_workers_findings_stand_while_that_worker_cannot_be_looked_at(blind, stand, activity):
    marks = [
        Mark(code=code, service="chat", subject=f"{host}{subject}")
        for host in ("b", "c")
        for code, subject in (
            ("argv-drift", ""),
            ("model-missing", " /m.gguf"),
            ("unit-not-enabled", ""),
        )
    ]
    service = ServiceAudit(name="chat", engine="vllm", state=activity)
    host = of_chat(rank_findings(service, [RankReport(0, "a"), blind, RankReport(2, "c")]))
    assert [mark.subject for mark in standing(host, marks) if mark in marks] == stand
