"""Having on the host the images that arms name, before anything is stopped."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from fleet.errors import BadInput, Refused
from fleet.host.scripts import Section
from fleet.progress import Progress
from fleet.records.files import FileIdentity
from fleet.rendering import Setting
from fleet.service.containers.facts import Facts, read_facts
from fleet.service.launch import Launch
from fleet.service.state import ServiceState
from fleet.service.target import Target

_PULL_S = 3600
_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]{0,511}", re.ASCII)


def with_images(
    target: Target, state: ServiceState, names: Iterable[str | None], progress: Progress
) -> ServiceState:
    """One that the host has is never pulled again: that could move production's own tag."""
    launch, images = state.next.launch, dict(state.images)
    if not (launch and launch.container):
        return state
    for name in dict.fromkeys(name for name in names if name is not None):
        if not _NAME.fullmatch(name):
            raise BadInput(f"{name[:80]!r} is no image's name.", "Write IMAGE=repo:tag.")
        run = partial(_run, target, launch.client, name)
        if not (facts := read_facts(run("look"))):
            _pull(run, name, progress)
            facts = read_facts(run("look"))
        images[name] = Facts({**facts.records, "name": (name,)})
    return replace(state, images=images)


def image_of(state: ServiceState, launch: Launch) -> FileIdentity | None:
    """A tag may move between a census and its promotion."""
    name, own = launch.container.image if launch.container else "", state.container
    known = {own["image_id"]: own.under("own"), own["image"]: own.under("tagged"), **state.images}
    if not (name and (image := known.get(name))):
        return None
    return FileIdentity(path=name, size_bytes=int(image["size"]), modified=0, digest=image["id"])


def _pull(run: Callable[..., Section], name: str, progress: Progress) -> None:
    progress.step(f"Pulling {name}")
    log, shown = run("pull").text, ""
    while True:
        said = run("follow", log).text
        ended = re.search(r"(?m)^status (\d+)$", said)
        if ended or not log or "No such file" in said[:200]:
            break
        if (summary := pull_summary(said)) != shown:
            shown = summary
            progress.step(f"Pulling {name}{summary}")
    if not ended or ended[1] != "0":
        why = [line for line in said.splitlines() if not line.startswith("status ")][-1:]
        raise Refused(
            f"{name} is not on the host, and could not be pulled: {''.join(why)[:300]}",
            "Nothing was stopped. Check its name, or pull it on the host.",
        )


def _run(
    target: Target, client: tuple[str, ...], image: str, action: str, log: str = ""
) -> Section:
    settings: dict[str, Setting] = {"IMAGE_CLIENT": client, "IMAGE": image, "PULL_S": _PULL_S}
    settings |= {"ACTION": action, "LOG": log}
    return target.run("service/images.sh", settings, timeout=90)["said"]


def pull_summary(said: str) -> str:
    """Docker names each layer as it begins and ends. Podman names it only as it begins."""
    if layers := set(re.findall(r"(?m)^([0-9a-f]{12}): ", said)):
        done = set(re.findall(r"(?m)^([0-9a-f]{12}): (?:Pull complete|Already exists)", said))
        return f": {len(done)} of {len(layers)} layers"
    begun = set(re.findall(r"(?m)^Copying blob (\S+)", said))
    return f": {len(begun)} layers begun" if begun else ""
