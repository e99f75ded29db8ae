"""Compose's variables: its .env files, and `${NAME:-default}` in its YAML."""

import re
from collections.abc import Iterable, Mapping

REFERENCE = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)"
    r"|\{(?P<name>\w+)(?:(?P<sign>:?[-?+])(?P<other>(?:[^{}]|\{[^{}]*\})*))?\})",
    re.ASCII,
)
_ASSIGNMENT = re.compile(
    r"""(?m)^\ufeff?[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*"""
    r"""(?:'([^']*)'|"((?:[^"\\]|\\[\s\S])*)"|(.*?)(?:[ \t]+#.*|\s*)$)"""
)


def interpolated(text: str, values: Mapping[str, str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        value, sign = values.get(match["bare"] or match["name"]), match["sign"] or ""
        unset = value is None or (sign.startswith(":") and not value)
        if sign.endswith("+"):
            return "" if unset else interpolated(match["other"], values)
        return interpolated(match["other"], values) if unset and "-" in sign else value or ""

    return REFERENCE.sub(value_of, text)


def env_values(texts: Iterable[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, single, double, bare in (m for text in texts for m in _ASSIGNMENT.findall(text)):
        values[name] = single or interpolated(re.sub(r'\\(["\\])', r"\1", double) or bare, values)
    return values


def names_in(text: str) -> list[str]:
    return re.findall(r"\$\{?([A-Za-z_]\w*)", text.replace("$$", ""))
