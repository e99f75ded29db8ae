"""Text in a systemd unit that stays text."""

import re
from collections.abc import Sequence

_BARE = re.compile(r"[\w@+=:,./-]+", re.ASCII)
_ESCAPES = {"\\": "\\\\", '"': '\\"', "%": "%%"}


def command_line(argv: Sequence[str]) -> str:
    return " ".join(quoted(unexpanded(word)) for word in argv)


def unexpanded(word: str) -> str:
    """systemd expands `$` in a command, and nowhere else."""
    return word.replace("$", "$$")


def quoted(word: str) -> str:
    return word if _BARE.fullmatch(word) else f'"{"".join(map(_escaped, word))}"'


def _escaped(character: str) -> str:
    if character.isprintable():
        return _ESCAPES.get(character, character)
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
