"""What has appeared and what has cleared. A finding clears only when an audit could look for it."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from fleet.checks.restart import UNSEEN, UNTRIED
from fleet.jobs.audit.rank_rules import UNREACHED
from fleet.records.audit import LOADED, RANK, Finding, FindingChange, HostAudit, Mark, ServiceAudit
from fleet.values import updated

_NOT_REACHED = ("unreachable", "ssh-refused", "audit-failed")
_IN_WINDOW = ("window-open", "window-overdue")
_NEED_GPUS = ("gpu-", "driver-mismatch", "cpu-fallback")
_NEED_MODEL = ("context-drift", "model-drift", "cpu-fallback", "open-port")
_NEED_TEXT = ("server-wedged", "server-garbled", "server-error")
_NEED_NEXT_START = (
    "config-unreadable",
    "script-fails",
    "flags-rejected",
    "binary-missing",
    "model-missing",
    "argv-drift",
)


def standing(host: HostAudit, before: Iterable[Mark]) -> tuple[Mark, ...]:
    """The warnings and worse that stand against a host now."""
    now = [f.mark for f in host.findings if RANK[f.severity] >= RANK["warning"]]
    silenced = {finding.mark for finding in host.silenced}
    unseen = [mark for mark in before if mark not in silenced and not looked_for(host, mark)]
    return tuple(dict.fromkeys([*now, *unseen]))


def changes(
    host: HostAudit, before: Collection[Mark], now: Collection[Mark], at: datetime
) -> Iterator[FindingChange]:
    found = {finding.mark: finding for finding in host.findings}
    silenced = {(finding.service, finding.code) for finding in host.silenced}
    for mark in (mark for mark in now if mark not in before):
        about = found[mark].model_dump(include={"severity", "message"}) if mark in found else {}
        yield FindingChange(host=host.host, change="new", at=at, **dict(mark), **about)
    for mark in (mark for mark in before if mark not in now):
        cleared = FindingChange(host=host.host, change="cleared", at=at, **dict(mark))
        is_silenced = (mark.service, mark.code) in silenced
        yield updated(cleared, change="silenced") if is_silenced else cleared


def looked_for(host: HostAudit, mark: Mark) -> bool:
    if mark.service in host.other_services:
        return False
    if host.state == "unreachable":
        return mark.code in _NOT_REACHED
    found = {(each.service, each.code) for each in (*host.findings, *host.silenced)}
    if (None, "incomplete") in found and mark.code.startswith(_NEED_GPUS):
        return False
    service = next((each for each in host.services if each.name == mark.service), None)
    if service is None:
        return True
    if found & {(service.name, "incomplete"), *((None, code) for code in _IN_WINDOW)}:
        return False
    own = (each for each in (*host.findings, *host.silenced) if each.service == service.name)
    return not any(_hides(each, mark) for each in own) and _answered_enough(service, mark.code)


def _hides(finding: Finding, mark: Mark) -> bool:
    """A worker's subjects begin with its host."""
    if finding.code == "script-fails":
        worker, check = finding.subject or "", UNTRIED
    elif finding.code == "unchecked":
        worker, _, check = (finding.subject or "").rpartition(" ")
    else:
        return False
    subject = mark.subject or ""
    if worker:
        host, _, subject = subject.partition(" ")
        if host != worker:
            return False
    if check == UNREACHED:
        return True
    if mark.code not in _NEED_NEXT_START and (mark.code, subject) != ("cannot-start", "libraries"):
        return False
    # Compose's files are compared by another check than the rest of the next start.
    if subject == "compose":
        return check == "compose"
    # The unit's own files are read without its script. A file of models is named by it.
    is_read_anyway = mark.code == "config-unreadable" and not subject
    return check == UNSEEN or (check == UNTRIED and not is_read_anyway)


def _answered_enough(service: ServiceAudit, code: str) -> bool:
    if code == "crash-loop":
        return service.answer not in (None, "loading")
    if code == "slow" and service.task == "generate":
        return service.decode_tps is not None
    if code in (*_NEED_TEXT, "slow"):
        return service.answer == "ok"
    return code not in _NEED_MODEL or service.answer in LOADED
