"""What a container would start, where a script stands between its command and the server.

A throwaway container answers that: it has no network and no GPU, its volumes are read-only, and
the server's program is covered by one that writes down its arguments. A script that cannot get
that far there is read instead, and the result is labelled as not exact.
"""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fleet.engines import flags
from fleet.engines.interpreter import program_place, python_of
from fleet.engines.logtext import lines_of
from fleet.host.command import Command, parse_variables
from fleet.host.scripts import ScriptRunner
from fleet.rendering import Setting
from fleet.service.container import ContainerStart, StartScript
from fleet.service.containers import commands, placing
from fleet.service.containers.facts import Facts
from fleet.service.editing.survey import starts, wanted_files
from fleet.service.editing.tracing import Trace
from fleet.service.launch import Launch
from fleet.service.state import NextLaunch, ServiceState

_TRIAL_S = 15
_MOST_SCRIPTS = 8
_TEMPLATE = "service/container_trial.sh"


def followed(runner: ScriptRunner, state: ServiceState, wanted: Launch) -> NextLaunch:
    """The launch that comes closest to `wanted` through the container's own settings."""
    running = state.status.launch
    assert running and wanted.container
    image = state.images.get(wanted.container.image, Facts())
    trial = _Trial(runner, state, image, wanted.container.image)
    known = state.next.launch and state.next.launch.container
    start = known.start if known and known.start and not image else trial.as_it_is()
    for change in placing.changes_between(running, wanted):
        start = placing.placed(state.engine, start, change, trial.seen)
    return trial.launch(wanted, start)


@dataclass(frozen=True)
class _Trial:
    runner: ScriptRunner
    state: ServiceState
    image: Facts
    """Empty for production's own."""
    image_name: str

    @property
    def _running(self) -> Command:
        assert self.state.status.launch
        return self.state.status.launch.command

    def as_it_is(self) -> ContainerStart:
        facts, running = self.state.container, self._running
        start = ContainerStart(
            argv=commands.argv_in(facts, self.image),
            variables=commands.own_variables(facts),
            inherited=parse_variables((self.image or facts.under("own")).all("env")),
            folder=self.image["workdir"] or facts["workdir"] or "/",
            server=running,
        )
        start = self._with_scripts(start)
        seen = self._tried(start)
        if isinstance(seen, str):
            start = replace(start, why_untried=seen or "it says nothing")
            seen = self._read(start) or running
        if start.why_untried is None and (start.is_edited or self.image):
            return replace(start, server=seen)
        # A script that is as it was may only miss its GPU or the network. Its changes still count.
        return replace(start, errors=tuple(placing.edits_between(self.state.engine, seen, running)))

    def seen(self, start: ContainerStart) -> Command | None:
        seen = self._tried(start) if start.why_untried is None else self._read(start)
        if not isinstance(seen, Command):
            return None
        return replace(seen, argv=flags.edited(seen.argv, start.errors))

    def launch(self, wanted: Launch, start: ContainerStart) -> NextLaunch:
        assert wanted.container
        server, container = start.server, wanted.container
        variables = {n: v for n, v in server.env.items() if container.env.get(n) != v}
        container = replace(container.with_variables(variables), start=start)
        command = replace(wanted.command, argv=server.argv, env=container.env)
        launch = replace(wanted, command=command, container=container)
        as_it_runs = launch.command.argv == self._running.argv and not start.is_edited
        exact = start.why_untried is None or as_it_runs
        return NextLaunch(launch, exact, "" if exact else start.why_untried or "")

    def _with_scripts(self, start: ContainerStart) -> ContainerStart:
        asked: list[str] = []
        container = self.state.status.launch and self.state.status.launch.container
        while paths := [p for p in wanted_files(placing.definition(start)) if p not in asked]:
            if not (paths := paths[: _MOST_SCRIPTS - len(asked)]):
                break
            asked += paths
            sections = self.runner.run(_TEMPLATE, {"ACTION": "read", "FILES": paths}, timeout=120)
            scripts = dict(start.scripts)
            for number, path in enumerate(paths):
                if (said := sections[f"file {number}"]).ok:
                    digest, newer, text = said.data.decode(errors="surrogateescape").split("\n", 2)
                    # Podman's arms are run from a command, which can bring no copy of a file.
                    editable = container and not self.state.container.is_podman
                    on_host = container.host_path(path) if container and editable else None
                    scripts[path] = StartScript(text, on_host, digest, newer=bool(newer))
            start = replace(start, scripts=scripts)
        return start

    def _tried(self, start: ContainerStart) -> Command | str:
        """The server's command, or why the trial did not reach it."""
        argv = self._running.argv
        place = program_place(argv)
        module = argv[argv.index("-m") + 1 :] if python_of(argv) and not place else ()
        subcommand = [word for word in argv[place + 1 : place + 2] if not flags.is_flag(word)]
        settings: dict[str, Setting] = {
            "ACTION": "try",
            "IMAGE": self.image_name,
            "TRIAL_S": _TRIAL_S,
            "SERVER_PID": self.state.pid,
            "PROGRAM": posixpath.join(self._folder, argv[place]) if place else None,
            "SERVER_WORD": next(iter((*module, *subcommand)), None),
            "LAUNCH_0_ARGV": start.argv,
            "LAUNCH_0_ENVIRONMENT": [f"{name}={v}" for name, v in start.variables.items()],
            "LAUNCH_0_FILES": [word for file in start.edited.items() for word in file],
        }
        said = self.runner.run(_TEMPLATE, settings, timeout=_TRIAL_S + 90)["call"]
        if not said.ok:
            return " ".join(lines_of(said.text))
        folder, count, *words = said.words
        arguments, variables = words[1 : int(count)], parse_variables(words[int(count) :])
        return self._server(start, (*argv[: place + 1], *arguments), variables, folder)

    def _read(self, start: ContainerStart) -> Command | None:
        found = starts(Trace(placing.definition(start)), [self.state.engine])
        if not (launch := found and found[-1].launch):
            # Its variables reach the server, unless the script sets them.
            own = commands.own_variables(self.state.container)
            changed = {name: v for name, v in start.variables.items() if own.get(name) != v}
            return replace(self._running, env={**self._running.env, **changed})
        argv, read = self._running.argv, launch.command.argv
        argv = (*argv[: program_place(argv) + 1], *read[program_place(read) + 1 :])
        return self._server(start, argv, launch.command.env, self._folder)

    def _server(
        self, start: ContainerStart, argv: tuple[str, ...], env: Mapping[str, str], folder: str
    ) -> Command:
        given = {**start.inherited, **start.variables}
        exported = commands.exported(self.state.engine, given, env)
        inherited = commands.engines_own(self.state.engine, start.inherited)
        return Command(argv, {**inherited, **start.variables, **exported}, folder)

    @property
    def _folder(self) -> str:
        return self.state.container["server.folder"] or self.state.container["workdir"] or "/"
