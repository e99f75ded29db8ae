"""A host over SSH: one connection, opened when first needed and again after a drop."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from fleet.errors import FleetError, Unreachable
from fleet.host.base import Capture, Host, Session, interpreter
from fleet.host.openssh.client import OpensshLink, has_open_master
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.link import NETWORK_ERRORS, FabricLink
from fleet.host.openssh.login import LoginRefused
from fleet.host.openssh.resolver import Resolver
from fleet.host.openssh.target import NeedsOpenssh, SshTarget, resolve
from fleet.host.scripts import Script
from fleet.inventory.schema import TransportName

_ATTEMPTS = 4


class SshHost(Host):
    """`destination` is whatever ssh takes, and `config` is its -F.

    With no `transport`, Fabric logs in where it can, and the system's ssh where it cannot.
    """

    def __init__(
        self,
        name: str,
        destination: str | None = None,
        config: Path | None = None,
        resolver: Resolver | None = None,
        transport: TransportName | None = None,
    ):
        self.name = name
        self._destination = destination or name
        self._config = config
        self._resolve = resolver.resolve if resolver else resolve
        self._target: SshTarget | None = None
        self._transport = transport
        self._link: FabricLink | OpensshLink | None = None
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
            session = self._retrying(deadline)(self._open_session, target, deadline)
            argv = interpreter(deadline.left, sudo=root and target.user != "root")
            try:
                return session(" ".join(argv), script, capture)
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

    def _live_link(self, target: SshTarget, deadline: Deadline) -> FabricLink | OpensshLink:
        with self._connecting:
            if not (self._link and self._link.is_up):
                self.close()
                self._link = self._log_in(target, deadline)
            return self._link

    def _log_in(self, target: SshTarget, deadline: Deadline) -> FabricLink | OpensshLink:
        if self._transport is None and has_open_master(target, deadline):
            self._transport = "openssh"
        if self._transport != "openssh":
            try:
                return FabricLink(target, deadline)
            except NeedsOpenssh as why:
                if self._transport:
                    raise LoginRefused(
                        f"The paramiko transport cannot log in to {self.name}: {why}.",
                        "Take `transport` out of its entry in the inventory, so that ssh may try.",
                    ) from why
                self._transport = "openssh"
        return OpensshLink(target, deadline)

    def _open_session(self, target: SshTarget, deadline: Deadline) -> Session:
        try:
            return self._live_link(target, deadline).open_session(deadline)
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


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, NETWORK_ERRORS) and not isinstance(error, socket.gaierror)


def _cause(error: Exception) -> str:
    if "protocol banner" in str(error):
        return "it hung up, or does not speak SSH"
    said = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return said.rstrip(".") or "it hung up"
