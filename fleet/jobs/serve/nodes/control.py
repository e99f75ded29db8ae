"""One rank's launch on its host: the actions of templates/serve/node.sh."""

import math
from dataclasses import dataclass, field
from typing import Literal

from fleet.engines import engine_named
from fleet.engines.launcher import NodeSpec
from fleet.errors import Refused
from fleet.host.scripts import Setting, script
from fleet.inventory.schema import Service
from fleet.jobs.serve.control import ServerControl, kept_files
from fleet.jobs.serve.deployment import Deployment
from fleet.jobs.serve.nodes.node import Node
from fleet.jobs.serve.nodes.watch import link_settings
from fleet.service.http import endpoint

LEASE_S = 60
"""A host that has not heard from the controller for this long decides alone."""

Verdict = Literal["keep", "undo"]


@dataclass(frozen=True)
class RankControl(ServerControl):
    node: Node = field(kw_only=True)
    spec: NodeSpec = field(kw_only=True)
    deployment: Deployment = field(kw_only=True)
    serving: Service | None = field(kw_only=True)
    """The service that it replaces, if that answers requests on this host."""

    @property
    def name(self) -> str:
        return self.node.name

    def arm(self, claims: str) -> None:
        """Writes its files and starts its guard. Nothing is stopped or started yet."""
        lasting = self._lasting
        files = {p + ".next" * (p in lasting): text for p, text in self.deployment.files.items()}
        guard = {"ACTION": "guard", "LEASE_S": LEASE_S, **self._old()}
        settings = self._launch(files, self.node.options, claims, guard)
        self._do("arm", "prepare the launch", {**settings, **self._old(), "OLD_BOOT_S": None})

    def renew(self) -> None:
        settings = {"DIR": self.layout.folder, "LAUNCH_ID": self.launch_id}
        text, target = script("serve/lease.sh", settings), self.target()
        if not self.host.run(text, timeout=LEASE_S / 2, root=target.as_root)["result"].ok:
            raise Refused("Its trial has ended.")

    def drain(self) -> None:
        if self.serving and self.serving.drain:
            seconds = 400 + 2 * self.serving.drain_timeout_s
            self._do("drain_old", "drain the old service", self._old(), timeout=seconds)

    def switch(self) -> None:
        self._do("switch", "start the rank")

    def has_died(self) -> bool:
        return self._do("rank_state", "look at the rank").strip() == "dead"

    def conclude(self, verdict: Verdict) -> tuple[str, bool]:
        """What its guard did, and whether that left it drained. An earlier verdict stands."""
        while True:
            result, *rest = self._do("await_result", f"{verdict} it", {"VERDICT": verdict}).split()
            if result != "none":
                return result, bool(rest)

    @property
    def _lasting(self) -> list[str]:
        """The files that take the place of the old service's, the manifest last."""
        own = {f"{self.layout.folder}/{name}" for name in self.manifest.files}
        paths = [path for path in self.deployment.files if path not in own]
        return sorted(paths, key=lambda p: p.endswith(".json")) if self.node.state.passed else []

    def _old(self) -> dict[str, Setting]:
        old, service = self.node.state.passed, self.serving
        settings: dict[str, Setting] = {
            "OLD_KEPT": kept_files(old) if old else (),
            "OLD_BOOT_S": math.ceil(service.boot_timeout_s) if service else None,
            "HOST_NAME": self.name,
            "SERVICE_NAME": self.node.procedure.listed.key,
            "DRAIN": service.drain if service else None,
            "UNDRAIN": service.undrain if service else None,
            "DRAIN_S": math.ceil(service.drain_timeout_s) if service else 0,
        }
        if old:
            liveness = engine_named(old.plan.engine).api.liveness()
            settings["ENDPOINT_0"] = endpoint(old.plan.url, liveness)
        return settings

    def _settings(self) -> dict[str, Setting]:
        old = self.node.state.existing
        return {
            **super()._settings(),
            **link_settings(self.spec),
            "REPLACES": self.node.state.passed is not None,
            "LASTING": self._lasting,
            "TRIAL_PATH": self.layout.trial_path(old.runtime_dir) if old else None,
        }
