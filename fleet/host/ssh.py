"""A host over SSH: one connection, opened when first needed and again after a drop."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paramiko import Channel
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from fleet.errors import FleetError, Unreachable
from fleet.host.base import POLL_S, Capture, Host, as_input, interpreter
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.link import NETWORK_ERRORS, Link, open_link
from fleet.host.openssh.resolver import Resolver
from fleet.host.openssh.target import SshTarget, resolve
from fleet.host.scripts import Script

__all__ = ["Host", "SshHost"]

_ATTEMPTS = 4
_CHUNK = 1 << 18


class SshHost(Host):
    """`destination` is whatever ssh takes, and `config` is its -F."""

    def __init__(
        self,
        name: str,
        destination: str | None = None,
        config: Path | None = None,
        resolver: Resolver | None = None,
    ):
        self.name = name
        self._destination = destination or name
        self._config = config
        self._resolve = resolver.resolve if resolver else resolve
        self._target: SshTarget | None = None
        self._link: Link | None = None
        self._connecting = threading.Lock()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def connect(self, timeout: float) -> None:
        with self._within(timeout) as (target, deadline):
            self._retrying(deadline)(self._live_link, target, deadline)

    def _execute(
        self, script: Script, capture: Capture, timeout: float, *, root: bool
    ) -> int | None:
        with self._within(timeout) as (target, deadline):
            channel = self._retrying(deadline)(self._open_channel, target, deadline)
            argv = interpreter(deadline.left, sudo=root and target.user != "root")
            try:
                return _converse(channel, " ".join(argv), script, capture)
            except NETWORK_ERRORS as error:
                if not capture.finished:
                    lost = f"The connection to {self.name} was lost: {_cause(error)}."
                    raise Unreachable(lost) from error
                self.close()
                return None

    @contextmanager
    def _within(self, timeout: float) -> Iterator[tuple[SshTarget, Deadline]]:
        """Any failure drops the connection, and a failure of the network becomes Unreachable."""
        deadline = Deadline(timeout)
        try:
            self._target = self._target or self._resolve(self._destination, self._config, timeout)
            yield self._target, deadline
        except BaseException as error:
            self.close()
            if deadline.passed and isinstance(error, (*NETWORK_ERRORS, FleetError)):
                raise self._too_slow(timeout) from error
            if isinstance(error, NETWORK_ERRORS):
                raise self._unreachable(error) from error
            raise
        finally:
            deadline.cancel()

    def _retrying(self, deadline: Deadline) -> Retrying:
        """Only for the steps before a script is sent, so that no script can run twice."""
        pause = wait_random_exponential(multiplier=0.2, min=0.05)
        return Retrying(
            retry=retry_if_exception(lambda error: _may_pass(error) and not deadline.passed),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=lambda state: min(pause(state), deadline.left / 2),
            reraise=True,
        )

    def _live_link(self, target: SshTarget, deadline: Deadline) -> Link:
        with self._connecting:
            if not (self._link and self._link.transport.is_active()):
                self.close()
                self._link = open_link(target, deadline)
            return self._link

    def _open_channel(self, target: SshTarget, deadline: Deadline) -> Channel:
        try:
            link = self._live_link(target, deadline)
            deadline.watch(link.route.socket)
            return link.transport.open_session(timeout=deadline.left)
        except NETWORK_ERRORS:
            self.close()
            raise

    def _unreachable(self, error: Exception) -> Unreachable:
        if not self._target:
            return Unreachable(f"Cannot run ssh for {self.name}: {_cause(error)}.")
        target = self._target
        return Unreachable(
            f"Cannot reach {self.name} at {target.hostname}:{target.port}: {_cause(error)}.",
            f"Check that `{target.ssh_command} true` works.",
        )


def _converse(channel: Channel, command: str, script: Script, capture: Capture) -> int | None:
    """Over a raw channel: Fabric's `run` sends input slowly and decodes output piece by piece."""
    channel.exec_command(command)
    # A shell that has ended takes no input, and its output says why it ended.
    with suppress(OSError):
        channel.sendall(as_input(script))
        channel.shutdown_write()
    channel.settimeout(POLL_S)
    while _receive(channel, capture) and not capture.lingering:
        pass
    status = None if capture.finished else channel.recv_exit_status()
    _receive_errors(channel, capture)
    if status == -1 and not channel.get_transport().is_active():
        raise EOFError
    channel.close()
    return status


def _receive(channel: Channel, capture: Capture) -> bool:
    """Whether more may come."""
    _receive_errors(channel, capture)
    try:
        data = channel.recv(_CHUNK)
    except TimeoutError:
        return True
    capture.add(data)
    return bool(data)


def _receive_errors(channel: Channel, capture: Capture) -> None:
    while channel.recv_stderr_ready():
        capture.add_error(channel.recv_stderr(_CHUNK))


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, NETWORK_ERRORS) and not isinstance(error, socket.gaierror)


def _cause(error: Exception) -> str:
    if "protocol banner" in str(error):
        return "it hung up, or does not speak SSH"
    said = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return said.rstrip(".") or "it hung up"
