"""Having on the host the images that arms name, before anything is stopped."""

import re
from collections.abc import Iterable
from dataclasses import replace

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
        puller = _Puller(target, launch.client, name)
        if not (facts := puller.look()):
            puller.pull(progress)
            facts = puller.look()
        images[name] = Facts({**facts.records, "name": (name,)})
    return replace(state, images=images)


def image_of(state: ServiceState, launch: Launch) -> FileIdentity | None:
    """A tag may move between a census and its promotion."""
    name, own = launch.container.image if launch.container else "", state.container
    known = {own["image_id"]: own.under("own"), own["image"]: own.under("tagged"), **state.images}
    if not (name and (image := known.get(name))):
        return None
    return FileIdentity(path=name, size_bytes=int(image["size"]), modified=0, digest=image["id"])


class _Puller:
    def __init__(self, target: Target, client: tuple[str, ...], name: str) -> None:
        self._target, self._name = target, name
        self._settings: dict[str, Setting] = {"IMAGE_CLIENT": client, "IMAGE": name}

    def look(self) -> Facts:
        return read_facts(self._run("look"))

    def pull(self, progress: Progress) -> None:
        progress.step(f"Pulling {self._name}")
        log, shown = self._run("pull").text, ""
        while not (
            ended := re.search(r"(?m)^status (\d+)$", said := self._run("follow", log).text)
        ):
            if not log or "No such file" in said[:200]:
                break
            if (summary := pull_summary(said)) != shown:
                progress.step(f"Pulling {self._name}{(shown := summary)}")
        if not ended or ended[1] != "0":
            why = [line for line in said.splitlines() if not line.startswith("status ")][-1:]
            raise Refused(
                f"{self._name} is not on the host, and could not be pulled: {''.join(why)[:300]}",
                "Nothing was stopped. Check its name, or pull it on the host.",
            )

    def _run(self, action: str, log: str = "") -> Section:
        settings = {**self._settings, "ACTION": action, "LOG": log, "PULL_S": _PULL_S}
        return self._target.run("service/images.sh", settings, timeout=90)["said"]


def pull_summary(said: str) -> str:
    """Docker names each layer as it begins and ends. Podman names it only as it begins."""
    if layers := set(re.findall(r"(?m)^([0-9a-f]{12}): ", said)):
        done = set(re.findall(r"(?m)^([0-9a-f]{12}): (?:Pull complete|Already exists)", said))
        return f": {len(done)} of {len(layers)} layers"
    begun = set(re.findall(r"(?m)^Copying blob (\S+)", said))
    return f": {len(begun)} layers begun" if begun else ""
