"""What has appeared and what has cleared. A finding clears only when an audit could look for it."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from fleet.records.audit import LOADED, RANK, FindingChange, HostAudit, Mark, ServiceAudit
from fleet.values import updated

_NOT_REACHED = ("unreachable", "ssh-refused", "audit-failed")
_IN_WINDOW = ("window-open", "window-overdue")
_NEED_GPUS = ("gpu-", "driver-mismatch", "cpu-fallback")
_NEED_MODEL = ("context-drift", "model-drift", "cpu-fallback", "open-port")
_NEED_TEXT = ("server-wedged", "server-garbled", "server-error")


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
    return _answered_enough(service, mark.code)


def _answered_enough(service: ServiceAudit, code: str) -> bool:
    if code == "crash-loop":
        return service.answer not in (None, "loading")
    if code == "slow":
        return service.decode_tps is not None
    if code in _NEED_TEXT:
        return service.answer == "ok"
    return code not in _NEED_MODEL or service.answer in LOADED
