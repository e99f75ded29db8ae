"""The kinds of value in an inventory, and how each is read from the text that was typed."""

import unicodedata
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from fleet import quantities
from fleet.errors import BadInput
from fleet.inventory import names
from fleet.inventory.tree import Blank
from fleet.inventory.workload import parse_load, parse_slo

T = TypeVar("T")


def _checked(problem_of: Callable[[str], str | None]) -> AfterValidator:
    def check(text: str) -> str:
        if problem := problem_of(text):
            raise ValueError(problem)
        return text

    return AfterValidator(check)


def _parsed(parse: Callable[[str, str], T], text: str) -> T:
    """Run a command-line parser, and raise its error as pydantic expects."""
    try:
        return parse(text, "")
    except BadInput as error:
        raise ValueError(f"{error.message.removeprefix(': ')} {error.fix}") from None


def _spelt(parse: Callable[[str, str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: _parsed(parse, value) if isinstance(value, str) else value)


def _parses(parse: Callable[[str, str], object]) -> AfterValidator:
    def check(text: str) -> str:
        _parsed(parse, text)
        return text

    return AfterValidator(check)


def _one_or_many(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if "," in value:
        raise ValueError(f"Write a list in brackets: [{value[:60]}].")
    return [value]


def _keyword(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return unicodedata.normalize("NFKC", value).strip().lower().replace(".", "")


def _filled(text: str) -> str | None:
    return names.text_problem(text) if text.strip() else "This cannot be empty."


def empty_section(value: Any) -> Any:
    return {} if isinstance(value, Blank) else value


def _typed_as(*kinds: str) -> WithJsonSchema:
    """An editor gives `8080` and `on` a type, which fleet does not."""
    return WithJsonSchema({"type": list(kinds)}, mode="validation")


_AMOUNT = _typed_as("number", "string")

Text = Annotated[str, _checked(_filled), _AMOUNT]
Literally = Annotated[
    str, _checked(names.text_problem), _typed_as("string", "number", "boolean", "null")
]
Label = Annotated[str, _checked(names.label_problem)]
Destination = Annotated[str, _checked(names.destination_problem)]
Variable = Annotated[str, _checked(names.variable_problem)]
ContainerName = Annotated[str, _checked(names.container_problem)]
Unit = Annotated[str, _checked(names.unit_problem)]
ArmName = Annotated[str, _checked(names.arm_name_problem)]
ArmKey = Annotated[str, _checked(names.arm_key_problem)]
LoadText = Annotated[str, _parses(parse_load)]
SloText = Annotated[str, _parses(parse_slo)]

Port = Annotated[int, Field(ge=1, le=65535)]
Index = Annotated[int, Field(ge=0)]
Tokens = Annotated[int, _spelt(quantities.parse_tokens), _AMOUNT]
Mib = Annotated[int, _spelt(lambda *given: round(quantities.parse_mib(*given))), _AMOUNT]
Seconds = Annotated[float, _spelt(quantities.parse_duration), _AMOUNT]

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

Keyword = Annotated[T, BeforeValidator(_keyword)]
"""One of a few words, in any case: `vLLM` and `llama.cpp` are the engines' own spellings."""
Many = Annotated[tuple[T, ...], BeforeValidator(_one_or_many)]
"""A list, where one item may stand alone."""
Arm = Annotated[
    dict[ArmKey, Literally], Field(max_length=names.MAX_ARM_KEYS), BeforeValidator(empty_section)
]
