"""Serve, step by step."""

import shlex
from dataclasses import dataclass

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.host.account import Account
from fleet.inventory.editor import put_service
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.deployment import (
    Deployment,
    DeploymentPlanner,
    bookkeeping,
    inventory_entry,
    with_options,
)
from fleet.jobs.serve.host_state import ExistingService, HostState, damaged, look
from fleet.jobs.serve.leftovers import (
    dismiss,
    own_windows,
    refuse_for_others,
    undo_cut_replacements,
)
from fleet.jobs.serve.listing import Listed
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.source import bring_to_hosts, find_model
from fleet.jobs.serve.start import start, verify
from fleet.jobs.serve.unit import ServiceLayout, unit_diff
from fleet.jobs.serve.verdict import with_open_paths
from fleet.progress import Progress
from fleet.records.serving import Scope, ServedModel, Serving
from fleet.service.http import is_loopback
from fleet.values import updated
from fleet.window.handle import Windows
from fleet.window.survey import survey


@dataclass(frozen=True)
class Procedure:
    site: Site
    options: ServeOptions
    listed: Listed
    dry: bool
    progress: Progress

    def run(self) -> Serving:
        control, state, windows = self.look()
        if (old := state.passed) and old.hosts:
            hosts = " ".join(f"--host {shlex.quote(host)}" for host in old.hosts)
            raise Refused(
                f"{self.options.name} spans {len(old.hosts)} hosts.",
                f"Nothing was changed. Give them all ({hosts}), or `fleet stop` it first.",
            )
        result = self._serve(control, state)
        if not (self.dry or result.failure):
            dismiss(self.site, own_windows(windows, self.listed), self.progress)
        return result

    def look(self) -> tuple[ServiceControl, HostState, Windows]:
        account, windows = self._survey()
        return *self._inspect_host(account), windows

    def _serve(self, control: ServiceControl, state: HostState) -> Serving:
        secrets = control.secrets_file(self.options, state.existing)
        if live := self.started_by_same_command(state, secrets):
            return self._verify_unchanged(control, live)

        source = find_model(self.site, self.options, state, self.progress)
        planner = DeploymentPlanner(
            self.site, self.options, control, source, secrets, self.progress
        )
        deployment = planner.plan(state)
        if live := self._running_same_unit(state, deployment):
            return self._verify_unchanged(control, live)
        self.refuse_to_open(state, deployment.plan)
        if self.dry:
            return updated(deployment.plan, diff=self.diff(state, deployment))

        state, deployment = self._download(planner, state, deployment)
        diff = self.diff(state, deployment)
        for line in diff:
            self.progress.note(line)
        result = updated(self._start_or_replace(control, state, deployment), diff=diff)
        return self.conclude(control, deployment.manifest, result)

    def _survey(self) -> tuple[Account, Windows]:
        site = self.site
        self.progress.step(f"Looking at {site.name}")
        account, windows = survey(site.host)
        if not self.dry and undo_cut_replacements(site, windows, self.progress):
            account, windows = survey(site.host)
        # While a window is open, production's GPUs look free.
        refuse_for_others(windows, self.listed, site.name)
        return account, windows

    def _inspect_host(self, account: Account) -> tuple[ServiceControl, HostState]:
        site, name = self.site, self.options.name
        state = look(site, name)
        state.refuse_if_elsewhere(name, site.name, listed_only=True)
        if (old := state.existing) and old.verified and old.manifest is None:
            raise damaged(name)
        if old and old.being_replaced:
            raise Refused(f"Another launch is replacing {name}.", "Try again when it has ended.")
        layout = ServiceLayout(name, self._scope(account, old), account)
        layout.require_rights()
        control = ServiceControl(site.host, layout)
        control.check_name()
        return control, state

    def refuse_to_open(self, state: HostState, new: Serving) -> None:
        old = state.passed
        if not (old and old.plan.has_api_key) or new.has_api_key or self.options.drops_key:
            return
        loss = f"{new.name} has an API key, and would have none"
        if not is_loopback(new.bind):
            fix = "Give --api-key-file, or give it as '' if that is meant."
            raise Refused(f"{loss}, on {new.bind}.", f"Nothing was changed. {fix}")
        self.progress.warn(f"{loss}.")

    def diff(self, state: HostState, deployment: Deployment) -> tuple[str, ...]:
        if not ((old := state.existing) and old.verified and old.manifest):
            return ()
        before = old.unit_text if old.edited else old.manifest.plan.unit_text
        removed = (f"--- {path} (removed)" for path in old.promotions)
        return (*unit_diff(before, deployment.plan), *removed)

    def _scope(self, account: Account, old: ExistingService | None) -> Scope:
        """The system's manager where the account may use it, since it needs no lingering."""
        name, asked = self.options.name, self.options.scope
        old = old if old and (old.verified or old.running) else None
        if old and asked not in (None, old.scope):
            raise BadInput(
                f"{name} is a {old.scope} service, and cannot change its scope in place.",
                f"Run `fleet stop --host {self.site.name} --name {name}` first.",
            )
        if old:
            return old.scope
        return "system" if asked == "system" or (account.root and not asked) else "user"

    def started_by_same_command(self, state: HostState, secrets: str | None) -> ServedModel | None:
        live, digest = state.intact, self.options.digest(self.site.entry.engines)
        return live if live and (live.order, live.secrets) == (digest, secrets) else None

    def _running_same_unit(self, state: HostState, deployment: Deployment) -> ServedModel | None:
        """Another command can come to the same service."""
        live = state.intact
        return live if live and live.plan.unit_text == deployment.plan.unit_text else None

    def _verify_unchanged(self, control: ServiceControl, live: ServedModel) -> Serving:
        """It is production now, so it is tested and never taken away."""
        result, latency_s = live.plan, self.options.latency_limit_s(live.plan)
        if not self.dry:
            result = verify(control.server(live), latency_s, self.progress)
        result = updated(
            result, outcome="unchanged", replaces=False, boot_s=None, download_mib=None
        )
        if self.dry:
            return result
        if not result.failure and (recorded := with_options(live, self.options)) != live:
            recorded = updated(recorded, order=self.options.digest(self.site.entry.engines))
            control.server(live).update_files(bookkeeping(control.layout, recorded))
        return self.conclude(control, live, result)

    def _download(
        self, planner: DeploymentPlanner, state: HostState, deployment: Deployment
    ) -> tuple[HostState, Deployment]:
        if not bring_to_hosts([planner.source], self.progress):
            return state, deployment
        # A download can take hours, in which cards and ports change hands.
        _, state, _ = self.look()
        return state, planner.plan(state, before_download=deployment)

    def _start_or_replace(
        self, control: ServiceControl, state: HostState, deployment: Deployment
    ) -> Serving:
        server, old = control.server(deployment.manifest), state.existing
        if not (old and old.verified and old.manifest):
            claims = self.recheck(state, deployment).claims
            return start(server, deployment.files, self.options, claims, self.progress)
        from fleet.jobs.serve.replace import Replacement

        before = control.server(old.manifest)
        change = Replacement(
            self.site, self.listed, before, server, deployment, self.options, self.progress
        )
        return change.run(old, lambda: self.recheck(state, deployment))

    def recheck(self, state: HostState, deployment: Deployment) -> HostState:
        """Refused where a later look shows that the cards or the ports are no longer to be had."""
        if state.is_fresh:
            return state
        was = state.passed
        _, state, _ = self.look()
        cards, ports = state.vacancies(self.site, self.options.gpus)
        for port in deployment.manifest.ports:
            ports.choose(port)
        lost = [gpu.index for gpu in deployment.plan.gpus if gpu.index in cards.taken]
        if lost or was != state.passed:
            what = f"GPU {lost[0]}: {cards.taken[lost[0]]}" if lost else "the service's state"
            raise Refused(
                f"The host changed meanwhile ({what}).", "Nothing was changed. Try again."
            )
        return state

    def conclude(self, control: ServiceControl, manifest: ServedModel, result: Serving) -> Serving:
        if result.failure:
            return result
        result = self._add_to_inventory(manifest, result)
        if result.has_api_key:
            result = with_open_paths(result, control.server(manifest).open_paths())
        return result

    def _add_to_inventory(self, manifest: ServedModel, result: Serving) -> Serving:
        """Also where nothing has changed: an earlier launch may not have got this far."""
        site, old = self.site, self.listed.entry
        site.keep()
        if site.entry.builtin and result.outcome == "started":
            self.progress.note("The lab stays up for it, until `fleet lab --down`.")
        entry = inventory_entry(manifest, result, old)
        if old and result.outcome == "unchanged":
            entry = entry.model_copy(update={"boot_timeout_s": old.boot_timeout_s})
        try:
            if old is None or entry.model_dump() != old.model_dump():
                put_service(site.inventory_path, site.name, self.listed.key, entry)
        except FleetError as error:
            unlisted = f"It serves, but audit and census will not find it. {error.message}"
            return updated(result, warnings=(*result.warnings, unlisted))
        return result
