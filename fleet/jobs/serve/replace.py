"""Replacing a service inside a window, which brings the old one back if the new fails."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from fleet.checks.window import refuse
from fleet.errors import FleetError, Refused
from fleet.host.access import Site
from fleet.host.files import FileChange
from fleet.jobs.serve import smoke
from fleet.jobs.serve.control import ServerControl
from fleet.jobs.serve.deployment import Deployment, inventory_entry
from fleet.jobs.serve.host_state import ExistingService
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.verdict import after_boot, after_death
from fleet.progress import Progress
from fleet.quantities import MIB
from fleet.records.serving import Serving
from fleet.service.http import ask, endpoint
from fleet.service.runtimes import runtime_of
from fleet.service.target import Target
from fleet.values import updated
from fleet.window.change import Change, Changed, NewBoot, apply_change
from fleet.window.opening import ask_first

_LOAD_MIB_PER_S = 500
_TOKEN_S = 30
_REQUEST_S = 120
_USUAL_SHARE_OF_TIMEOUT = 0.05


@dataclass(frozen=True)
class Replacement:
    site: Site
    old: ServerControl
    new: ServerControl
    deployment: Deployment
    options: ServeOptions
    progress: Progress

    def run(self, existing: ExistingService, recheck: Callable[[], object]) -> Serving:
        """`recheck` refuses if the cards or the port were taken while the operator thought."""
        target = self._target()
        change = self._change(existing, broken=existing.running and not self._generates(target))
        if existing.edited:
            self.progress.warn("This undoes the promotions and edits that the unit has had.")
        if existing.running:
            worst_s = change.worst_downtime_s
            ask_first(target, self.progress, self._expected_s(), worst_s, guess=True)
        recheck()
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
        return self._result(changed)

    def _target(self) -> Target:
        old, account = self.old.manifest, self.old.layout.account
        service = inventory_entry(old, old.plan, None)
        guard = runtime_of(service).strongest_guard(account)
        target = replace(self.old.target(), service=service, guard=guard, log=service.log)
        refuse(target.missing_rights())
        return target

    def _generates(self, target: Target) -> bool:
        api = self.old.engine.api
        token = api.completion("token", "Hello", max_tokens=1)
        replies = ask(target, self.old.manifest.plan.url, [token], seconds=_TOKEN_S)
        reply = replies.get(token.name)
        # A server that is only busy answers late, and its return can still be verified.
        return api.read_completion(reply) is not None or bool(reply and reply.timed_out)

    def _change(self, existing: ExistingService, *, broken: bool) -> Change:
        engine, plan = self.new.engine, self.deployment.plan
        return Change(
            job="serve",
            files=[
                *(FileChange(path, text) for path, text in self.deployment.files.items()),
                *(FileChange(path, None) for path in existing.promotions),
            ],
            old_endpoint=endpoint(self.old.manifest.plan.url, self.old.engine.api.liveness()),
            new_endpoint=endpoint(plan.url, engine.api.liveness()),
            boot_timeout_s=self.new.manifest.boot_timeout_s,
            reload=True,
            broken=broken,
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
