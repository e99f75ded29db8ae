"""The ways in which a service is started. Each has a class here and a file in templates/."""

from fleet.inventory.schema import Service
from fleet.service.runtimes.base import ArmRunner, Runtime
from fleet.service.runtimes.commands import Commands
from fleet.service.runtimes.compose import Compose
from fleet.service.runtimes.container import PlainContainer
from fleet.service.runtimes.supervisor import Supervisor
from fleet.service.runtimes.systemd import Systemd
from fleet.service.state import ServiceState

RUNTIMES: tuple[type[Runtime], ...] = (Systemd, PlainContainer, Compose, Supervisor, Commands)


def runtime_of(service: Service) -> Runtime:
    return next(kind(service) for kind in RUNTIMES if getattr(service, kind.key))


def arm_runner(state: ServiceState) -> ArmRunner:
    return runtime_of(state.service).arms(state)
