"""An arm that is a container: production's own, with nothing by which it could be taken for it."""

from dataclasses import replace

from fleet.rendering import Setting
from fleet.service.capture import SANDBOX_FOLDER, launch_settings
from fleet.service.container import USUAL_PORT
from fleet.service.definition import Definition
from fleet.service.launch import Changes, Launch
from fleet.service.runtimes import arm_runner
from fleet.service.state import NextLaunch, ServiceState

_LABELS = (
    *("com.docker.compose.project=", "com.docker.compose.service=", "traefik.enable=false"),
    "com.centurylinklabs.watchtower.enable=false",
)
_PROXY_VARIABLES = ("VIRTUAL_HOST", "LETSENCRYPT_HOST")
_OWN = ("--rm", "--pull=never", "--no-healthcheck", "--oom-score-adj=1000")


def set_apart(found: NextLaunch, port: int) -> NextLaunch:
    """With no name, label or restart policy, and with one port, on loopback."""
    launch = found.launch
    if launch is None or launch.container is None:
        return found
    container = launch.container.anonymous()
    if container.network != "host":
        inside = launch.engine.commandline.read(launch.command).port or USUAL_PORT
        container = container.with_options(f"--publish=127.0.0.1:{port}:{inside}")
    return replace(found, launch=replace(launch, container=container))


def container_arm_settings(
    state: ServiceState, launch: Launch, number: int, run_id: str, own: str
) -> dict[str, Setting]:
    """The window runs the client itself. A unit's or a script's other commands are about
    production's container, which they may stop, remove or pull anew.
    """
    unlisted = {name: "" for name in _PROXY_VARIABLES if name in launch.command.env}
    launch = launch.with_changes(Changes(unlisted))
    assert launch.container
    clone, start, copies = list(arm_runner(state).clone(launch)), launch.container.start, {}
    for place, (path, text) in enumerate(start.edited.items() if start else ()):
        copies[f"{own}/script.{place}"] = text
        clone.append(f"copy=:{path}:{own}/script.{place}")
    if clone:
        ports = [f"port={mapping.inside}" for mapping in launch.container.mappings]
        clone = [*ports, *clone, *(f"label={label}" for label in _LABELS)]
    launch = arm_runner(state).as_run(launch)
    assert launch.container
    options = (f"--name=fleet-arm-{run_id}-{number}", *_OWN, *(f"--label={x}" for x in _LABELS))
    command = replace(launch, container=launch.container.with_options(*options)).render()
    folder = command.cwd or state.definition.folder
    change_folder = ("env", "-C", folder) if folder != state.definition.folder else ()
    argv = (*change_folder, *command.argv)
    definition = Definition(
        words=tuple(word.replace(SANDBOX_FOLDER, own).replace("$", "$$") for word in argv),
        # With this one, Podman would label the arm as the unit's.
        environment={n: v for n, v in command.env.items() if n != "PODMAN_SYSTEMD_UNIT"},
        folder=folder,
        files=copies,
    )
    more: dict[str, Setting] = {"CLIENT": launch.client, "CLONE": clone, "UNIT": None}
    return launch_settings(number, definition, more)
