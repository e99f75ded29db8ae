"""One served model on its host: the actions of templates/serve/service.sh."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet.engines import LAUNCHABLE, Engine, engine_named
from fleet.engines.api import Api
from fleet.errors import BadInput, Refused
from fleet.host.base import Host
from fleet.host.exchange import Reply
from fleet.host.scripts import Section
from fleet.inventory.schema import Service
from fleet.jobs.serve import smoke
from fleet.jobs.serve.host_state import ExistingService
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.unit import ServiceLayout
from fleet.jobs.serve.verdict import api_of, boot_failure
from fleet.quantities import format_duration
from fleet.records.serving import ServedModel
from fleet.rendering import Setting
from fleet.service.http import Endpoint, ask, endpoint
from fleet.service.questions import keyless_requests, open_paths
from fleet.service.target import Target

_TEMPLATE = "serve/service.sh"
_SECRETS = ("secrets.a.env", "secrets.b.env")
_ACTION_S = 400


@dataclass(frozen=True)
class ServiceControl:
    host: Host
    layout: ServiceLayout

    def target(self, port: int = 1, *, name: str = "") -> Target:
        scope = self.layout.scope
        service = Service(port=port, unit=self.layout.unit, scope=scope, log=self.layout.log)
        return Target(self.host, name or self.layout.name, service, self.layout.account, scope)

    def operator(self) -> Target:
        """Its commands run as the login does, with nothing of any unit's."""
        service = Service(port=1, start="false", stop="false", is_active="false")
        return Target(self.host, self.layout.name, service, self.layout.account, "user")

    def secrets_file(self, options: ServeOptions, old: ExistingService | None) -> str | None:
        """The old file if it holds the same; else another, so that the old service can return."""
        if not (options.secrets or options.extras.api_key_file):
            return None
        current = old.manifest.secrets if old and old.manifest else None
        said = self._run("compare_secrets", secret_settings(options, current))
        if not said.ok:
            raise BadInput(f"--api-key-file: on {self.host.name}, {said.text.strip()[-300:]}.")
        return current if said.text.strip() else next(n for n in _SECRETS if n != current)

    def server(self, manifest: ServedModel) -> "ServerControl":
        return ServerControl(self.host, self.layout, manifest)

    def check_name(self) -> None:
        if not (said := self._run("check_name")).ok:
            raise Refused(
                f"On {self.host.name}, {said.text.strip()[-500:]}.",
                "Nothing was changed. Remove that file, or choose another --name.",
            )

    def unit_is_foreign(self) -> bool:
        """Whether systemd's unit of this name is one that fleet did not write."""
        return self._run("foreign_unit").ok

    def save_unit(self) -> str:
        """Returns the path of the copy."""
        return self._do("save_unit", "keep a copy of the edited unit")

    def start_at_boot(self, *, wanted: bool) -> None:
        self._do("enable_units" if wanted else "disable_unit", "say whether it starts at boot")

    def update_files(self, files: Mapping[str, str]) -> None:
        words = [word for entry in files.items() for word in entry]
        self._do("update_files", "record the service's options", {"FILES": words})

    def remove(self, windows: Sequence[str] = ()) -> None:
        """`windows` are the run ids of those that may have left drafts beside its unit."""
        self._do("remove", "remove the service", {"WINDOWS": windows})

    def settings(self) -> dict[str, Setting]:
        """For templates/serve/unit_files.sh."""
        layout = self.layout
        paths = {"SERVED_DIR": layout.folder, "UNIT_PATH": layout.unit_path}
        return {**paths, "OPERATOR_STATE": layout.account.user_state, "WINDOWS": ()}

    def _do(
        self,
        action: str,
        what: str,
        settings: Mapping[str, Setting] | None = None,
        timeout: float = _ACTION_S,
    ) -> str:
        if not (said := self._run(action, settings, timeout)).ok:
            raise Refused(f"Could not {what} on {self.host.name}: {said.text.strip()[-500:]}")
        return said.text

    def _run(
        self, action: str, settings: Mapping[str, Setting] | None = None, timeout: float = _ACTION_S
    ) -> Section:
        all_settings = {**self.settings(), "ACTION": action, **(settings or {})}
        return self.target().run(_TEMPLATE, all_settings, timeout=timeout)["result"]


@dataclass(frozen=True)
class ServerControl(ServiceControl):
    manifest: ServedModel

    @property
    def engine(self) -> Engine:
        return engine_named(self.manifest.plan.engine)

    @property
    def api(self) -> Api:
        return api_of(self.manifest.plan)

    @property
    def endpoint(self) -> Endpoint:
        plan = self.manifest.plan
        own = endpoint(plan.url, self.api.liveness(), self.engine.fatal)
        return {**own, "PORT": plan.port, "LISTENS_ITSELF": not self.manifest.runtime}

    def open_paths(self) -> tuple[str, ...]:
        """Those that generate without its API key."""
        plan, requests = self.manifest.plan, keyless_requests(self.api)
        return open_paths(ask(self.target(plan.port), plan.url, requests, key=False))

    def await_boot(self) -> tuple[str | None, str, str | None]:
        """For a service that was started earlier: what went wrong, its log, and how it ended."""
        limit = self.manifest.boot_timeout_s
        settings: dict[str, Setting] = {"ENDPOINT_0": self.endpoint, "BOOT_S": math.ceil(limit)}
        said = self._do("await_boot", "wait for it", settings, limit + _ACTION_S)
        why, ending, log = said.split("\n", 2)
        late = f"it was not healthy within {format_duration(limit)}"
        return boot_failure(why, late) if why else None, log, ending or None

    def smoke_test(self, max_latency_s: float) -> dict[str, Reply]:
        api, plan = self.api, self.manifest.plan
        first, *rest = smoke.requests(api)
        target = self.target(plan.port)
        replies = ask(target, plan.url, [first], seconds=smoke.warm_up_s(max_latency_s))
        if first.name in replies and replies[first.name].status is not None:
            seconds = round(max_latency_s) + 5
            replies |= ask(target, plan.url, [*rest, *api.describe()], seconds=seconds)
        return replies


def secret_settings(options: ServeOptions, file: str | None) -> dict[str, Setting]:
    key_variables = (engine.launcher.key_variable for engine in LAUNCHABLE)
    return {
        "SECRET_VARIABLES": [
            name if value is None else f"{name}={value}"
            for name, value in sorted(options.secrets.items())
        ],
        "KEPT_FROM": options.kept.file,
        "KEEP_KEY": options.kept.key,
        "KEY_FILE": options.extras.api_key_file,
        # Under every engine's name, so that the file does not change with the engine.
        "KEY_VARIABLES": list(dict.fromkeys(filter(None, key_variables))),
        "SECRETS_FILE": file,
    }
