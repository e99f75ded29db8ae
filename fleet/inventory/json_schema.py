"""The inventory's JSON Schema, for editors. It allows for quoted numbers and empty sections."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from fleet.inventory.schema import Inventory

_DRAFT = "http://json-schema.org/draft-07/schema#"


class _AsPeopleWrite(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return _or_quoted(super().int_schema(schema), r"^\s*[0-9_]+\s*$")

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return _or_quoted(super().float_schema(schema), r"^\s*[0-9_.]+\s*$")

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"enum": [True, False, "true", "false", "yes", "no", "on", "off"]}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number"]}

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        return super().dict_schema(schema) | {"type": ["object", "null"]}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for name, text in field_docstrings(schema["cls"]):
            key = schema["cls"].model_fields[name].alias or name
            described["properties"][key]["description"] = text
        return described | {"type": ["object", "null"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A key with nothing after it has its default."""
        described = super().default_schema(schema)
        default = described.pop("default", None)
        return {"anyOf": [described, {"type": "null"}], "default": default}


def json_schema() -> dict[str, Any]:
    schema = Inventory.model_json_schema(schema_generator=_AsPeopleWrite)
    shelves = {"^x-": {"description": "Ignored by fleet: a place to define anchors."}}
    return {"$schema": _DRAFT, **schema, "title": "fleet inventory", "patternProperties": shelves}


def field_docstrings(model: type) -> Iterator[tuple[str, str]]:
    """Of its fields. pydantic can read them too, but does so at the start of every command."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, inspect.cleandoc(text)


def _or_quoted(number: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
    return number | {"type": [number["type"], "string"], "pattern": pattern}
