"""Prints what callers can rely on in whichever `fleet` is on the path, as JSON."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

import fleet
import tasks


def flags(task):
    return {
        f"--{argument.names[0]}": {
            "kind": argument.kind.__name__,
            **({"default": argument.default} if argument.default else {}),
        }
        for argument in task.get_arguments()
    }


def signature(function):
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    positional = [p.name for p in given if p.kind is p.POSITIONAL_OR_KEYWORD]
    return {
        "required": sorted(p.name for p in given if p.default is p.empty),
        "positional": dict(enumerate(positional)),
        "defaults": {p.name: _shown(p.default) for p in given if p.default is not p.empty},
    }


def attributes(model):
    """A result's attributes and JSON keys, and those of all that it holds."""
    found = dict.fromkeys(_own_names(model), "method or property")
    for name, field in model.model_fields.items():
        found[name] = {"key": field.serialization_alias or name, **_held(field.annotation)}
    return found


def describe(thing):
    if inspect.isfunction(thing):
        return signature(thing)
    if issubclass(thing, BaseModel):
        return attributes(thing)
    if issubclass(thing, Exception):
        bases = {base.__name__: True for base in thing.__mro__}
        return {"exit": int(thing.exit_code), "is": bases, "new": signature(thing.__init__)}
    return {name: signature(getattr(thing, name)) for name in _own_names(thing)}


def _held(annotation):
    if get_origin(annotation) is Literal:
        return {f"may be {value}": True for value in get_args(annotation)}
    if not get_origin(annotation) and BaseModel in getattr(annotation, "__mro__", ()):
        return {f".{name}": held for name, held in attributes(annotation).items()}
    return {name: held for part in get_args(annotation) for name, held in _held(part).items()}


def _own_names(kind):
    return [name for name in dir(kind) if name[0] != "_" and name not in dir(BaseModel)]


def _shown(default):
    return "a Progress" if isinstance(default, fleet.Progress) else repr(default)


if __name__ == "__main__":
    interface = {
        "root": str(Path(fleet.__file__).resolve().parents[1]),
        "tasks": {name: flags(task) for name, task in tasks.namespace.tasks.items()},
        "api": {name: describe(getattr(fleet, name)) for name in fleet.__all__},
    }
    print(json.dumps(interface))
