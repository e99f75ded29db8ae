"""One served model on its host: the actions of templates/serve/service.sh."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from secrets import token_hex

from fleet.engines import LAUNCHABLE, Engine, engine_named
from fleet.engines.replies import excerpt
from fleet.errors import BadInput, Refused
from fleet.host.base import Host
from fleet.host.exchange import Reply
from fleet.host.scripts import Section, Setting, program
from fleet.inventory.schema import Service
from fleet.jobs.serve import smoke
from fleet.jobs.serve.host_state import ExistingService
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.unit import ServiceLayout
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.records.serving import ServedModel
from fleet.service.http import ask, endpoint
from fleet.service.keyless import keyless_requests, open_paths
from fleet.service.target import Target

_TEMPLATE = "serve/service.sh"
_SECRETS = ("secrets.a.env", "secrets.b.env")
_SAY_EVERY_S = 10
_ACTION_S = 400


@dataclass(frozen=True)
class ServiceControl:
    host: Host
    layout: ServiceLayout

    def target(self, port: int = 1, *, as_operator: bool = False) -> Target:
        """With `as_operator`, its commands run as the login does, before any unit exists."""
        scope = "user" if as_operator else self.layout.scope
        service = Service(port=port, unit=self.layout.unit, scope=scope, log=self.layout.log)
        return Target(self.host, self.layout.name, service, self.layout.account, scope)

    def secrets_file(self, options: ServeOptions, old: ExistingService | None) -> str | None:
        """The old file if it holds the same; else another, so that the old service can return."""
        if not (options.secrets or options.extras.api_key_file):
            return None
        current = old.manifest.secrets if old and old.manifest else None
        said = self._run("compare_secrets", _secret_settings(options, current))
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

    def save_unit(self) -> str:
        """Returns the path of the copy."""
        return self._do("save_unit", "keep a copy of the edited unit")

    def start_at_boot(self, *, wanted: bool) -> None:
        self._do("enable_units" if wanted else "disable_unit", "say whether it starts at boot")

    def run_unit(self, *, wanted: bool) -> None:
        """Starts or stops it, with no window and no wait for a token."""
        self._do("start_unit" if wanted else "stop_unit", "start it" if wanted else "stop it")

    def remove(self, windows: Sequence[str] = ()) -> None:
        """`windows` are the run ids of those that may have left drafts beside its unit."""
        self._do("remove", "remove the service", {"WINDOWS": windows})

    def _do(
        self,
        action: str,
        what: str,
        settings: Mapping[str, Setting] | None = None,
        timeout: float = _ACTION_S,
    ) -> str:
        if not (said := self._run(action, settings, timeout)).ok:
            lingering = f"On the host: sudo loginctl enable-linger {self.layout.account.user}"
            raise Refused(
                f"Could not {what} on {self.host.name}: {said.text.strip()[-500:]}",
                lingering if "lingering" in said.text else None,
            )
        return said.text

    def _run(
        self, action: str, settings: Mapping[str, Setting] | None = None, timeout: float = _ACTION_S
    ) -> Section:
        all_settings = {**self._settings(), "ACTION": action, **(settings or {})}
        return self.target().run(_TEMPLATE, all_settings, timeout=timeout)["result"]

    def _settings(self) -> dict[str, Setting]:
        layout = self.layout
        paths = {"DIR": layout.folder, "UNIT_PATH": layout.unit_path}
        return {**paths, "OPERATOR_STATE": layout.account.user_state, "WINDOWS": ()}


@dataclass(frozen=True)
class ServerControl(ServiceControl):
    manifest: ServedModel
    launch_id: str = field(default_factory=lambda: token_hex(8))

    @property
    def engine(self) -> Engine:
        return engine_named(self.manifest.plan.engine)

    def begin(
        self, files: Mapping[str, str], options: ServeOptions, claims: str, trial_s: float
    ) -> None:
        """Starts it on trial. The host takes it away unless `keep` comes within `trial_s`."""
        trial: dict[str, Setting] = {"ACTION": "trial", "TRIAL_S": round(trial_s)}
        self._do("begin", "start the service", self._launch(files, options, claims, trial))

    def _launch(
        self,
        files: Mapping[str, str],
        options: ServeOptions,
        claims: str,
        trial: Mapping[str, Setting],
    ) -> dict[str, Setting]:
        """`trial` are the settings of the script that watches over it."""
        trial = {**self.target().settings(), **self._settings(), **trial}
        return {
            **_secret_settings(options, self.manifest.secrets),
            "FILES": _words(files),
            "TRIAL_SCRIPT": program(_TEMPLATE, trial),
            "NEEDS_LINGER": self.layout.scope == "user" and not self.layout.account.lingers,
            "CLAIMS": claims,
        }

    def update_files(self, files: Mapping[str, str]) -> None:
        self._do("update_files", "record the service's options", {"FILES": _words(files)})

    def open_paths(self) -> tuple[str, ...]:
        """Those that generate without its API key."""
        plan, requests = self.manifest.plan, keyless_requests(self.engine.api)
        return open_paths(ask(self.target(plan.port), plan.url, requests, key=False))

    def write_secrets(self, options: ServeOptions) -> None:
        settings = _secret_settings(options, self.manifest.secrets)
        self._do("write_secrets", "store the secrets", settings)

    def await_health(self, progress: Progress, doomed: Callable[[], bool] = bool) -> str | None:
        """What the wait saw, if it failed. The log has the cause.

        `doomed` says whether something else that it needs has died.
        """
        began, limit, said_at = time.monotonic(), self.manifest.boot_timeout_s, 0.0
        progress.step(f"Booting {self.engine.title}")
        while True:
            # Each look starts several processes, which a long boot should not pay for.
            poll = {"POLL_S": "0.1" if time.monotonic() < began + _SAY_EVERY_S else "1"}
            state, _, line = self._run("await_health", poll).text.strip().partition("\n")
            seconds = time.monotonic() - began
            if state != "booting" or doomed():
                return None if state == "healthy" else "died while it booted"
            if seconds > limit:
                return f"was not healthy within {format_duration(limit)}"
            if line and seconds > said_at + _SAY_EVERY_S:
                progress.step(f"Booting, {format_duration(seconds)}: {excerpt(line, 100)}")
                said_at = seconds

    def smoke_test(self, max_latency_s: float) -> dict[str, Reply]:
        api, plan = self.engine.api, self.manifest.plan
        first, *rest = smoke.requests(api)
        target = self.target(plan.port)
        replies = ask(target, plan.url, [first], seconds=smoke.warm_up_s(max_latency_s))
        if first.name in replies and replies[first.name].status is not None:
            seconds = round(max_latency_s) + 5
            replies |= ask(target, plan.url, [*rest, *api.describe()], seconds=seconds)
        return replies

    def read_log(self) -> tuple[str, str | None]:
        """The log, and how the process ended if it has."""
        head, _, log = self._run("read_log").text.partition("\n")
        ending = dict(re.findall(r"ExecMain(Code|Status)=(\d+)", head))
        how = {"1": "exit status", "2": "signal", "3": "signal"}.get(ending.get("Code", ""))
        return log, how and f"{how} {ending.get('Status')}"

    def keep(self) -> None:
        self._do("keep", "keep the service")

    def withdraw(self) -> None:
        self._do("withdraw", "take the service away")

    def tidy(self, *, enable: bool = False) -> None:
        self._do("settle" if enable else "tidy", "tidy the service's folder")

    def _settings(self) -> dict[str, Setting]:
        manifest = self.manifest
        return {
            **super()._settings(),
            "LAUNCH_ID": self.launch_id,
            "PORT": manifest.plan.port,
            "ENDPOINT_0": endpoint(manifest.plan.url, self.engine.api.liveness()),
            "FATAL": self.engine.launcher.fatal,
            "CONTAINER": manifest.runtime is not None,
            "KEPT": kept_files(manifest),
        }


def kept_files(manifest: ServedModel) -> list[str]:
    return [*manifest.files, manifest.secrets or ""]


def _words(files: Mapping[str, str]) -> list[str]:
    return [word for entry in files.items() for word in entry]


def _secret_settings(options: ServeOptions, file: str | None) -> dict[str, Setting]:
    return {
        "SECRET_VARIABLES": [
            name if value is None else f"{name}={value}"
            for name, value in sorted(options.secrets.items())
        ],
        "KEPT_FROM": options.kept.file,
        "KEEP_KEY": options.kept.key,
        "KEY_FILE": options.extras.api_key_file,
        # Under every engine's name, so that the file does not change with the engine.
        "KEY_VARIABLES": [name for engine in LAUNCHABLE if (name := engine.launcher.key_variable)],
        "SECRETS_FILE": file,
    }
