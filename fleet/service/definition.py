"""The words, variables and files from which a service's command is built."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fleet.host.command import Command

_ALONE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_WITHIN = re.compile(r"\$(?:\$|\{(\w+)\})", re.ASCII)
_PART = re.compile(
    r"""\\(.)|"((?:[^"\\]|\\.)*)"?|'((?:[^'\\]|\\.)*)'?|([ \t\r\n]+)|(.)""", re.DOTALL
)


@dataclass(frozen=True)
class Definition:
    """Secrets in it are placeholders."""

    words: tuple[str, ...]
    """The first command, as in ExecStart=: `$NAME` and `${NAME}` expand, and `$$` is a dollar."""
    environment: Mapping[str, str]
    """What that command is given, from a unit's EnvironmentFile= too."""
    folder: str
    env_file: str | None = None
    env_file_var: str | None = None
    """The variable that makes the script read another env file."""
    sourced: bool = False
    """A shell reads the env file, rather than systemd."""
    files: Mapping[str, str] = field(default_factory=dict)
    """By absolute path: the env file, the scripts that are run, and what those source."""
    environment_files: tuple[str, ...] = ()
    """Those that the runtime reads. The last wins."""
    declared: frozenset[str] = frozenset()
    """The variables that the unit itself sets, where the account could change them there."""

    @property
    def runtime_files(self) -> list[str]:
        """The env files whose text is known, and that the runtime reads."""
        paths = (*self.environment_files, None if self.sourced else self.env_file)
        return [path for path in dict.fromkeys(paths) if path and path in self.files]

    @property
    def command(self) -> Command:
        return Command(tuple(self._expanded()), self.environment, self.folder)

    def _expanded(self) -> Iterator[str]:
        for word in self.words:
            if alone := _ALONE.fullmatch(word):
                yield from split_value(self.environment.get(alone[1], ""))
            else:
                yield _WITHIN.sub(lambda m: self.environment.get(m[1], "") if m[1] else "$", word)


def split_value(value: str) -> list[str]:
    """As systemd splits a variable that stands alone in a command."""
    words: list[str] = []
    begun = False
    for escaped, double, single, space, plain in _PART.findall(value):
        if not space:
            text = escaped or plain or re.sub(r"\\(.)", r"\1", double or single, flags=re.DOTALL)
            words.append((words.pop() if begun else "") + text)
        begun = not space
    return words
