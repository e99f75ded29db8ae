"""The network over which ranks talk: choosing it, and showing that it works."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv4Network
from itertools import count
from secrets import token_hex

from fleet.engines.launcher import NodeSpec
from fleet.errors import Refused
from fleet.host.scripts import Section, script
from fleet.host.together import on_all
from fleet.jobs.serve.node import Node
from fleet.jobs.serve.nodes.watch import link_settings
from fleet.rendering import Setting

FIRST_MASTER_PORT = 29501
REACH_S = 10

_UNCHANGED = "Nothing was changed."


@dataclass(frozen=True)
class Link:
    interface: str
    address: IPv4Interface
    mbit_per_s: int = 0

    def __str__(self) -> str:
        return f"{self.interface} {self.address}"


@dataclass(frozen=True)
class Network:
    specs: Sequence[NodeSpec | None]
    """Each host's place, by rank. A host that is alone has none."""
    warnings: tuple[str, ...] = ()
    """What it exposes."""


def read_links(text: str) -> list[Link]:
    rows = ([*line.split(), "0"] for line in text.splitlines())
    return [Link(name, IPv4Interface(at), max(int(speed), 0)) for name, at, speed, *_ in rows]


def choose_links(links: Mapping[str, Sequence[Link]], asked: str | None) -> list[Link]:
    """One for each host. By default, on the fastest private subnet that they all share."""
    if asked:
        chosen = {host: [x for x in own if _is_asked(x, asked)] for host, own in links.items()}
        if lacking := {host: links[host] for host, own in chosen.items() if not own}:
            raise Refused(
                f"--interface {asked} has no IPv4 address on {_listed(lacking)}.",
                f"{_UNCHANGED} Where the names differ, give the subnet, as 10.0.0.0/24.",
            )
        return [own[0] for own in chosen.values()]
    first = next(iter(links.values()))
    subnets = dict.fromkeys(x.address.network for x in first if not x.address.ip.is_global)
    found = []
    for subnet in subnets:
        each = [
            next((x for x in own if x.address.network == subnet), None) for own in links.values()
        ]
        # A container bridge has the same address on every host.
        if len({x.address for x in each if x}) == len(links):
            found.append([x for x in each if x])
    if not found:
        raise Refused(
            f"The hosts share no private subnet: {_listed(links)}.",
            f"{_UNCHANGED} Give --interface, as a name or a subnet, to say where ranks may talk.",
        )
    return max(found, key=lambda each: min(link.mbit_per_s for link in each))


def connect(nodes: Sequence[Node]) -> Network:
    """Refused unless every host reaches every other."""
    if not nodes[1:]:
        return Network([None])
    links = dict(zip((node.name for node in nodes), on_all(nodes, _links), strict=True))
    chosen, port = choose_links(links, nodes[0].options.interface), _master_port(nodes)
    addresses = tuple(str(link.address.ip) for link in chosen)
    specs = [NodeSpec(rank, addresses, link.interface, port) for rank, link in enumerate(chosen)]
    token = token_hex(8)
    on_all(nodes, lambda node: _reach(node, specs, token))
    return Network(specs, (exposure(nodes[0].name, links[nodes[0].name], chosen, port),))


def exposure(head: str, own: Sequence[Link], chosen: Sequence[Link], port: int) -> str:
    def named(link: Link) -> str:
        address = link.address.ip
        return f"{address} (PUBLIC)" if address.is_global else str(address)

    return (
        f"The ranks trust whoever reaches them, with no key: on {', '.join(map(named, chosen))}, "
        f"and on port {port} of every address of {head} ({', '.join(map(named, own))}). "
        "Let only these hosts reach those."
    )


def _is_asked(link: Link, asked: str) -> bool:
    if "/" in asked:
        return link.address.ip in IPv4Network(asked, strict=False)
    return link.interface == asked


def _listed(links: Mapping[str, Sequence[Link]]) -> str:
    return "; ".join(f"{h} (has {', '.join(map(str, own)) or 'none'})" for h, own in links.items())


def _links(node: Node) -> list[Link]:
    if not (said := _run(node, {"ACTION": "list_addresses"})).ok:
        raise Refused("`ip` does not list its addresses.", f"{_UNCHANGED} Install iproute2.")
    return read_links(said.text)


def _master_port(nodes: Sequence[Node]) -> int:
    """Never that of the ranks that are replaced, so that old and new cannot meet."""
    taken = {nodes[0].options.port}
    for node in nodes:
        ports = node.state.vacancies(node.site, ())[1]
        taken |= {*ports.listening, *ports.claimed, *ports.own}
    return next(port for port in count(FIRST_MASTER_PORT) if port not in taken)


def _reach(node: Node, specs: Sequence[NodeSpec], token: str) -> None:
    settings = {**link_settings(specs[node.rank]), "TOKEN": token, "WAIT_S": REACH_S}
    said = _run(node, {"ACTION": "reach", **settings})
    if problems := list(_problems(said.text, node.options.hosts, specs)):
        raise Refused(
            " ".join(problems),
            f"{_UNCHANGED} Let all TCP ports through between these addresses, "
            "or choose another --interface.",
        )


def _problems(text: str, hosts: Sequence[str], specs: Sequence[NodeSpec]) -> Iterator[str]:
    for who, _, why in (line.partition(" ") for line in text.splitlines()):
        if who.isdigit():
            other = specs[int(who)]
            where = f"{hosts[other.rank]} at {other.address}:{other.master_port}"
            yield f"It cannot reach {where} ({why[:100] or 'no answer'})."
        elif who == "deaf":
            yield f"It cannot listen for the others ({why[:200]})."


def _run(node: Node, settings: Mapping[str, Setting]) -> Section:
    return node.site.host.run(script("serve/network.sh", settings), timeout=60)["result"]
