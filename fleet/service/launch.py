"""A server's whole command: its wrappers, perhaps a container, and the engine's own words."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from fleet.engines import Engine, flags
from fleet.engines.commandline import Role
from fleet.engines.flags import FlagEdit, Gate
from fleet.engines.interpreter import program_place
from fleet.host.command import Command, Config, Outcome
from fleet.records.shape import Settings
from fleet.service.container import Container, is_client, parse_container

_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_NAMING_OPTION = re.compile(r"-[ugta]|--(user|group|reuid|regid|identifier|unit|name|tag)")
_LOCK = re.compile(r".*\.(lock|lck|pid)|(/var)?/(run|lock)/(lock/)?[^/]+")


@dataclass(frozen=True)
class Changes:
    variables: Mapping[str, str] = field(default_factory=dict)
    edits: tuple[FlagEdit, ...] = ()
    binary: str | None = None
    image: str | None = None
    aside: tuple[FlagEdit, ...] = ()
    """Those of `edits` that only move an arm off production's port or log, and are never kept."""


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
    started_in: str | None = None
    """The folder that the wrappers start in, where one of them leaves it."""
    model_file: str | None = None
    """Where its model is, which only the engine could say."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """What the engine's own configuration files set, as variables, once the gate has read them."""

    @property
    def argv(self) -> tuple[str, ...]:
        """Without the wrappers, as a record shows it."""
        inside = self.command.argv[self.implied :]
        return (*self.container.words, *inside) if self.container else inside

    @property
    def program(self) -> str:
        """The file that is the engine: its executable, or the script that an interpreter runs."""
        return self.argv[program_place(self.argv)]

    @cached_property
    def settings(self) -> Settings:
        """With its port and its files as the host knows them."""
        command = replace(self.command, env={**self.defaults, **self.command.env})
        settings, container = self.engine.commandline.read(command), self.container
        if self.model_file:
            files = tuple(dict.fromkeys((self.model_file, *settings.files)))
            settings = replace(settings, model_file=self.model_file, files=files)
        if container is None:
            return settings
        mapping = container.mapping(settings.port)
        return replace(
            settings,
            port=mapping.outside if mapping else settings.port,
            bind=mapping.address if mapping else settings.bind,
            files=tuple(filter(None, map(container.host_path, settings.files))),
            config=settings.config and container.host_path(settings.config),
        )

    @property
    def client(self) -> tuple[str, ...]:
        """How its container's client is run. Of the wrappers, only sudo matters to that."""
        sudo = ("sudo", "-n") if "sudo" in map(posixpath.basename, self.wrappers) else ()
        words = self.container.client[:-1] if self.container else ()
        return (*sudo, *(word for word in words if word != "container")) if words else ()

    def on_host(self, path: str) -> str:
        return (self.container and self.container.host_path(path)) or path

    def with_config(self, config: Config | None) -> "Launch":
        """With what its config file says, if it names one."""
        named = self.engine.commandline.read(self.command).config
        return replace(self, command=replace(self.command, config=config)) if named else self

    def with_changes(self, changes: Changes) -> "Launch":
        command, container, implied = self.command, self.container, self.implied
        argv = flags.edited((changes.binary or command.argv[0], *command.argv[1:]), changes.edits)
        outside = changes.variables
        if container:
            outside = {name: outside[name] for name in outside if container.passes(name)}
            container = container.with_variables(changes.variables)
            if changes.binary and implied:
                container, implied = container.with_options(f"--entrypoint={changes.binary}"), 1
        return replace(
            self,
            command=replace(command, argv=argv, env={**command.env, **changes.variables}),
            wrappers=_letting_through(self.wrappers, outside),
            container=container,
            implied=implied,
        )

    def render(self) -> Command:
        env = self.container.client_env if self.container else self.command.env
        return Command((*self.wrappers, *self.argv), env, self.started_in or self.command.cwd)

    def checks(self) -> Mapping[str, Command]:
        """Commands that are free of side effects, for `gate` to judge."""
        checks = self.engine.commandline.checks(self.command)
        return {name: self.as_check(check) for name, check in checks.items()}

    def as_check(self, check: Command) -> Command:
        """Beside its container, if it has one, with the files that a parser may open."""
        line, container = self.engine.commandline, self.container
        if container is None:
            return line.shielded(check)
        asked = line.read(self.command)
        words = (*self.command.argv[1:], *self.command.configured) if line.parser else ()
        named = flags.paths(*(value for _, value in flags.uses(words)))
        inside = container.beside(check, [p for p in (*asked.files, *named) if p != asked.model])
        sudo = self.client[:2] if self.client[0] == "sudo" else ()
        return replace(inside, argv=(*sudo, *inside.argv))

    def gate(self, outcomes: Mapping[str, Outcome]) -> Gate:
        return self.engine.commandline.gate(self.command, outcomes)


def parse_launch(engine: Engine, command: Command) -> Launch | None:
    """None where no word of the command is the engine's server."""
    return _parsed(engine, command.argv, tuple(command.env.items()), command.cwd, command.config)


# Each new state of a service asks again, and reading a launch's settings is much of an audit's CPU.
@lru_cache(maxsize=256)
def _parsed(
    engine: Engine,
    argv: tuple[str, ...],
    env: tuple[tuple[str, str], ...],
    cwd: str | None,
    config: Config | None,
) -> Launch | None:
    command = Command(argv, dict(env), cwd, config)
    for place, word in enumerate(command.argv):
        if place and _is_a_wrappers_own(command.argv[place - 1], word):
            continue
        # What follows a container's client is not started on the host.
        if (launch := _after_wrappers(engine, command, place)) or is_client(word):
            return launch
    return None


def portable(engine: Engine, argv: Sequence[str]) -> tuple[str, ...]:
    """A command without the port, address, log and container's name that are one run's own."""
    roles: tuple[Role, ...] = ("port", "bind", "log")
    edits = (edit for role in roles for edit in engine.commandline.set_role(role, "-"))
    own = [flag for edit in edits for flag in edit.spellings]
    if container := parse_container(argv, {}):
        return (*container.anonymous().words, *flags.without(argv[len(container.words) :], own))
    return flags.without(argv, own)


def _is_a_wrappers_own(before: str, word: str) -> bool:
    """A wrapper's variable, lock, user or tag may be named after the server too."""
    is_a_name = "/" not in word and _NAMING_OPTION.fullmatch(before)
    is_a_lock = posixpath.basename(before) == "flock" or _LOCK.fullmatch(word)
    return bool(is_a_name or is_a_lock or word.startswith("-") or _ASSIGNMENT.fullmatch(word))


def _after_wrappers(engine: Engine, command: Command, place: int) -> Launch | None:
    wrappers, line = command.argv[:place], engine.commandline
    inner = _through_env(wrappers, replace(command, argv=command.argv[place:]))
    started_in = None if inner.cwd == command.cwd else command.cwd or "/"
    entrypoint: tuple[str, ...] = ()
    if container := parse_container(inner.argv, inner.env):
        given = container.values("--entrypoint")[-1:]
        entrypoint = tuple(filter(None, given)) if given else line.entrypoint(container.image)
        arguments = inner.argv[len(container.words) :]
        entrypoint += () if given or arguments else line.image_arguments(container.image)
        argv = (*entrypoint, *arguments)
        inner = Command(argv, container.env, inner.cwd)
    if not line.recognises(inner.argv):
        return None
    return Launch(engine, inner, wrappers, container, len(entrypoint), started_in)


def _letting_through(wrappers: tuple[str, ...], variables: Mapping[str, str]) -> tuple[str, ...]:
    """Ends with an `env` of its own where a wrapper would drop or overwrite a variable."""
    resets = any(posixpath.basename(word) in ("sudo", "doas") for word in wrappers)
    arriving = {} if resets else _through_env(wrappers, Command((), variables)).env
    lost = [f"{name}={value}" for name, value in variables.items() if arriving.get(name) != value]
    return (*wrappers, "env", *lost) if lost else wrappers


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
