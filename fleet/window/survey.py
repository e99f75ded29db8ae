"""Who the operator is on a host, and which windows it has."""

from fleet.host.account import Account, read_account
from fleet.host.base import Host
from fleet.host.scripts import script
from fleet.inventory.schema import Service
from fleet.records.window import Guard
from fleet.service.runtimes import runtime_of
from fleet.service.target import Target
from fleet.window.handle import Windows, read_windows


def survey(host: Host) -> tuple[Account, Windows]:
    sections = host.run(script("service/rights.sh"), timeout=90)
    return read_account(sections), read_windows(sections)


def find_target(
    host: Host, name: str, service: Service, guard: Guard | None = None
) -> tuple[Target, Windows]:
    """Without `guard`, the strongest that the account allows."""
    account, windows = survey(host)
    guard = guard or runtime_of(service).strongest_guard(account)
    return Target(host, name, service, account, guard), windows
