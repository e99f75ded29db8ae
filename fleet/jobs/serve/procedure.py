"""Serve, step by step: look, choose, gate, download, launch or replace, test, record."""

from dataclasses import dataclass

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.inventory.editor import put_service
from fleet.jobs.serve.blueprint import Blueprint, Draft, inventory_entry
from fleet.jobs.serve.design import Designer, scope_for
from fleet.jobs.serve.launch import examine, launch
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.remote import Remote, Server
from fleet.jobs.serve.scene import Scene, damaged, look
from fleet.jobs.serve.source import find_model
from fleet.jobs.serve.unit import Home, unit_name
from fleet.progress import Progress
from fleet.records.serving import ServedModel, Serving
from fleet.window.survey import survey

GPU_LATENCY_S = 30
CPU_LATENCY_S = 120


@dataclass(frozen=True)
class Procedure:
    site: Site
    order: ServeOptions
    boot_timeout_s: float | None
    max_latency_s: float | None
    dry: bool
    progress: Progress

    def run(self) -> Serving:
        remote, scene = self._look()
        old = scene.existing.manifest if scene.existing else None
        secrets, digest = remote.secrets_file(self.order, old), self._digest()
        intact = scene.live if scene.existing and not scene.existing.edited else None
        if intact and (intact.order, intact.secrets) == (digest, secrets):
            return self._leave(remote, intact)

        source = find_model(self.site, self.order, scene, self.progress)
        settled = (self.site.name, self.order, digest, remote.home, source.located, secrets)
        designer = Designer(self.site, remote, Draft(*settled, self.boot_timeout_s), self.progress)
        blueprint = designer.design(scene, model_on_host=source.on_host)
        # Another command can come to the same service.
        if intact and intact.plan.unit_text == blueprint.plan.unit_text:
            return self._leave(remote, intact)
        if source.download and source.stock and not (source.on_host or self.dry):
            source.download.fetch(source.stock, self.progress)
            # A download can take hours, in which cards and ports change hands.
            _, scene = self._look()
            blueprint = designer.design(scene, model_on_host=True, checked=blueprint)

        result = blueprint.plan if self.dry else self._start(designer, blueprint, scene)
        if source.stock:
            result = result.model_copy(update={"download_mib": round(source.stock.lacking_mib, 2)})
        return result if self.dry or result.failure else self._record(blueprint.manifest, result)

    def _look(self) -> tuple[Remote, Scene]:
        site, name = self.site, self.order.name
        if (listed := site.entry.services.get(name)) and listed.unit != unit_name(name):
            raise BadInput(
                f"{site.name} has a service {name!r} that `fleet serve` did not make.",
                "Choose another --name.",
            )
        self.progress.step(f"Looking at {site.name}")
        account, windows = survey(site.host)
        # While a window is open, production's GPUs look free.
        windows.refuse_if_taken(site.name)
        scene = look(site, name)
        if (old := scene.existing) and old.verified and old.manifest is None:
            raise damaged(name)
        if old and old.overrides:
            raise Refused(
                f"{old.overrides[0]} overrides the unit's command.",
                "Nothing was changed. Remove that file, and give its options to `fleet serve`.",
            )
        home = Home(name, scope_for(self.order, account, old, site.name), account)
        return Remote(site.host, home), scene

    def _digest(self) -> str:
        installs = sorted(self.site.entry.engines.items())
        return self.order.digest(*(f"{e} {i.binary or i.venv or i.image}" for e, i in installs))

    def _latency_s(self, plan: Serving) -> float:
        all_on_gpus = plan.gpus and not plan.offloaded
        return self.max_latency_s or (GPU_LATENCY_S if all_on_gpus else CPU_LATENCY_S)

    def _leave(self, remote: Remote, live: ServedModel) -> Serving:
        """It is production now, so it is tested and never taken away."""
        result = live.plan
        if not self.dry:
            server = Server(remote.host, remote.home, live)
            result = examine(server, self._latency_s(live.plan), self.progress)
        update = {"outcome": "unchanged", "replaces": False, "boot_s": None}
        result = result.model_copy(update=update)
        return result if self.dry or result.failure else self._record(live, result, replace=False)

    def _start(self, designer: Designer, blueprint: Blueprint, scene: Scene) -> Serving:
        host, home = self.site.host, designer.remote.home
        server, latency_s = Server(host, home, blueprint.manifest), self._latency_s(blueprint.plan)

        def recheck() -> Scene:
            return scene if scene.is_fresh else designer.confirm(blueprint, self._look()[1])

        existing = scene.existing
        if not (existing and existing.verified and existing.manifest):
            return launch(server, blueprint, self.order, recheck(), latency_s, self.progress)
        from fleet.jobs.serve.replace import Replacement

        old = Server(host, home, existing.manifest)
        replacement = Replacement(self.site, old, server, blueprint, latency_s, self.progress)
        return replacement.run(self.order, existing, recheck)

    def _record(self, manifest: ServedModel, result: Serving, *, replace: bool = True) -> Serving:
        site, name = self.site, self.order.name
        site.keep()
        if site.entry.builtin and result.outcome == "started":
            self.progress.note("The lab stays up for it, until `fleet lab --down`.")
        old = site.entry.services.get(name)
        try:
            if replace or old is None:
                entry = inventory_entry(manifest, result, old)
                put_service(site.inventory_path, site.name, name, entry)
        except FleetError as error:
            unlisted = f"It serves, but audit and census will not find it. {error.message}"
            return result.model_copy(update={"warnings": (*result.warnings, unlisted)})
        return result
