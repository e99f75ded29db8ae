"""Could the service start again, and as what? The audit and pre-flight both ask."""

import posixpath
from collections.abc import Iterator
from typing import Literal

from fleet.checks.drift import differences
from fleet.checks.gate import CheckedLaunch, launch_findings, mistakes, not_checked
from fleet.engines.replies import excerpt
from fleet.host.gpus.masks import apply_masks
from fleet.records.audit import Finding
from fleet.service.config_file import edited_config
from fleet.service.findings import BLOCKERS, found
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState

UNSEEN = "account"
"""The subject of `unchecked` where the account could not look at the next start at all."""
UNTRIED = "script"
"""The same where the script could not be run, and the running server does not stand in for it."""
_SHOWN = 4


def needed_check(state: ServiceState) -> Literal["gate", "files"] | None:
    """The check that its next start needs. None if it runs that command from those files now."""
    launch, files = state.next.launch, state.files
    if not (state.sees_all and launch):
        return None
    same = state.pid is not None and state.processes[state.pid].same_program
    if not same or files.deleted or differences(state.running, launch):
        return "gate"
    if files.other_libraries or any(map(files.touched, _programs(state))):
        return "gate"
    if edited_config(state):
        return "gate"
    paths = map(state.located, launch.settings.files)
    return "files" if any(not files.seen(p) or files.touched(p) for p in paths) else None


def may_lose_gpu(state: ServiceState) -> bool:
    """Whether it uses a GPU, and its binary, its libraries or the driver's have changed."""
    now, then, files = state.running, state.next.launch, state.files
    if not (now and then and state.pid is not None and files.maps_a_gpu):
        return False
    loader = ("LD_LIBRARY_PATH", "LD_PRELOAD")
    return (
        not state.processes[state.pid].same_program
        or now.argv[0] != then.argv[0]
        or any(map(files.rewritten, _programs(state)))
        or bool(files.other_libraries)
        or any(".so" in posixpath.basename(path) for path in files.deleted)
        or any(now.command.env.get(name) != then.command.env.get(name) for name in loader)
    )


def restart_findings(state: ServiceState, checked: CheckedLaunch | None) -> list[Finding]:
    """`checked` is None where no check was needed, or there was no time for it."""
    findings = [found("config-unreadable", problem) for problem in state.file_problems]
    findings += state.model_problems
    if checked and not checked.timed_out:
        findings += (*launch_findings(checked), *_lost_gpu(state, checked))
        findings += (found("unchecked", why) for why in not_checked(checked))
    elif checked or needed_check(state):
        message = "Its next start differs from its last, and was not checked in time."
        findings.append(found("incomplete", message))
        findings += mistakes(state.next)
    if not state.next.exact:
        findings += _not_captured(state, explained=any(each.code in BLOCKERS for each in findings))
    if changes := differences(state.running, state.next.launch):
        more = f"; and {len(changes) - _SHOWN} more" if len(changes) > _SHOWN else ""
        shown = "; ".join(excerpt(change, 300) for change in changes[:_SHOWN])
        findings.append(found("argv-drift", f"Its next start would differ: {shown}{more}."))
    if path := edited_config(state):
        message = f"Its next start would differ: {path} has changed since the server read it."
        findings.append(found("argv-drift", message, path))
    missing = {each.subject for each in findings} - {None}
    return findings + [each for each in _replaced(state) if each.subject not in missing]


def unseen_findings(state: ServiceState) -> list[Finding]:
    """In place of `restart_findings`, for an account that cannot see all that the service does."""
    what = state.unseen or f"what {state.user} sees"
    unchecked = found(
        "unchecked",
        f"Whether it could start again is unknown: this account cannot see {what}.",
        UNSEEN,
        fix="Audit as the service's user, or allow `sudo systemd-run` without a password.",
    )
    return [*_replaced(state), unchecked]


def _programs(state: ServiceState) -> list[str]:
    """The server's executable and, where that is an interpreter, its script."""
    words = (state.running.argv[0], state.running.program) if state.running else ()
    return [state.located(word) for word in dict.fromkeys(words) if "/" in word]


def _lost_gpu(state: ServiceState, checked: CheckedLaunch) -> Iterator[Finding]:
    cards = apply_masks(state.host.gpus.gpus, checked.command.env) if checked.command else ()
    hidden = bool(cards) and all(gpu.visible is False for gpu in cards)
    sees_none = hidden if checked.gate.devices is None else not checked.gate.devices
    if sees_none and state.files.maps_a_gpu and not checked.gate.problems:
        message = f"{checked.argv[0]} now sees no GPU, so its next start would not use one."
        yield found("cpu-fallback", message)


def _replaced(state: ServiceState) -> Iterator[Finding]:
    if state.running is None or state.pid is None:
        return
    files, same = state.files, state.processes[state.pid].same_program
    for path in [p for p in state.settings.files if files.rewritten(state.located(p))][:_SHOWN]:
        yield found("model-replaced", f"{path} has changed since the server started.", path)
    program, programs = state.running.argv[0], _programs(state)
    # A running executable cannot be written to, so the same file is the same build.
    if same is False or any(map(files.rewritten, programs[1:] if same else programs)):
        yield found("binary-replaced", f"{program} is no longer the build that runs.", program)
    elif libraries := [path for path in files.deleted if ".so" in posixpath.basename(path)]:
        names = ", ".join(map(posixpath.basename, libraries[:_SHOWN]))
        yield found("library-replaced", f"It runs libraries that have been replaced: {names}.")
    elif paths := [path for path in files.other_libraries if path.startswith("/")]:
        names = ", ".join(paths[:_SHOWN])
        yield found("library-replaced", f"Its next start would load other libraries: {names}.")


def _not_captured(state: ServiceState, *, explained: bool) -> Iterator[Finding]:
    """`explained` is whether another finding says why it would not start."""
    why = excerpt(state.next.why_not, 300) or "it says nothing"
    # A script that is unchanged since it last worked may only miss the network or its old process.
    in_doubt = state.activity == "inactive" or state.configuration_touched
    if explained:
        if state.next.launch is None:
            yield found("unchecked", "The rest of its next start was not checked.", UNTRIED)
    elif not state.definition.words:
        why, fix = runtime_of(state.service).no_command(state)
        yield found("unchecked", f"{why} So its next start was not checked.", UNTRIED, fix=fix)
    elif state.next.isolated and in_doubt:
        yield found("script-fails", f"Run in isolation, its script starts no server: {why}")
    else:
        subject = UNTRIED if in_doubt or state.next.launch is None else None
        yield found("unchecked", f"Its script could not be tried in isolation: {why}", subject)
