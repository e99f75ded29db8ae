"""Replacing a service inside a window, which brings the old one back if the new fails."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from posixpath import basename

from fleet.checks import window as checks
from fleet.checks.answer import no_token
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.host.files import FileChange
from fleet.inventory.schema import Service
from fleet.jobs.serve import smoke
from fleet.jobs.serve.control import ServerControl
from fleet.jobs.serve.deployment import Deployment, inventory_entry
from fleet.jobs.serve.host_state import ExistingService
from fleet.jobs.serve.listing import Listed
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.verdict import after_boot, after_death
from fleet.progress import Progress
from fleet.quantities import MIB
from fleet.records.serving import Serving
from fleet.service.containers.reloading import require_safe_reload
from fleet.service.http import endpoint, is_loopback
from fleet.service.state import ServiceState
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.change import Change, Changed, NewBoot, apply_change
from fleet.window.opening import ask_first

_LOAD_MIB_PER_S = 500
_REQUEST_S = 120
_USUAL_SHARE_OF_TIMEOUT = 0.05
_BEARABLE = ("no-token", "script-fails", "argv-drift")
"""It is only busy, it has no script to doubt, and the diff shows its edits."""
_WORTH_KNOWING = ("argv-drift", "dependents", "logout")


@dataclass(frozen=True)
class Replacement:
    site: Site
    listed: Listed
    old: ServerControl
    new: ServerControl
    deployment: Deployment
    options: ServeOptions
    progress: Progress

    def run(self, existing: ExistingService, recheck: Callable[[], object]) -> Serving:
        """`recheck` refuses if the cards or the port were taken while the operator thought."""
        target, state = self._check_old()
        if target.service.scope == "system":
            require_safe_reload(target.host, target.account, self.old.layout.container)
        # One that dies over and over may be between two starts.
        broken = not serves(state) and (existing.running or state.activity != "inactive")
        change = self._change(existing, broken=broken)
        if existing.edited or existing.promotions:
            self.progress.warn("This undoes the promotions and edits that the unit has had.")
        if existing.running:
            worst_s = change.worst_downtime_s
            ask_first(target, self.progress, self._expected_s(), worst_s, guess=True)
        recheck()
        saved = [self.old.save_unit()] if existing.has_hand_edit else []
        self.new.write_secrets(self.options)
        try:
            changed = apply_change(
                self.site, target, change, self.progress, lambda boot: self._judge(boot).failure
            )
        except Refused:
            self._tidy(self.old)
            raise
        if changed.restore.state == "restored":
            self._tidy(self.new if changed.kept else self.old)
        result = self._result(changed)
        copies = (f"The unit had been edited by hand. A copy is in {path}." for path in saved)
        return updated(result, warnings=(*result.warnings, *copies))

    def _check_old(self) -> tuple[Target, ServiceState]:
        old, name = self.old.manifest, self.listed.key
        self.progress.step(f"Checking that the old {name} could start again")
        service = inventory_entry(old, old.plan, self.listed.entry)
        return check_old(self.site, name, service, self.progress)

    def _files(self, existing: ExistingService) -> Iterator[FileChange]:
        """Until it has passed, the new unit is only where no reboot keeps it."""
        layout = self.new.layout
        trial, read = layout.trial_path(existing.runtime_dir), self.new.manifest.files
        for path, text in self.deployment.files.items():
            before = existing.unit_digest if path == layout.unit_path else None
            yield FileChange(path, text, before, when=None if basename(path) in read else "passed")
        yield FileChange(trial, self.deployment.plan.unit_text, when="trial")
        for path in existing.promotions:
            yield FileChange(f"{trial}.d/{basename(path)}", "[Service]\n", when="trial")
            yield FileChange(path, None, when="passed")

    def _change(self, existing: ExistingService, *, broken: bool) -> Change:
        engine, plan = self.new.engine, self.deployment.plan
        return Change(
            job="serve",
            files=list(self._files(existing)),
            old_endpoint=endpoint(self.old.manifest.plan.url, self.old.engine.api.liveness()),
            new_endpoint=endpoint(plan.url, engine.api.liveness()),
            boot_timeout_s=self.new.manifest.boot_timeout_s,
            reload=True,
            broken=broken,
            keep_closed=plan.has_api_key and not is_loopback(plan.bind),
            new_log=plan.log,
            fatal=engine.launcher.fatal,
            requests=(*smoke.requests(engine.api), *engine.api.describe()),
            request_timeout_s=max(_REQUEST_S, self.options.latency_limit_s(plan) + 5),
        )

    def _expected_s(self) -> float:
        loading = self.deployment.weights_bytes / MIB / _LOAD_MIB_PER_S
        return loading + _USUAL_SHARE_OF_TIMEOUT * self.new.engine.launcher.boot_timeout_s

    def _judge(self, boot: NewBoot) -> Serving:
        plan = self.deployment.plan
        return after_boot(plan, boot.log, boot.replies, self.options.latency_limit_s(plan))

    def _result(self, changed: Changed) -> Serving:
        result = self._judge(changed.boot)
        if not changed.boot.replies:
            what = str(changed.reason).removeprefix("it ")
            result = after_death(self.deployment.plan, what, changed.boot.log)
        elif not changed.kept and not result.failure:
            result = updated(result, failure=f"Not kept: {changed.reason}")
        kept_as = "replaced" if result.replaces else "started"
        settled = changed.kept and changed.restore.state == "restored"
        return updated(
            result,
            outcome=kept_as if changed.kept else "reverted",
            curl=result.curl if settled else None,
            downtime_s=changed.downtime_s if result.replaces else None,
            restore=None if settled else changed.restore,
        )

    def _tidy(self, survivor: ServerControl) -> None:
        """A file that stays behind does no harm, and the next change removes it."""
        with suppress(FleetError):
            survivor.tidy(enable=survivor is self.new)


def check_old(
    site: Site, name: str, service: Service, progress: Progress
) -> tuple[Target, ServiceState]:
    """Refused where it serves now, and could not come back."""
    target, state = checks.look_at(site, name, service, None, repairing=True)
    checks.refuse(target.missing_rights(state.dependents))
    if not serves(state):
        return target, state
    findings = [
        *checks.host_findings(target, state),
        *checks.production_findings(
            state, checks.check_production(target, state), accept_drift=True
        ),
    ]
    stop = shlex.join(["fleet", "stop", "--host", site.name, "--name", name])
    give_up = f"Nothing was stopped. To do without a way back, run `{stop}` first."
    blocking = [each for each in checks.refusals(findings) if each.code not in _BEARABLE]
    checks.refuse(updated(each, fix=f"{each.fix or ''} {give_up}".strip()) for each in blocking)
    for each in findings:
        if each.code in _WORTH_KNOWING:
            progress.warn(each.message)
    return target, state


def serves(state: ServiceState) -> bool:
    """A server that is only busy answers late, and its return can still be verified."""
    token = state.replies.get("token")
    return state.active and (not no_token(state) or bool(token and token.timed_out))
