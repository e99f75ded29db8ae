"""Keeping each comment line above the key that follows it.

ruamel.yaml hangs it on the value before it, with which it would be removed.
"""

import re
from collections.abc import Iterator, Mapping

_Path = tuple[str, ...]
_KEY = re.compile(r"""( *)("[^"]*"|'[^']*'|[^\s#"'{\[-][^#]*?) *:(\s|$)""")
_BLOCK = re.compile(r"[:-] +([&!]\S+ +)*[|>][-+\d]*\s*(#.*)?$")
_END: _Path = ()


def lift_comments(text: str) -> tuple[str, dict[_Path, str]]:
    """The text without them, and what stood above each key, in the file's order."""
    kept, above, waiting = [], {}, ""
    for line, path in _lines(text):
        if path is None and line.strip()[:1] in ("", "#"):
            waiting += line
            continue
        if path and path not in above:
            above[path], waiting = waiting, ""
        kept.append(waiting + line)
        waiting = ""
    return "".join(kept), {**above, _END: waiting}


def restore_comments(text: str, above: Mapping[_Path, str]) -> str:
    """Those of a key that is gone go above the next one that is not."""
    lines = list(_lines(text))
    present, placed, waiting = {_END, *(path for _, path in lines)}, {}, ""
    for key, comments in above.items():
        waiting += comments
        if key in present:
            placed[key], waiting = waiting, ""
    body = "".join((placed.pop(path, "") if path else "") + line for line, path in lines)
    return body + placed[_END]


def _lines(text: str) -> Iterator[tuple[str, _Path | None]]:
    """Each with its path if it is a key, and with an empty one inside a block of text."""
    stack: list[tuple[int, str]] = []
    block = None
    for line in re.findall(r".*\n|.+", text):
        indent = len(line) - len(line.lstrip(" "))
        if block is not None and (indent > block or not line.strip()):
            yield line, ()
            continue
        is_comment = line.lstrip().startswith("#")
        block = indent if _BLOCK.search(line) and not is_comment else None
        if key := _KEY.match(line):
            stack = [*(one for one in stack if one[0] < indent), (indent, key[2].strip("\"'"))]
        yield line, tuple(name for _, name in stack) if key else None
