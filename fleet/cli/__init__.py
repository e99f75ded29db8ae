"""The command line: the only code that prints or exits."""

from importlib import import_module
from pkgutil import iter_modules

from invoke.collection import Collection
from invoke.tasks import Task

from fleet.cli import tasks


def collection() -> Collection:
    """Every task in fleet.cli.tasks."""
    found = Collection()
    for module in iter_modules(tasks.__path__):
        for value in vars(import_module(f"{tasks.__name__}.{module.name}")).values():
            if isinstance(value, Task):
                found.add_task(value)
    return found
