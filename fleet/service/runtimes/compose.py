"""A service of a Compose project. Its container is production; its files are what must change."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from fleet.errors import Refused
from fleet.host.command import Command, masked
from fleet.host.files import FileChange
from fleet.inventory.schema import ComposeService
from fleet.records.audit import Finding
from fleet.rendering import Setting
from fleet.service.containers import commands, rules
from fleet.service.containers.difference import ContainerChange
from fleet.service.containers.facts import Facts
from fleet.service.containers.interpolation import names_in
from fleet.service.containers.placing import edits_between
from fleet.service.containers.server import find_server
from fleet.service.definition import Definition
from fleet.service.findings import found, refusal
from fleet.service.launch import Changes, Launch
from fleet.service.runtimes.base import HostAccess
from fleet.service.runtimes.container import ContainerArms, PlainContainer, edited_scripts
from fleet.service.state import ServiceState

if TYPE_CHECKING:
    from fleet.service.containers.compose_files import ComposeFiles

_UNCHANGED = "Nothing was changed."


class ComposeArms(ContainerArms):
    def variable_changes(self, name: str, value: str) -> Changes | None:
        """A variable of the project stands for what it changes in this service."""
        if name not in names_in(" ".join(self.state.sources.values())):
            return None
        with suppress(Refused, ValueError):
            old = _files(self.state)
            new = replace(old, given={name: value})
            was, will = (Command(_server(self.state, files.argv), {}) for files in (old, new))
            if self.state.next.launch and not self.state.engine.commandline.recognises(was.argv):
                # The image has the words before these.
                argv = self.state.next.launch.command.argv
                head = argv[: max(0, len(argv) - len(was.argv))]
                was, will = (replace(each, argv=(*head, *each.argv)) for each in (was, will))
            edits = list(edits_between(self.state.engine, was, will))
            variables = dict(new.environment.items() - old.environment.items())
            image = new.image if new.image != old.image else None
            if edits or variables or image or old.values.get(name) == value:
                return Changes(variables, tuple(edits), image=image)
        return None


class Compose(PlainContainer):
    name, key, arms = "compose", "compose", ComposeArms

    @property
    def compose(self) -> ComposeService:
        assert self.service.compose
        return self.service.compose

    @property
    def title(self) -> str:
        return f"container of {self.compose.service} in {self.compose.folder}"

    def settings(self) -> dict[str, Setting]:
        own = {"COMPOSE_FOLDER": self.compose.folder, "COMPOSE_SERVICE": self.compose.service}
        return {**super().settings(), **own}

    def hints(self) -> Mapping[str, str]:
        logs = f"`docker compose logs {shlex.quote(self.compose.service)}` in {self.compose.folder}"
        return {"log": self.service.log or logs, "start": self._up}

    def described(self, state: ServiceState) -> ServiceState:
        state = super().described(state)
        paths = (*_paths(state.container["compose.project.config_files"]), *_env_paths(state))
        return replace(state, status=replace(state.status, source_paths=paths))

    def window_findings(self, state: ServiceState) -> Iterator[Finding]:
        if (replicas := state.details.get("replicas", "1")) != "1":
            message = f"{self.compose.service} has {replicas} containers, and fleet handles one."
            yield refusal("unsteady", message, "Give each its own service.")

    def persist(
        self, target: HostAccess, state: ServiceState, wanted: Definition
    ) -> Sequence[FileChange]:
        self._require_in_step(state)
        launch = self._coming(target, state, wanted)
        change, files = _change(state, launch), _files(state)
        try:
            edited = self._tried(target, state, files.with_difference(change), change)
        except _Shared:
            # What it inherits is not its alone, so it gets lines of its own.
            own = files.detached(change).with_difference(change)
            edited = self._tried(target, state, own, change)
        changes = (
            FileChange(path, text, state.digests[path], shown_against=state.sources[path])
            for path, text in edited.items()
        )
        return [*changes, *edited_scripts(launch)]

    def source_paths(self, state: ServiceState) -> Iterable[str]:
        named: Iterable[str] = ()
        with suppress(Refused):
            named = _files(state).named_paths if state.sources else ()
        return (*state.status.source_paths, *named)

    @property
    def _up(self) -> str:
        return (
            f"`docker compose up -d {shlex.quote(self.compose.service)}` in {self.compose.folder}"
        )

    @property
    def _missing_fix(self) -> str:
        return f"Correct `compose` in the inventory, or run {self._up}."

    def _own_findings(self, state: ServiceState) -> Iterator[Finding]:
        files = state.details["files"]
        yield from rules.image(state, made_anew=True)
        yield from rules.at_boot(state, "Give it `restart: unless-stopped` in its Compose file.")
        if files == "unreadable":
            message = f"Compose cannot read its files: {state.details['complaint']}"
            yield found("config-unreadable", message, "compose")
        elif files == "differs" and not state.container.tag_moved:
            message = "Its Compose files no longer match its container, so `up` would make it anew."
            if (said := state.details["complaint"]).startswith(("its ", "Network ", "Volume ")):
                message = f"Its Compose files no longer match its container: {said}."
            yield found("argv-drift", message, "compose", f"Undo the edit, or run {self._up}.")
        elif files == "unknown" and not state.container.tag_moved:
            fix = "Install Compose 2.18 or newer for Docker, and let this account read the files."
            yield found("unchecked", "Its Compose files were not checked.", "compose", fix)

    def _require_in_step(self, state: ServiceState) -> None:
        """Applying the files applies all of them, and an undo must give back what runs now."""
        if state.container.tag_moved:
            raise Refused(
                f"{state.container['image']} has moved, so no rollback could bring back what runs.",
                f"{_UNCHANGED} Name the running image in the Compose file, and run {self._up}.",
            )
        if state.details["files"] == "unknown" or set(state.status.source_paths) - set(
            state.sources
        ):
            fix = (
                f"{_UNCHANGED} It needs Docker, Compose 2.18 or newer, and files that it can read."
            )
            raise Refused("fleet cannot have Compose check this project's files.", fix)
        if state.details["files"] != "same":
            raise Refused(
                "The Compose files do not match what runs, and a promotion would apply them all.",
                f"{_UNCHANGED} Undo that edit or apply it. Variables of a shell belong in .env.",
            )

    def _tried(
        self,
        target: HostAccess,
        state: ServiceState,
        result: "ComposeFiles",
        change: ContainerChange,
    ) -> dict[str, str]:
        """The edited files, once Compose has made just that change of them."""
        edited = {path: text for path, text in result.texts.items() if text != state.sources[path]}
        wanted = {**change.variables, **({"image": change.image} if change.image else {})}
        settings: dict[str, Setting] = {
            "EDITED": [word for file in edited.items() for word in file],
            "KEYS": "|".join(re.sub(r"\W", ".", key) for key in (*wanted, "image")),
        }
        said = target.run("service/compose_trial.sh", settings, timeout=180)
        if "after" not in said or not said["after"].ok:
            why = said["after"].text.strip()[-300:] if "after" in said else "it could not be copied"
            raise Refused(f"Compose rejects the edit: {why}", _UNCHANGED)
        before, after = (set(said[name].text.splitlines()) for name in ("before", "after"))
        touched = {line.split()[0] for line in after - before if len(line.split()) == 2}
        if others := sorted(touched - {self.compose.service}):
            raise _Shared(
                f"The edit would also change {', '.join(others)}, which shares those lines.",
                f"{_UNCHANGED} Give {self.compose.service} lines of its own.",
            )
        seen = _unescaped(said["keys"].words)
        for key, value in wanted.items():
            if _unescaped([f"{key}={value}"])[0] not in seen:
                raise Refused(f"Compose would not give the service {key}={value}.", _UNCHANGED)
        image = state.images.get(change.image or "") or state.container.under("own")
        argv = (*(said["entrypoint"].words or image.all("argv")), *said["command"].words)
        # Without `command` it has its image's arguments, and `entrypoint: ""` shows as none.
        given = (argv, said["command"].words)
        if change.new != change.old and _unescaped(change.new) not in map(_unescaped, given):
            raise Refused(
                f"Compose would run `{masked(shlex.join(argv))[:300]}`, which was not measured.",
                f"{_UNCHANGED} Edit the Compose file yourself.",
            )
        return edited


class _Shared(Refused):
    """An edit would change another service too."""


def _change(state: ServiceState, launch: Launch) -> ContainerChange:
    assert launch.container
    # What comes with another image is not the file's to write.
    facts, image = state.container, state.images.get(launch.container.image, Facts())
    old, own = commands.argv_in(facts, image), commands.own_variables(facts)
    variables = commands.given_variables(launch, facts, image)
    return ContainerChange(
        old=old,
        new=commands.whole_argv(launch, facts, image),
        variables={name: value for name, value in variables.items() if own.get(name) != value},
        image=image["name"] if image and image["name"] != facts["image"] else None,
        entrypoint=len(old) - len(facts.all("cmd")),
    )


def _unescaped(words: Iterable[str]) -> list[str]:
    """Some versions of Compose print each dollar twice."""
    return [re.sub(r"\$+", "$", word) for word in words]


def _files(state: ServiceState) -> "ComposeFiles":
    # Only a census or a promotion needs YAML's parser here.
    from fleet.service.containers.compose_files import ComposeFiles

    assert state.service.compose
    own, env_paths = _paths(state.container["compose.project.config_files"]), _env_paths(state)
    return ComposeFiles(
        state.service.compose.service,
        files={path: state.sources[path] for path in own if path in state.sources},
        env_files={path: state.sources[path] for path in env_paths if path in state.sources},
        others={p: text for p, text in state.sources.items() if p not in (*own, *env_paths)},
        folder=state.details.get("folder", ""),
    )


def _paths(listed: str) -> list[str]:
    return [path for path in listed.split(",") if path]


def _env_paths(state: ServiceState) -> list[str]:
    return _paths(state.details.get("env_files", ""))


def _server(state: ServiceState, written: tuple[str, ...]) -> tuple[str, ...]:
    server = find_server(state.engine, written, state.running.command.env if state.running else {})
    return server.argv if server else written
