"""Serve, step by step: look, choose, gate, download, launch or replace, test, record."""

from dataclasses import dataclass

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site
from fleet.host.target import survey
from fleet.inventory.editor import put_service
from fleet.progress import Progress
from fleet.serve.blueprint import Blueprint, Draft, inventory_entry
from fleet.serve.design import Designer, scope_for
from fleet.serve.document import Manifest, Serving
from fleet.serve.launch import examine, launch
from fleet.serve.order import Order
from fleet.serve.remote import Remote, Server
from fleet.serve.scene import Scene, damaged, look
from fleet.serve.source import find_model
from fleet.serve.unit import Home, unit_name

GPU_LATENCY_S = 30
CPU_LATENCY_S = 120


@dataclass(frozen=True)
class Procedure:
    site: Site
    order: Order
    boot_timeout_s: float | None
    max_latency_s: float | None
    dry: bool
    progress: Progress

    def run(self) -> Serving:
        remote, scene = self._look()
        old = scene.existing.manifest if scene.existing else None
        live = (
            old if scene.existing and scene.existing.running and scene.existing.verified else None
        )
        secrets, digest = remote.secrets_file(self.order, old), self._digest()
        if live and (live.order, live.secrets) == (digest, secrets):
            return self._leave(remote, live, scene)

        source = find_model(self.site, self.order, scene, self.progress)
        settled = (self.site.name, self.order, digest, remote.home, source.located, secrets)
        designer = Designer(self.site, remote, Draft(*settled, self.boot_timeout_s), self.progress)
        blueprint = designer.design(scene, model_on_host=source.on_host)
        if live and scene.existing and not scene.existing.edited and _same(live, blueprint):
            return self._leave(remote, live, scene)
        downloaded = {"download_mib": round(source.stock.lacking_mib, 2) if source.stock else None}
        if self.dry:
            return blueprint.plan.model_copy(update=downloaded)

        if source.download and source.stock and not source.on_host:
            source.download.fetch(source.stock, self.progress)
            # A download can take hours, in which cards and ports change hands.
            _, scene = self._look()
            blueprint = designer.design(scene, model_on_host=True)
        result = self._start(remote, blueprint, scene).model_copy(update=downloaded)
        return result if result.failure else self._record(blueprint.manifest, result)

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
        home = Home(name, scope_for(self.order, account, old, site.name), account)
        return Remote(site.host, home), scene

    def _digest(self) -> str:
        installs = sorted(self.site.entry.engines.items())
        return self.order.digest(*(f"{e} {i.binary or i.venv or i.image}" for e, i in installs))

    def _latency_s(self, plan: Serving) -> float:
        all_on_gpus = plan.gpus and not plan.offloaded
        return self.max_latency_s or (GPU_LATENCY_S if all_on_gpus else CPU_LATENCY_S)

    def _leave(self, remote: Remote, live: Manifest, scene: Scene) -> Serving:
        """It is production now, so it is tested and never taken away."""
        result = live.plan
        if not self.dry:
            server = Server(remote.host, remote.home, live)
            result = examine(server, self._latency_s(live.plan), self.progress)
        edited = "Its unit has been edited since, so it may differ from this report."
        warnings = (*result.warnings, *[edited] * bool(scene.existing and scene.existing.edited))
        update = {"outcome": "unchanged", "replaces": False, "boot_s": None, "warnings": warnings}
        result = result.model_copy(update=update)
        return result if self.dry or result.failure else self._record(live, result, replace=False)

    def _start(self, remote: Remote, blueprint: Blueprint, scene: Scene) -> Serving:
        server = Server(remote.host, remote.home, blueprint.manifest)
        latency_s = self._latency_s(blueprint.plan)
        if scene.existing and scene.existing.drop_ins:
            raise Refused(
                f"{scene.existing.drop_ins[0]} would override the new unit.",
                "Nothing was changed. Remove it, or `fleet stop` the service first.",
            )
        if not blueprint.plan.replaces:
            return launch(server, blueprint, self.order, scene, latency_s, self.progress)
        from fleet.serve.replace import replace_service

        return replace_service(server, blueprint, self.order, scene, latency_s, self.progress)

    def _record(self, manifest: Manifest, result: Serving, *, replace: bool = True) -> Serving:
        site, name = self.site, self.order.name
        site.keep()
        old = site.entry.services.get(name)
        try:
            if replace or old is None:
                entry = inventory_entry(manifest, result, old)
                put_service(site.inventory_path, site.name, name, entry)
        except FleetError as error:
            unlisted = f"It serves, but audit and census will not find it. {error.message}"
            return result.model_copy(update={"warnings": (*result.warnings, unlisted)})
        return result


def _same(live: Manifest, blueprint: Blueprint) -> bool:
    """Another command can come to the same service."""
    return live.plan.unit_text == blueprint.plan.unit_text
