"""What a changed launch loses of production's flags, API key, TLS and loopback address."""

from collections.abc import Iterator

from fleet.engines.flags import dashed, uses
from fleet.service.http import is_loopback
from fleet.service.launch import Changes, Launch, portable


def lost_flags(old: Launch, new: Launch, asked: Changes) -> list[str]:
    """The flags that `new` lacks, except those replaced by name and those that vary by run."""
    line = old.engine.commandline
    kept = [flag for edit in asked.edits for flag in edit.spellings]
    kept += [name for flag, _ in uses(new.argv) for name in line.set_flag(flag, "").spellings]
    had = dict.fromkeys(flag for flag, _ in uses(portable(old.engine, old.argv)))
    return [flag for flag in had if dashed(flag) not in map(dashed, kept)]


def lost_protections(old: Launch, new: Launch) -> Iterator[str]:
    if old.settings.has_api_key and not new.settings.has_api_key:
        yield "its API key"
    if old.settings.tls and not new.settings.tls:
        yield "TLS"
    if _is_private(old) and not _is_private(new):
        yield "its loopback address"


def _is_private(launch: Launch) -> bool:
    published = launch.container.values("-p", "--publish") if launch.container else ()
    if published:
        return all(is_loopback(port.rsplit(":", 2)[0]) for port in published)
    # An engine that listens everywhere by default says so.
    return is_loopback(launch.settings.bind or "localhost")
