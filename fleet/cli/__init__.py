"""The command line: the only code that prints or exits."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from fleet.cli.quick_start import import_invoke

if TYPE_CHECKING:
    from invoke.collection import Collection

import_invoke()

COMMANDS = {
    "audit": ("audit",),
    "census": ("census", "preflight", "runs", "report", "compare"),
    "history": ("history",),
    "inventory": ("inventory", "adopt", "lab"),
    "operate": ("logs", "restart", "start", "stop", "services"),
    "plan": ("plan",),
    "promote": ("promote", "set", "rollback"),
    "schedule": ("schedule",),
    "serve": ("serve",),
    "traffic": ("traffic",),
    "tune": ("tune",),
    "windows": ("status", "attach", "abort", "restore"),
}
"""By their module in fleet.cli.tasks."""


def collection(words: Sequence[str] = ()) -> "Collection":
    """The tasks that a command line needs, which is all of them unless it names one to run."""
    from invoke.collection import Collection
    from invoke.tasks import Task

    named = [module for module, names in COMMANDS.items() if set(names) & set(words)]
    found = Collection()
    for module in named if named and "--complete" not in words else COMMANDS:
        for value in vars(import_module(f"fleet.cli.tasks.{module}")).values():
            if isinstance(value, Task):
                found.add_task(value)
    return found
