"""Changing an Environment= line in the unit's own file, so that no drop-in leaves it dead."""

import re
from collections.abc import Iterator, Mapping

from fleet.host.command import PLACEHOLDER
from fleet.host.files import FileChange
from fleet.service.state import ServiceState
from fleet.service.unit_words import quoted

_SETTING = re.compile(r"(?m)^[ \t]*Environment[ \t]*=((?:\\\r?\n|.)*)")
_WORD = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\\\S|[^\s"'\\])+""", re.DOTALL)


def files_of(state: ServiceState) -> tuple[str, ...]:
    """The unit's file and its drop-ins, in the order in which they apply, if it sets a variable."""
    unit = state.details
    if not (unit.get("declared") and unit.get("copied")):
        return ()
    return (unit["FragmentPath"], *unit["DropInPaths"].split())


def edited(
    state: ServiceState, variables: Mapping[str, str]
) -> tuple[list[FileChange], dict[str, str]]:
    """The files with the variables that the owner sets in them, and the variables that are left."""
    paths, rest = files_of(state), dict(variables)
    # A file that could not be read may have the last word.
    texts = {path: state.sources[path] for path in paths} if {*paths} <= {*state.sources} else {}
    for name, value in variables.items():
        found = [(path, word) for path, text in texts.items() for word in _words(text, name)]
        if not found or PLACEHOLDER.search(value):
            continue
        path, word = found[-1]
        if _is_the_owners(state, path):
            new = quoted(f"{name}={rest.pop(name)}")
            if new[0] != '"' and word[0][0] in "\"'":
                new = f"{word[0][0]}{new}{word[0][0]}"
            texts[path] = texts[path][: word.start()] + new + texts[path][word.end() :]
    files = [
        FileChange(path, text, state.digests[path], shown_against=state.sources[path])
        for path, text in texts.items()
        if text != state.sources[path]
    ]
    return files, rest


def _words(text: str, name: str) -> Iterator[re.Match[str]]:
    for setting in _SETTING.finditer(text):
        words = _WORD.finditer(text, *setting.span(1))
        yield from (word for word in words if re.match(rf"""["']?{name}=""", word[0]))


def _is_the_owners(state: ServiceState, path: str) -> bool:
    """Not a package's file, not one that other units share, and not one that fleet wrote."""
    name = re.escape(state.details["Id"])
    own = rf"(/etc/systemd/system|.*/\.config/systemd/user)/{name}(\.d/[^/]+)?"
    return bool(re.fullmatch(own, path)) and not state.sources[path].startswith(
        "# Written by `fleet"
    )
