"""Models that a command names by repository or URL, fetched while production still serves."""

from collections.abc import Sequence
from dataclasses import replace

from fleet.host.command import Command, masked
from fleet.host.scripts import ScriptRunner, Section
from fleet.progress import Progress
from fleet.quantities import format_duration
from fleet.rendering import Setting
from fleet.service.launch import Launch
from fleet.service.state import NextLaunch, ServiceState

FETCH_S = 4 * 3600
_TIMED_OUT = 124


def with_fetched_models(
    runner: ScriptRunner, state: ServiceState, launches: Sequence[NextLaunch], progress: Progress
) -> list[NextLaunch]:
    """Each with its model's file, or the reason why it has none. One model is fetched once."""
    downloads, done = state.engine.commandline.downloads, []
    outputs: dict[str, Section] = {}
    for one in launches:
        launch = one.launch
        command = downloads.fetching(launch.command) if downloads and launch else None
        if downloads is None or launch is None or command is None:
            done.append(one)
            continue
        name = masked(launch.settings.model or "its model")
        if (why := _obstacle(state, launch, command)) or launch.container:
            done.append(replace(one, unfetched=why and f"{name} cannot be fetched: {why}."))
            continue
        if (key := repr(command)) not in outputs:
            progress.step(f"Fetching {name}")
            outputs[key] = _run(runner, state, command)
        said = outputs[key]
        if path := downloads.fetched(said.text):
            done.append(replace(one, launch=replace(launch, model_file=path)))
            continue
        late = f"it took more than {format_duration(FETCH_S)}"
        why = late if said.status == _TIMED_OUT else masked(downloads.complaint(said.text))
        done.append(replace(one, unfetched=f"{name} could not be fetched: {why}"))
    return done


def _obstacle(state: ServiceState, launch: Launch, fetching: Command) -> str | None:
    production, downloads = state.next.launch, state.engine.commandline.downloads
    if production is None or downloads is None:
        return None
    if downloads.overwrites(launch.command, production.command):
        return "its file would replace production's, which has the same name"
    usual = downloads.fetching(production.command)
    if launch.container and (usual is None or usual.argv != fetching.argv):
        return "in a container, download it first and name its file"
    return None


def _run(runner: ScriptRunner, state: ServiceState, command: Command) -> Section:
    command = state.engine.commandline.shielded(command)
    settings: dict[str, Setting] = {
        "FETCH_S": FETCH_S,
        "LAUNCH_0_ARGV": command.argv,
        "LAUNCH_0_ENVIRONMENT": [f"{name}={value}" for name, value in command.env.items()],
        "LAUNCH_0_FILES": (),
        "FETCH_FOLDER": command.cwd,
    }
    return runner.run("service/fetch.sh", settings, timeout=FETCH_S + 120)["fetch"]
