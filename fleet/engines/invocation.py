"""Whether a command starts a container."""

from posixpath import basename
from typing import NamedTuple

from fleet.host.command import Command


class Invocation(NamedTuple):
    container: bool


def invocation_of(command: Command) -> Invocation:
    words = command.argv
    return Invocation("run" in words[1:4] and basename(words[0]) in ("docker", "podman"))
