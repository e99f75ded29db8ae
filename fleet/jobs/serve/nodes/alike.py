"""Ranks must be alike: in their scope, their engine, their model's files and their cards."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet.engines import Engine
from fleet.engines.launcher import Build
from fleet.errors import Refused
from fleet.host.gpus import Gpu
from fleet.host.scripts import script
from fleet.host.together import on_all
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.node import Node
from fleet.jobs.serve.selection import Resources
from fleet.jobs.serve.source import ModelSource
from fleet.values import updated

INSTALL_SAME = "Install the same on all."
_BESIDE_WEIGHTS = ("config.json", "tokenizer.json")


def require_same(what: str, by_host: Mapping[str, object], fix: str) -> None:
    if len(set(by_host.values())) > 1:
        each = ", ".join(f"{host} has {value}" for host, value in by_host.items())
        raise Refused(f"The hosts differ in {what}: {each}.", f"Nothing was changed. {fix}")


def installed_on(node: Node, engine: Engine) -> InstalledEngine:
    installed = node.state.engines.get(engine.name, "it was not found")
    if isinstance(installed, str):
        raise Refused(
            f"{engine.title} is missing: {installed}.",
            "Install it, and say under `engines` in the inventory where it lives.",
        )
    return installed


def require_same_target(builds: Mapping[str, Build]) -> None:
    if all(build.runs_on for build in builds.values()):
        targets = {host: min(build.runs_on or ()) for host, build in builds.items()}
        require_same("what the engine was built for", targets, INSTALL_SAME)


def require_same_model(nodes: Sequence[Node], sources: Sequence[ModelSource]) -> None:
    if not nodes[1:] or all(source.download for source in sources):
        commits = {
            n.name: s.download and s.download.commit for n, s in zip(nodes, sources, strict=True)
        }
        require_same("the model's commit", commits, "It has just changed on the hub: try again.")
        return
    samples = on_all(nodes, lambda node: _sample(node, sources[node.rank]))
    for node, own in zip(nodes[1:], samples[1:], strict=True):
        if odd := sorted(
            name for name in own | samples[0] if own.get(name) != samples[0].get(name)
        ):
            more = f" and {len(odd) - 1} more" if len(odd) > 1 else ""
            raise Refused(
                f"The model's files on {node.name} are not those on {nodes[0].name}: "
                f"they differ in {odd[0]}{more}.",
                f"Nothing was changed. Copy {sources[0].path} again, or give its name on the hub.",
            )


def _sample(node: Node, source: ModelSource) -> dict[str, str]:
    names = [*(posixpath.basename(file.name) for file in source.model.files), *_BESIDE_WEIGHTS]
    files = [posixpath.join(source.folder, name) for name in names]
    said = node.site.host.run(script("serve/sample.sh", {"FILES": files}), timeout=300)
    return dict(zip(names, said["samples"].text.splitlines(), strict=False))


def common_cards(hosts: Mapping[str, Resources]) -> list[list[Gpu]]:
    """For each host, as many free cards as all have of one kind, the emptiest first.

    A host that is alone keeps its cards of every kind.
    """
    if len(hosts) == 1:
        return [list(each.cards.free) for each in hosts.values()]

    def of_kind(name: str) -> list[list[Gpu]]:
        own = ([g for g in each.cards.free if g.name == name] for each in hosts.values())
        # Cards within a GiB of each other keep their order, so that the choice is steady.
        own_lists = [sorted(gpus, key=lambda g: -round((g.free_mib or 0) / 1024)) for gpus in own]
        return [gpus[: min(map(len, own_lists))] for gpus in own_lists]

    kinds = dict.fromkeys(gpu.name for each in hosts.values() for gpu in each.cards.free)
    best: list[list[Gpu]] = max(
        map(of_kind, kinds), key=lambda c: sum(g.free_mib or 0 for g in c[0]), default=[[]]
    )
    if not best[0]:
        raise Refused(
            f"Every host needs free GPUs of the same kind.\n{describe_cards(hosts)}",
            "Nothing was changed. Free some, or leave that host out.",
        )
    return best


def least(hosts: Mapping[str, Resources], cards: Sequence[Sequence[Gpu]]) -> Resources:
    """The first host's, cut down to what every host has."""
    first, *_ = hosts.values()
    free = tuple(
        updated(min(gpus, key=lambda gpu: gpu.free_mib or 0), index=gpus[0].index)
        for gpus in zip(*cards, strict=True)
    )
    measured = (each for each in hosts.values() if each.survey.ram_available_mib is not None)
    ram = min((each.ram.free_mib for each in measured), default=None)
    return replace(
        first,
        cards=replace(first.cards, free=free),
        survey=updated(first.survey, ram_available_mib=ram),
        freed_ram_mib=0,
    )


def like(chosen: Sequence[Gpu], first: Sequence[Gpu], own: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """A host's cards in the places that the chosen ones have among the first host's."""
    indices = {gpu.index for gpu in chosen}
    taken = (mine for theirs, mine in zip(first, own, strict=True) if theirs.index in indices)
    return tuple(sorted(taken, key=lambda gpu: gpu.index))


def describe_cards(hosts: Mapping[str, Resources]) -> str:
    lines = []
    for host, each in hosts.items():
        names = [gpu.name for gpu in each.cards.free]
        free = ", ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names))
        why = each.cards.describe_taken() or each.survey.problem
        lines.append(f"{host}: {free or 'no GPU'} free{f' ({why})' if why else ''}.")
    return "\n".join(lines)
