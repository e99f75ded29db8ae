"""One `ssh -G` for all the hosts that a configuration cannot tell apart.

Starting ssh costs nearly as much CPU as a whole login. Nothing here reads a setting: the files are
only searched for anything by which two names might differ, and any doubt gives a host its own run.
"""

import re
import threading
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from fleet.host.openssh.target import SshTarget, files_read, resolve, with_port_as_url

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
# ssh rewrites other names: it lowers their case, and takes 127.1 for an address.
_PLAIN = re.compile(rf"([\w.-]+@)?([a-z][a-z0-9._-]*|(?:{_OCTET}\.){{3}}{_OCTET})(:\d+)?", re.ASCII)
_LINE = re.compile(r"(?m)^[ \t]*([^\s#][^\s=]*)[ \t=]*(.*)")


@dataclass(frozen=True)
class _Distinctions:
    names: frozenset[str]
    wildcards: tuple[str, ...]


class Resolver:
    """For one visit to many hosts: it does not notice a configuration that changes meanwhile."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._distinctions: dict[Path | None, _Distinctions | None] = {}
        self._resolved: dict[object, tuple[str, SshTarget]] = {}

    def resolve(self, destination: str, config: Path | None, timeout: float) -> SshTarget:
        if plain := _PLAIN.fullmatch(destination):
            user, name, port = plain.groups()
            with self._lock:
                if config not in self._distinctions:
                    self._distinctions[config] = _search(
                        files_read(destination, config, timeout / 4)
                    )
                known = self._distinctions[config]
                if known and name not in known.names:
                    kind = config, user, port, *(fnmatchcase(name, w) for w in known.wildcards)
                    if kind not in self._resolved:
                        self._resolved[kind] = name, resolve(destination, config, timeout)
                    return _renamed(*self._resolved[kind], name, destination)
        return resolve(destination, config, timeout)


def _search(files: list[Path] | None) -> _Distinctions | None:
    """None where a host's settings may depend on more than the patterns that its name matches."""
    if files is None:
        return None
    try:
        text = "\n".join(file.read_text(errors="replace") for file in files)
    except OSError:
        return None
    words: set[str] = set()
    for spelt, value in _LINE.findall(text):
        keyword = spelt.lower()
        if not keyword.isalnum() or keyword in ("match", "canonicalizehostname"):
            return None
        # Of a ControlPath, only the folder is ever looked at.
        if "%" in (value.rpartition("/")[0] if keyword == "controlpath" else value):
            return None
        if keyword in ("host", "hostname"):
            if re.search(r"""["'\\\[]""", value):
                return None
            words.update(word.removeprefix("!") for word in value.split())
    wildcards = {word for word in words if "*" in word or "?" in word}
    return _Distinctions(frozenset(word.lower() for word in words), tuple(wildcards))


def _renamed(was: str, target: SshTarget, name: str, destination: str) -> SshTarget:
    renamed = {key: [name] for key in ("host", "hostname") if target.option(key) == was}
    options = {**target.options, **renamed}
    return replace(target, destination=with_port_as_url(destination), options=options)
