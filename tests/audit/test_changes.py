"""When an earlier finding counts as cleared."""

import pytest

from fleet.jobs.audit.changes import standing
from fleet.records.audit import Finding, HostAudit, Mark, ServiceAudit


def found(code, service=None):
    return Finding(code=code, service=service, severity="warning", message="", fix="")


def audit(*findings, silenced=(), answer="ok", decode_tps=50.0):
    chat = ServiceAudit(name="chat", engine="llamacpp", answer=answer, decode_tps=decode_tps)
    return HostAudit(host="a", state="ok", findings=findings, silenced=silenced, services=(chat,))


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
