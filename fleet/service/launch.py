"""A server's whole command: its wrappers, perhaps a container, and the engine's own words."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet.engines import Engine, flags
from fleet.engines.commandline import FlagEdit, Gate, Settings
from fleet.host.command import Command, Outcome
from fleet.service.container import Container, parse_container

_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)


@dataclass(frozen=True)
class Changes:
    variables: Mapping[str, str] = field(default_factory=dict)
    edits: tuple[FlagEdit, ...] = ()
    binary: str | None = None


@dataclass(frozen=True)
class Launch:
    engine: Engine
    command: Command
    """The engine's own argv, environment and folder."""
    wrappers: tuple[str, ...] = ()
    """Such as `nice -n 5 numactl --cpunodebind=0`."""
    container: Container | None = None
    implied: int = 0
    """How many of the engine's words are an image's entry point, and so are not written."""

    @property
    def argv(self) -> tuple[str, ...]:
        """Without the wrappers, as a record shows it."""
        inside = self.command.argv[self.implied :]
        return (*self.container.words, *inside) if self.container else inside

    @property
    def program(self) -> str:
        """The file that is the engine: its executable, or the script that an interpreter runs."""
        first, *rest = self.argv
        script = posixpath.basename(first).startswith("python") and rest and rest[0][:1] != "-"
        return rest[0] if script else first

    @cached_property
    def settings(self) -> Settings:
        """With its port and its files as the host knows them."""
        settings, container = self.engine.commandline.read(self.command), self.container
        if container is None:
            return settings
        return replace(
            settings,
            port=settings.port and container.host_port(settings.port),
            files=tuple(filter(None, map(container.host_path, settings.files))),
        )

    def with_changes(self, changes: Changes) -> "Launch":
        command = self.command
        argv = flags.edited((changes.binary or command.argv[0], *command.argv[1:]), changes.edits)
        return replace(
            self, command=Command(argv, {**command.env, **changes.variables}, command.cwd)
        )

    def render(self) -> Command:
        env = self.container.client_env if self.container else self.command.env
        return Command((*self.wrappers, *self.argv), env, self.command.cwd)

    def checks(self) -> Mapping[str, Command]:
        """Commands that are free of side effects, for `gate` to judge."""
        line, container = self.engine.commandline, self.container
        checks = line.checks(self.command)
        if container is None:
            return checks
        reads = line.read(self.command).files
        return {name: container.beside(check, reads) for name, check in checks.items()}

    def gate(self, outcomes: Mapping[str, Outcome]) -> Gate:
        return self.engine.commandline.gate(self.command, outcomes)


def parse_launch(engine: Engine, command: Command) -> Launch | None:
    """None where no word of the command is the engine's server."""
    words = command.argv
    found = (_after_wrappers(engine, command, place) for place in range(len(words)))
    launches = [launch for launch in found if launch and "=" not in launch.argv[0]]
    # A wrapper's lock, user or tag may be named after the server too.
    return max(launches, key=_is_a_program, default=None)


def _after_wrappers(engine: Engine, command: Command, place: int) -> Launch | None:
    wrappers, words = command.argv[:place], command.argv[place:]
    container = parse_container(words, command.env)
    if not (container or engine.commandline.recognises(words)):
        return None
    inner = _through_env(wrappers, replace(command, argv=words))
    if container is None:
        return Launch(engine, inner, wrappers)
    container = replace(container, client_env=inner.env)
    given = container.values("--entrypoint")[-1:]
    entrypoint = (
        tuple(filter(None, given)) if given else engine.commandline.entrypoint(container.image)
    )
    argv = (*entrypoint, *words[len(container.words) :])
    if not engine.commandline.recognises(argv):
        return None
    inside = Command(argv, container.env, inner.cwd)
    return Launch(engine, inside, wrappers, container, len(entrypoint))


def _is_a_program(launch: Launch) -> tuple[bool, bool]:
    first, *rest = launch.argv[launch.argv.index(launch.program) :]
    ends_there = bool(launch.container) or not rest or not re.match(r"[/.]|--$", rest[0])
    alone = not launch.wrappers or bool(launch.container)
    return ends_there, alone or (
        first.startswith("/") and not launch.wrappers[-1].endswith("flock")
    )


def _through_env(wrappers: Sequence[str], command: Command) -> Command:
    """What `env` and `sudo` do to the environment and the folder."""
    env, folder, program = dict(command.env), command.cwd, ""
    for before, word in zip(("", *wrappers), wrappers, strict=False):
        option, _, value = word.partition("=") if word.startswith("--") else (before, "", word)
        if program == "env" and option in ("-u", "--unset") and value:
            env.pop(value, None)
        elif program == "env" and option in ("-C", "--chdir") and value:
            folder = posixpath.join(folder or "/", value)
        elif program == "env" and word in ("-", "-i", "--ignore-environment"):
            env.clear()
        elif _ASSIGNMENT.fullmatch(word):
            env.update([word.partition("=")[::2]])
        elif not word.startswith("-"):
            program = posixpath.basename(word)
    return Command(command.argv, env, folder)
