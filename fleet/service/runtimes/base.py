"""What every runtime decides. What it does on the host is in templates/service/runtimes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from fleet.errors import Refused
from fleet.service.findings import refusal

if TYPE_CHECKING:
    from fleet.host.account import Account
    from fleet.host.files import FileChange
    from fleet.host.scripts import Setting
    from fleet.inventory.schema import Service
    from fleet.records.audit import Finding
    from fleet.records.window import Guard
    from fleet.service.definition import Definition
    from fleet.service.launch import Changes, Launch
    from fleet.service.state import ServiceState
    from fleet.service.target import Target


@dataclass(frozen=True)
class Runtime(ABC):
    service: Service

    name: ClassVar[str]
    """How its functions in bash begin."""
    key: ClassVar[str]
    """The inventory key that chooses it."""
    keeps_output_in: ClassVar[str | None] = None
    """Where what the service prints is, if it goes to no file."""
    needs_login: ClassVar[bool] = False
    """What it starts inherits the environment of the operator's login."""
    resumes: ClassVar[bool] = False
    """A start after a stop runs just what ran before, whatever its files say by then."""

    def settings(self) -> dict[str, Setting]:
        service = self.service
        return {
            "RUNTIME": self.name,
            "SCRIPT": service.script,
            "ENV_FILE": service.env_file,
            "ENV_FILE_VAR": service.env_file_var,
            "PORT": service.port,
            "PRODUCTION_LOG": service.log,
            "SOURCES": (),
        }

    def window_settings(self, account: Account, guard: Guard) -> dict[str, Setting]:
        return {}

    @abstractmethod
    def strongest_guard(self, account: Account) -> Guard: ...

    @abstractmethod
    def missing_rights(
        self, account: Account, guard: Guard, dependents: Iterable[str]
    ) -> Iterable[Finding]: ...

    @abstractmethod
    def control_commands(self, account: Account, guard: Guard) -> tuple[str, str]:
        """How the service is stopped and started, for the operator to read."""

    @abstractmethod
    def hints(self) -> Mapping[str, str]:
        """What the catalog's fixes name: `log`, `start` and the like."""

    def described(self, state: ServiceState) -> ServiceState:
        """With the parts of its definition that the host's report leaves to the runtime."""
        return state

    def sources(self, state: ServiceState) -> Sequence[str]:
        """The paths for `ServiceState.sources`."""
        return ()

    def running(self, state: ServiceState) -> Launch | None:
        """Where its processes do not show the whole launch."""
        return None

    def no_command(self, state: ServiceState) -> tuple[str, str]:
        """Why its definition has no words, and the fix."""
        fix = "Set `script` in the inventory to the script that runs it in the foreground."
        return "Nothing says how the server is launched.", fix

    def missing(self, state: ServiceState) -> Finding | None:
        """Where the service does not exist."""
        return None

    def findings(self, state: ServiceState) -> Iterable[Finding]:
        """About a service that exists, whether it runs or not."""
        return ()

    def window_findings(self, state: ServiceState) -> Iterable[Finding]:
        """What matters only to somebody who is about to stop it."""
        return ()

    def why_down(self, state: ServiceState) -> str:
        return ""

    def longest_stop_s(self, state: ServiceState) -> float | None:
        """How long it lets a stop take. None where the window's own limit ends a stop."""
        return None

    def why_slow_to_stop(self, state: ServiceState) -> str | None:
        return None

    def restarts(self, state: ServiceState) -> int | None:
        return None

    def starts_on_demand(self, state: ServiceState) -> bool:
        return False

    def memory_limit_mib(self, state: ServiceState) -> float | None:
        return None

    def host_path(self, state: ServiceState, path: str) -> str:
        """Where the host has a file that the service knows by this path."""
        return state.next.launch.on_host(path) if state.next.launch else path

    def variable_changes(self, state: ServiceState, name: str, value: str) -> Changes | None:
        """Where an arm's key is a variable of the runtime's own, what it comes to."""
        return None

    def definition_with(self, state: ServiceState, image: str | None) -> Definition:
        """With all that would follow from another image."""
        return state.definition

    def clone(self, state: ServiceState, launch: Launch) -> Sequence[str]:
        """Where an arm's container is cloned rather than run, the records for that."""
        return ()

    def as_run(self, state: ServiceState, launch: Launch) -> Launch:
        """With whatever its container runs before the server."""
        return launch

    def holds_arms(self, target: Target) -> bool:
        """Whether it starts arms itself, as it starts production. If not, the window does."""
        return False

    def arm_findings(self, target: Target, state: ServiceState) -> Iterable[Finding]:
        """What an arm would lack under this guard."""
        return ()

    def beside_findings(self, target: Target, state: ServiceState) -> Iterable[Finding]:
        """Why its arms could disturb a production that still runs."""
        message = f"An arm of a {self.name} service cannot be kept apart from production."
        return [refusal("disturbs", message, "Leave out --no-outage.")]

    def arm_settings(
        self, target: Target, state: ServiceState, arm: Definition
    ) -> dict[str, Setting]:
        """More LAUNCH_N_* settings, by the end of their names."""
        return {}

    def guard_properties(self, target: Target, state: ServiceState) -> Iterable[str]:
        """For the guard's unit, where arms run inside it."""
        return ()

    def reloads(self, files: Sequence[FileChange]) -> bool:
        """Whether it must take up these files before a start."""
        return False

    def reloads_the_system(self, files: Sequence[FileChange]) -> bool:
        return False

    def persist(
        self, target: Target, state: ServiceState, wanted: Definition
    ) -> Sequence[FileChange]:
        """The files that give the service these words and variables from now on."""
        raise Refused(
            "There is no unit or env file that could hold this arm.",
            "Set `env_file`, and use variables.",
        )
