"""One service on one host, with the rights under which scripts about it run."""

from collections.abc import Mapping
from dataclasses import dataclass

from fleet.host.account import Account
from fleet.host.base import OUTPUT_LIMIT, Host
from fleet.host.scripts import Sections, Setting, script
from fleet.inventory.schema import Service
from fleet.records.window import Guard
from fleet.service.facts import service_settings


@dataclass(frozen=True)
class Target:
    host: Host
    name: str
    """The service's name in the inventory."""
    service: Service
    account: Account
    guard: Guard
    log: str | None = None
    """Production's log file, once its facts have been read."""

    @property
    def as_root(self) -> bool:
        return self.guard == "system" and self.account.root

    @property
    def state(self) -> str:
        """The folder in which this guard's windows and promotions are kept."""
        return self.account.system_state if self.guard == "system" else self.account.user_state

    def settings(self) -> dict[str, Setting]:
        account = self.account
        return {
            **service_settings(self.service, self.log),
            "OPERATOR": account.user,
            "OPERATOR_UID": account.uid,
            "OPERATOR_GID": account.gid,
            "OPERATOR_HOME": account.home,
            "OPERATOR_PATH": account.path,
            "OPERATOR_UMASK": account.umask,
        }

    def run(
        self,
        template: str,
        settings: Mapping[str, Setting] | None = None,
        *,
        timeout: float,
        limit: int = OUTPUT_LIMIT,
    ) -> Sections:
        text = script(template, {**self.settings(), **(settings or {})})
        return self.host.run(text, timeout=timeout, root=self.as_root, limit=limit)
