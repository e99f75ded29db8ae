"""The inventory entry of a server in a container that no unit runs."""

from fleet.host.command import PLACEHOLDER, Command
from fleet.inventory.schema import ComposeService, Service
from fleet.service.container import USUAL_PORT
from fleet.service.launch import Launch
from fleet.service.state import ServiceState


def container_entry(state: ServiceState, server: Launch) -> tuple[Service, list[str]] | str:
    """With a sentence for each thing left unknown; or why it has no entry.

    `server` is the process as the host sees it.
    """
    facts = state.container
    if not facts:
        return "it is in a container that this account's Docker and Podman do not show"
    variables = dict(entry.split("=", 1) for entry in facts.all("env") if "=" in entry)
    settings = server.engine.commandline.read(Command(server.command.argv, variables))
    inside = settings.port or USUAL_PORT
    published = (mapping.split(":")[-2:] for mapping in facts.all("publish"))
    ports = [int(port) for port, own in published if own == f"{inside}/tcp" and port.isdigit()]
    port = inside if facts["network"] == "host" else next(iter(ports), None)
    if port is None:
        return f"its container {facts.name} does not publish port {inside} on a fixed port"
    found = {"engine": server.engine.name, "port": port, **_identity(state)}
    model = None if PLACEHOLDER.search(settings.model or "") else settings.model
    gpus = tuple(gpu.index for gpu in state.gpus_held) or None
    entry = Service.model_validate(found).model_copy(update={"model": model, "gpus": gpus})
    unknown = [] if model else ["model: its command names none."]
    if not gpus and (state.host.gpus.gpus or state.host.gpus.problem):
        unknown.append("gpus: none of the host's cards lists its processes.")
    return entry, unknown


def _identity(state: ServiceState) -> dict[str, object]:
    facts = state.container
    # An image that Compose built has the service's label, but not the folder's.
    if (folder := facts["compose.project.working_dir"]) and facts["compose.service"]:
        return {"compose": ComposeService(folder=folder, service=facts["compose.service"])}
    return {"container": facts.name}
