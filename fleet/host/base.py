"""A host runs a script within a deadline. How it is reached is up to the subclass."""

import math
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Self

from fleet.errors import Refused, Unreachable
from fleet.host.scripts import Script, Sections
from fleet.quantities import format_duration, format_mib

OUTPUT_LIMIT = 64 * 1024**2
AS_ROOT = ("sudo", "-n", "systemd-run", "--pipe", "--wait", "--collect", "--quiet")
POLL_S = 0.25

_TIMED_OUT = 124
_LINGER_S = 1
_TAIL = 2000
_PACKET = 32_000
"""Just under the most that sshd takes in one."""


class Capture:
    """What a running script has printed, held to a limit."""

    def __init__(self, host: str, script: Script, limit: int) -> None:
        self.output = bytearray()
        self.errors = b""
        self._host = host
        self._script = script
        self._limit = limit
        self._size = 0
        self._finished_at: float | None = None

    @property
    def finished(self) -> bool:
        return self._finished_at is not None

    @property
    def lingering(self) -> bool:
        """The script is over, and a child that it left behind holds its output open."""
        return self._finished_at is not None and time.monotonic() > self._finished_at + _LINGER_S

    def add(self, data: bytes) -> None:
        self._count(data)
        self.output += data
        if not self.finished and self._script.finished(bytes(self.output[-len(data) - 64 :])):
            self._finished_at = time.monotonic()

    def add_error(self, data: bytes) -> None:
        self._count(data)
        self.errors = (self.errors + data)[-_TAIL:]

    def recent_errors(self) -> str:
        text = (self.errors.strip() or self.output[-_TAIL:]).decode(errors="replace")
        lines = [line for line in text.splitlines() if line.strip()]
        return "\n".join([line for line in lines if self._script.mark not in line][-5:])

    def _count(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > self._limit:
            raise Refused(
                f"{self._host} printed more than the limit of {format_mib(self._limit / 1024**2)}.",
                "Look for a login script or a command on it that prints without end.",
            )


Session = Callable[[str, Script, Capture], int | None]
"""Sends a script to a command, feeds the capture, and gives the exit status where that is known."""


class Host(ABC):
    name: str

    def run(
        self, script: Script, *, timeout: float, root: bool = False, limit: int = OUTPUT_LIMIT
    ) -> Sections:
        """Run a script once. `timeout` covers connecting too, and `limit` is in bytes.

        Unreachable means that the network failed or the time ran out, and Refused that the script
        did not finish. In both cases a part of it may have run.
        """
        capture = Capture(self.name, script, limit)
        status = self._execute(script, capture, timeout, root=root)
        if capture.finished:
            return script.sections(capture.output)
        if status == _TIMED_OUT:
            raise self._too_slow(timeout)
        ending = "was killed" if status is None or status < 0 else f"ended with status {status}"
        words = capture.recent_errors()
        raise Refused(
            f"A script on {self.name} {ending} before it finished"
            + (f":\n{words}" if words else "."),
            "This step needs `sudo systemd-run` without a password."
            if root and "sudo" in words
            else None,
        )

    @abstractmethod
    def connect(self, timeout: float) -> None:
        """Do now what the first script would do, so that its time is its own."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _execute(
        self, script: Script, capture: Capture, timeout: float, *, root: bool
    ) -> int | None:
        """Feed the capture, and return the script's exit status where that is known."""

    def _too_slow(self, timeout: float) -> Unreachable:
        return Unreachable(f"{self.name} did not answer within {format_duration(timeout)}.")


def as_input(script: Script) -> bytes:
    return b"".join(input_packets(script))


def input_packets(script: Script) -> tuple[bytes, ...]:
    """Bash reads a script from a pipe one byte at a time, which costs more than running most.

    The script has its own text in SOURCE, to run a part of itself as root.
    """
    head = f'SOURCE=$(cat); eval "$SOURCE"; exit\n{script.head}'
    return head.encode(errors="surrogateescape"), *_packets(script.body)


@cache
def _packets(body: str) -> tuple[bytes, ...]:
    data = body.encode()
    return tuple(data[start : start + _PACKET] for start in range(0, len(data), _PACKET))


def interpreter(timeout: float, *, sudo: bool) -> list[str]:
    """Plain words that mean the same to sh, zsh and fish.

    Closing a connection does not end a command, so the host keeps the deadline too.
    """
    seconds = str(max(1, math.ceil(timeout)))
    return [*(AS_ROOT if sudo else ()), "timeout", "-k", "5", seconds, "bash", "-s"]


def with_login(script: Script, timeout: float) -> Script:
    """It becomes root by itself, and takes the login's environment along in LOGIN."""
    head, _, body = as_input(script).decode(errors="surrogateescape").partition("\n")
    text = f"printf '%s\\n' {shlex.quote(head)} \"$(declare -p LOGIN)\" {shlex.quote(body)}"
    root = shlex.join(interpreter(timeout, sudo=True))
    return Script(f"mapfile -d '' LOGIN < <(env -0)\n{text} | {root}\n", script.mark)
