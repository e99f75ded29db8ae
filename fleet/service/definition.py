"""The words, variables and files from which a service's command is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.host.command import Command
from fleet.service.editing.expansion import unit_arguments
from fleet.service.editing.text import Text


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
        # Expanding traces every character, which an audit of many hosts would feel.
        if "$" not in (line := "\0".join(self.words)):
            return Command(self.words, self.environment, self.folder)
        variables = {name: Text(text) for name, text in self.environment.items() if name in line}
        expanded = unit_arguments(Text(line), variables)
        return Command(tuple(word.value for word in expanded), self.environment, self.folder)
