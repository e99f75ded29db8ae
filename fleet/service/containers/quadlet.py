"""Making a change in a Quadlet's .container file, so that every other byte of it stays."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from fleet.errors import Refused
from fleet.service.containers.difference import ContainerChange
from fleet.service.containers.words import FileToken, edited, in_a_line, newline_of, with_words
from fleet.service.editing.text import is_plain
from fleet.service.unit_words import quoted


def with_difference(text: str, path: str, change: ContainerChange) -> str:
    if change.new != change.old:
        text = _with_arguments(text, path, change)
    for name, value in change.variables.items():
        text = _with_variable(text, name, value)
    if change.image:
        images = list(_values(text, "Image"))
        if not images or text[slice(*images[-1])].endswith((".image", ".build")):
            raise _refused(f"{path} does not name its image itself")
        text = edited(text, [(*images[-1], change.image)])
    return text


def _with_arguments(text: str, path: str, change: ContainerChange) -> str:
    tokens = [token for span in list(_values(text, "Exec"))[-1:] for token in _tokens(text, span)]
    written = [word for token in tokens for word in token.words]
    old = change.old[len(change.old) - len(written) :]
    if len(written) != len(old) or not all(map(_may_be, written, old)):
        raise _refused(f"Exec= in {path} is not the command that runs")
    # Exec= takes the place of the image's own arguments.
    wanted = change.arguments(len(written) or len(change.old) - change.entrypoint)
    if not tokens:
        return _added(text, f"Exec={' '.join(map(_spelt, wanted))}")
    values = iter(old)
    tokens = [replace(t, words=tuple(next(values) for _ in t.words)) for t in tokens]
    return with_words(text, tokens, wanted)


def _with_variable(text: str, name: str, value: str) -> str:
    entry = _spelt(f"{name}={value}")
    tokens = (token for span in _values(text, "Environment") for token in _tokens(text, span))
    own = [token for token in tokens if "".join(token.words).startswith(f"{name}=")]
    if own:
        return edited(text, [(own[-1].start, own[-1].end, entry)])
    return _added(text, f"Environment={entry}")


def _section(text: str) -> tuple[int, int]:
    found = re.search(r"(?ms)^\[Container\].*?(?=\s*^\[\w+\]|\s*\Z)", text)
    if not found:
        raise _refused("the Quadlet has no [Container] section")
    return found.span()


def _values(text: str, key: str) -> Iterator[tuple[int, int]]:
    setting = re.compile(rf"(?m)^[ \t]*{key}[ \t]*=[ \t]*((?:\\\r?\n|[^\r\n])*?)[ \t]*\r?$")
    return (match.span(1) for match in setting.finditer(text, *_section(text)))


def _tokens(text: str, span: tuple[int, int]) -> list[FileToken]:
    return in_a_line(text, *span, shlex.split, _spelt)


def _added(text: str, line: str) -> str:
    end = _section(text)[1]
    return text[:end] + newline_of(text) + line + text[end:]


def _may_be(written: str, word: str) -> bool:
    """Specifiers and variables are systemd's to expand."""
    return written == word or bool(re.search(r"[%$\\]", written))


def _spelt(word: str) -> str:
    plain = word and is_plain(word) and "%" not in word
    return word if plain else quoted(word.replace("$", "$$"))


def _refused(reason: str) -> Refused:
    return Refused(f"fleet cannot make this change: {reason}.", "Edit the Quadlet yourself.")
