"""A service that the operator's own start, stop and is_active commands control."""

import re
from collections.abc import Iterable, Iterator, Mapping

from fleet.host.account import Account
from fleet.records.audit import Finding
from fleet.records.window import Guard
from fleet.rendering import Setting
from fleet.service.findings import refusal
from fleet.service.guard import linger_fix, logout_risk
from fleet.service.runtimes.base import Runtime

# These hand the work to a daemon outside the login session.
_DELEGATES = re.compile(r"\b(systemctl|systemd-run|supervisorctl|docker|s6-svc|rc-service|sv) ")


class Commands(Runtime):
    name, key, needs_login = "commands", "start", True

    def settings(self) -> dict[str, Setting]:
        service = self.service
        own = {"START": service.start, "STOP": service.stop, "IS_ACTIVE": service.is_active}
        return {**super().settings(), **own}

    def missing_rights(
        self, account: Account, guard: Guard, dependents: Iterable[str]
    ) -> Iterator[Finding]:
        if logout_risk(account, guard) and not _DELEGATES.search(self.service.start or ""):
            message = f"What `start` launches would end as soon as {account.user} logs out."
            yield refusal("no-rights", message, linger_fix(account))

    def control_commands(self, account: Account, guard: Guard) -> tuple[str, str]:
        return self.service.stop or "", self.service.start or ""

    def hints(self) -> Mapping[str, str]:
        return {"log": self.service.log or "its log", "start": f"run `{self.service.start}`"}
