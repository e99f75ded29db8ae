"""Which guard an account can have for a service."""

from typing import get_args

from fleet.errors import BadInput
from fleet.host.account import Account
from fleet.inventory.schema import Service
from fleet.records.window import Guard


def parse_guard(text: str | None) -> Guard | None:
    guards: tuple[Guard, ...] = get_args(Guard)
    if text and text not in guards:
        raise BadInput(f"--guard {text} is unknown.", f"Use {', '.join(guards)}.")
    return next((guard for guard in guards if guard == text), None)


def strongest_guard(account: Account, service: Service) -> Guard:
    if account.root:
        return "system"
    # What a start command launches from a user unit would end with a manager that does not linger.
    if account.user_manager and (service.unit or account.lingers):
        return "user"
    return "process"


def needs_sudo(account: Account, service: Service, guard: Guard) -> bool:
    return (
        bool(service.unit) and service.scope == "system" and guard != "system" and account.uid > 0
    )
