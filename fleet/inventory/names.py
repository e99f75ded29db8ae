"""What a name may be, in the inventory and on the command line.

Each `*_problem` returns a sentence, or None for a good name.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping

from fleet.errors import BadInput

MAX_NAME = 100
MAX_VALUE = 16 * 1024
MAX_ARMS = 256
MAX_ARM_KEYS = 100

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FLAG = re.compile(r"--?[A-Za-z0-9][A-Za-z0-9_.-]*")
_UNIT = re.compile(r"[A-Za-z0-9:_.\\@][A-Za-z0-9:_.\\@-]{0,254}")


def check_arm(name: str, settings: Mapping[str, str], where: str = "--arm") -> None:
    """Hold an arm from the command line to the inventory's rules."""
    problems = [arm_name_problem(name), *map(arm_key_problem, settings)]
    problems += map(text_problem, settings.values())
    if len(settings) > MAX_ARM_KEYS:
        problems.append(f"An arm may set at most {MAX_ARM_KEYS} keys.")
    if problem := next(filter(None, problems), None):
        raise BadInput(f"{where}: {problem}")


def arm_name_problem(name: str) -> str | None:
    if not name.strip():
        return "A name cannot be empty."
    if len(name) > MAX_NAME:
        return f"The name {name[:20]!r}… is longer than {MAX_NAME} characters."
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        return f"The name {name!r} holds a line break or another character that cannot be shown."
    return None


def arm_key_problem(key: str) -> str | None:
    if len(key) <= MAX_NAME and (_VARIABLE.fullmatch(key) or _FLAG.fullmatch(key)):
        return None
    if "=" in key or ":" in key:
        return f"{key[:60]!r} holds its value too. In the inventory, write `KEY: value`."
    return f"{key[:60]!r} is neither a variable name, as CTX_SIZE, nor a flag, as --ctx-size."


def is_flag(key: str) -> bool:
    return key.startswith("-")


def variable_problem(name: str) -> str | None:
    if _VARIABLE.fullmatch(name):
        return None
    return f"{name[:60]!r} is not a variable name: use letters, digits and _, with no $."


def text_problem(text: str) -> str | None:
    if "\0" in text:
        return "The text holds a NUL character, which no command line can carry."
    if len(text) > MAX_VALUE:
        return f"The text is longer than {MAX_VALUE:,} characters."
    return None


def label_problem(name: str) -> str | None:
    """For services, groups and prompts, which are typed as an option's value."""
    if name.startswith("-"):
        return f"The name {name[:60]!r} starts with a dash, and would be taken for an option."
    return arm_name_problem(name)


def destination_problem(name: str) -> str | None:
    if re.search(r"[\s'\"`$;&|<>(){},\\]", name) or name.endswith("@"):
        return (
            f"{name[:60]!r} is not an SSH destination. Write host, user@host or user@host:port, "
            "and keep options in ssh_config."
        )
    return label_problem(name[:MAX_NAME])


def unit_problem(name: str) -> str | None:
    return None if _UNIT.fullmatch(name) else f"{name[:60]!r} is not the name of a systemd unit."


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The nearest right name, or the names to choose from."""
    names = {name.lower(): name for name in known}
    for near in difflib.get_close_matches(wrong.lower()[:MAX_NAME], names, n=1):
        return f"Did you mean {names[near]!r}?"
    if not names:
        return "There are none."
    shown = ", ".join(list(names.values())[:30])
    return f"Choose from {shown}{' and more' if len(names) > 30 else ''}."


def container_problem(text: str) -> str | None:
    """Of a container's name, or a Compose service's."""
    if re.fullmatch(r"[A-Za-z0-9_][\w.-]{0,199}", text, re.ASCII):
        return None
    return f"{text[:60]!r} is no container's name: use letters, digits, _, . and -, up to 200."
