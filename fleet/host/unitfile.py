"""Words for a systemd unit file, in which text stays text."""

import re

_BARE = re.compile(r"[\w@+=:,./-]+", re.ASCII)
_ESCAPES = {"\\": "\\\\", '"': '\\"', "%": "%%"}


def quoted(word: str) -> str:
    return word if _BARE.fullmatch(word) else f'"{"".join(map(_escaped, word))}"'


def unexpanded(word: str) -> str:
    """systemd expands `$` in a command, and nowhere else."""
    return word.replace("$", "$$")


def _escaped(character: str) -> str:
    if character.isprintable():
        return _ESCAPES.get(character, character)
    return "".join(f"\\x{byte:02x}" for byte in character.encode())
