"""Whether a window can hold the requests that arrive while production is away.

The host's side is templates/service/holding.sh and templates/window/hold.sh.
"""

import re
from collections.abc import Iterator

from fleet.records.audit import Finding
from fleet.rendering import Setting, program
from fleet.service.findings import caution
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState
from fleet.service.target import Holding, Target

MOST_HELD = 1024
"""Connections that wait at one time. Any more are turned away at once."""

_OR_DRAIN = "Put it behind a balancer, and give it `drain` and `undrain`."
WILL_FAIL = "Requests that arrive while it is down will fail"
_OBSTACLES = {
    "no-root": (
        "holding them needs the system guard",
        "Use an account that may run `sudo systemd-run` without a password.",
    ),
    "no-nft": ("the host has no `nft` to hold them with", "Install nftables."),
    "no-ss": ("the host has no `ss`", "Install iproute2."),
    "no-setpriv": ("the host has no `setpriv`", "Install util-linux."),
    "no-systemd-socket-activate": ("the host's systemd has no systemd-socket-activate", _OR_DRAIN),
    "kernel": (
        "the host's nftables did not accept the rules that would hold them",
        "It needs Linux 4.19 with nft_tproxy, and the right to change its firewall.",
    ),
    "no-listener": (
        "nothing listens on its port on the host itself",
        "Publish the port, and have its clients use that.",
    ),
    "shared-port": (
        "another program listens on its port, and may choose its clients by their address",
        "Give the inventory a port that only the server listens on.",
    ),
    "own-filter": ("a held connection would escape the unit's own limits on clients", _OR_DRAIN),
    "probes-port": (
        "its start looks for whoever uses its port, and would find the held connections",
        "Take `nc`, `lsof`, `fuser` or /dev/tcp out of its unit and script.",
    ),
    "turned-off": ("the inventory says `hold: false`", "Take that out."),
}
_PROBES_A_PORT = re.compile(r"(?m)^[^#\n]*(\b(nc|ncat|netcat|lsof|fuser) |/dev/tcp/)")


def holding_for(state: ServiceState) -> Holding | None:
    """None where the window will not hold."""
    if not _is_wanted(state) or _obstacle(state):
        return None
    return Holding(
        group=int(state.details["hold_gid"]),
        calls_itself=state.api.calls_itself,
        tls=state.known_settings.tls,
        partial=any(hold_findings(state)),
    )


def hold_findings(state: ServiceState) -> Iterator[Finding]:
    """Which requests will fail while production is away, and what would prevent that."""
    if not state.active or (state.service.drain and not state.service.hold):
        return
    if obstacle := _obstacle(state) if _is_wanted(state) else "turned-off":
        why, fix = _OBSTACLES[obstacle]
        yield caution("no-hold", f"{WILL_FAIL}: {why}. {fix}")
    elif "hold_forwarding_filtered" in state.details:
        yield caution(
            "no-hold",
            "Requests from other machines will fail while it is down, unless that machine has used "
            "it in the last minute: the firewall filters what is forwarded to containers, and a "
            "held connection is not forwarded. A proxy on this host would have all of them held.",
        )
    elif "hold_siblings" in state.details:
        yield caution(
            "no-hold",
            "Requests from containers that reach it by its name will fail while it is down: they "
            "pass no rule of the host's. Have them use the published port.",
        )
    elif "hold_input_filtered" in state.details:
        yield caution(
            "no-hold",
            "Requests from other machines may fail while it is down: a held connection must pass "
            f"the host's input firewall. Allow port {state.service.port} there.",
        )


def hold_settings(target: Target) -> dict[str, Setting]:
    holding = target.holding
    return {
        "HOLD_GID": holding.group if holding else None,
        "HOLDS_SOME": bool(holding and holding.partial),
    }


def hold_files(target: Target) -> dict[str, str]:
    if target.holding is None:
        return {}
    settings: dict[str, Setting] = {
        "PORT": target.service.port,
        "TLS": target.holding.tls,
        "CALLS_ITSELF": target.holding.calls_itself,
        "SHARES_CGROUP": runtime_of(target.service).shares_cgroup,
        "MAX_WAIT_S": max(1, round(target.service.max_wait_s)),
        "MOST_HELD": MOST_HELD,
    }
    return {"relay.sh": program("window/relay.sh", settings)}


def _is_wanted(state: ServiceState) -> bool:
    service = state.service
    return state.active and (not service.drain if service.hold is None else service.hold)


def _obstacle(state: ServiceState) -> str | None:
    if state.has_own_address:
        return "no-listener"
    if obstacle := state.details.get("hold_obstacle", "no-root"):
        return obstacle
    return "probes-port" if _PROBES_A_PORT.search(_code(state)) else None


def _code(state: ServiceState) -> str:
    return "\n".join((" ".join(state.definition.words), *state.definition.files.values()))
