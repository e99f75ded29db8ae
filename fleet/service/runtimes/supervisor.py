"""A service that is a program of supervisord."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.errors import Refused
from fleet.host.account import Account
from fleet.host.command import parse_variables
from fleet.host.files import FileChange
from fleet.inventory.schema import SupervisorProgram
from fleet.records.audit import Finding
from fleet.records.window import Guard
from fleet.rendering import TEMPLATES, Setting
from fleet.service.definition import Definition
from fleet.service.editing.text import CannotEdit
from fleet.service.findings import found, refusal
from fleet.service.runtimes import supervisor_config
from fleet.service.runtimes.base import HostAccess, Runtime
from fleet.service.state import RuntimeStatus, ServiceState

_CHECK_THE_KEY = "Check `supervisor` in the inventory."


class Supervisor(Runtime):
    name, key = "supervisor", "supervisor"
    shares_cgroup = True

    @property
    def entry(self) -> SupervisorProgram:
        assert self.service.supervisor
        return self.service.supervisor

    def settings(self) -> dict[str, Setting]:
        probe = TEMPLATES / "service" / "runtimes" / "supervisor_probe.py"
        return {
            **super().settings(),
            "PROGRAM": self.entry.program,
            "SUPERVISORCTL": self.entry.supervisorctl,
            "SUPERVISOR_CONFIG": self.entry.config,
            "SUPERVISOR_USER": self.entry.user,
            "SUPERVISOR_PROBE": probe.read_text(),
        }

    def control_commands(self, account: Account, guard: Guard) -> tuple[str, str]:
        return self._command("stop"), self._command("start")

    def hints(self) -> Mapping[str, str]:
        return {
            "log": self.service.log or "its log, with `fleet logs`",
            "start": f"`{self._command('start')}`",
            "status": f"see `{self._command('status')}`",
        }

    def described(self, state: ServiceState) -> ServiceState:
        program, missing = state.details, None
        if program.get("status") == "missing":
            message = f"supervisord has no program {self.entry.program}."
            missing = found("unit-missing", message, fix=_CHECK_THE_KEY)
        said = " ".join(program.get("said", "").removeprefix(self.entry.program).split())
        absent = program.get("status") == "absent"
        status = RuntimeStatus(
            missing=missing,
            why_down=" (supervisord does not answer)" if absent else f" ({said})",
            longest_stop_s=float(program.get("stopwaitsecs", 0)) or None,
            source_paths=(program["file"],) if "file" in program else (),
        )
        return replace(state, status=status)

    def no_command(self, state: ServiceState) -> tuple[str, str]:
        why = f"The program cannot be read from {self.entry.config}."
        if state.unseen:
            return why, f"Use root or {self.entry.user}, who can see {state.unseen}."
        return why, f"{_CHECK_THE_KEY} fleet needs supervisor 4, on Python 3.6 or newer."

    def findings(self, state: ServiceState) -> Iterator[Finding]:
        program = state.details
        if "problem" in program and not state.unseen:
            message = f"supervisord could not start from its files: {program['problem']}"
            yield found("config-unreadable", message, fix="Correct that file on the host.")
        for obstacle in state.obstacles if state.sees_all else ():
            yield found("cannot-start", f"Its folder {obstacle.removeprefix('gone ')} is gone.")
        if program.get("autostart") == "":
            fix = f"Set `autostart=true` in {program['file']}."
            yield found("unit-not-enabled", "supervisord does not start it at boot.", fix=fix)

    def window_findings(self, state: ServiceState) -> Iterator[Finding]:
        program = state.details
        if "forbidden" in program:
            yield refusal(
                "no-rights",
                "This account may not use supervisord's socket.",
                "Give its group the socket, with `chown` and `chmod` under [unix_http_server], or "
                f"allow `sudo {self.entry.supervisorctl}` without a password.",
            )
        behind_a_script = state.pid and str(state.pid) != (program.get("pid") or str(state.pid))
        if behind_a_script and not (program.get("stopasgroup") or state.same_rights):
            yield refusal(
                "kill-mode",
                "A stop would end the program's script, and leave the server running.",
                "Start the server with `exec`, or set `stopasgroup=true`.",
            )

    def reloads(self, files: Sequence[FileChange]) -> bool:
        return bool(files)

    def persist(
        self, target: HostAccess, state: ServiceState, wanted: Definition
    ) -> Sequence[FileChange]:
        path = state.details["file"]
        if (old := state.sources.get(path)) is None:
            raise CannotEdit(f"{path} cannot be read, or is over 256 KiB")
        text = supervisor_config.edited(old, state.details["section"], state.definition, wanted)
        tried = target.run(
            "service/supervisor_trial.sh", {"FILE": path, "NEW_TEXT": text}, timeout=120
        )
        self._require_own_update(tried["obstacle"].text)
        if "words" not in tried:
            raise Refused(f"A secret in {path} changed after it was read.", "Try again.")
        environment = parse_variables(tried["environment"].words)
        coming = replace(wanted, words=tuple(tried["words"].words), environment=environment)
        if coming.command != wanted.command:
            why = "".join(tried["problem"].words) or "It would start something else."
            message = f"supervisord would misread this change to {path}. {why}"
            raise CannotEdit(message, supervisor_config.BY_HAND)
        return [FileChange(path, text, state.digests[path], shown_against=old)]

    def _require_own_update(self, obstacle: str) -> None:
        kind, *others = obstacle.split() or [""]
        if kind == "together":
            raise Refused(
                f"supervisord updates a group as a whole, and would restart {', '.join(others)}.",
                "Give the program a group of its own, or keep its flags in a script.",
            )
        if kind == "edited":
            raise Refused(
                f"{self.entry.program} has an edit that supervisord has not applied, and this "
                "change would apply it.",
                "Undo that edit, or apply it yourself with `supervisorctl update`.",
            )
        if kind:
            raise Refused(
                "supervisord did not read its configuration again.",
                "See why with `supervisorctl reread`.",
            )

    def _command(self, verb: str) -> str:
        return shlex.join(
            [self.entry.supervisorctl, "-c", self.entry.config, verb, self.entry.program]
        )
