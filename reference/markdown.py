"""Tables, and the fields of pydantic's models as their rows."""

import inspect
import re
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from fleet.inventory.json_schema import field_docstrings


def table(headers, rows):
    lines = (headers, ["---"] * len(headers), *rows)
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value):
    text = " ".join(str("" if value is None else value).split()).replace("|", "\\|")
    return re.sub(r"(?<![`\w])None\b", "Null", text)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def fields(model):
    """Each one's key, its definition and its docstring."""
    owners = [base for base in reversed(model.__mro__) if base.__module__.startswith("fleet.")]
    docs = {name: text for base in owners for name, text in field_docstrings(base)}
    for name, field in model.model_fields.items():
        if not field.exclude:
            yield field.alias or name, field, docs.get(name, "")


def leaves(annotation):
    """The models and the Literals in a type."""
    origin = get_origin(annotation)
    if origin is Literal or (inspect.isclass(annotation) and issubclass(annotation, BaseModel)):
        yield annotation
    elif origin in (Annotated, Union, UnionType, tuple, dict, list):
        for part in get_args(annotation)[: 1 if origin is Annotated else None]:
            yield from leaves(part)


def with_nested(roots):
    found = list(roots)
    for model in found:
        for _, field, _ in fields(model):
            inner = (each for each in leaves(field.annotation) if get_origin(each) is not Literal)
            found += [each for each in dict.fromkeys(inner) if each not in found]
    return found


def kinds(field):
    """Links to the models that it holds, and the words that it may be."""
    for each in dict.fromkeys(leaves(field.annotation)):
        if get_origin(each) is not Literal:
            yield f"[{each.__name__}](#{each.__name__.lower()})"
        elif len(words := get_args(each)) < 20:
            yield code(words)


def heading(model):
    return [f"## {model.__name__}", *filter(None, [inspect.cleandoc(model.__doc__ or "")])]
