"""The `openssh` transport: the system's ssh logs in once, and each script shares that login."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from fleet.host import pipes
from fleet.host.base import Capture, Session
from fleet.host.openssh.deadline import Deadline
from fleet.host.openssh.hostkeys import HostKeyRefused
from fleet.host.openssh.login import LoginRefused
from fleet.host.openssh.target import SshTarget, ssh
from fleet.host.scripts import Script
from fleet.paths import expanded

_FAILED = 255
_LONGEST_FOLDER = 60
"""A socket's whole path may have 103 bytes, and ssh adds 17 of its own."""
_ONLY_A_COMMAND = {
    "batchmode": "yes",
    "clearallforwardings": "yes",
    "forkafterauthentication": "no",
    "forwardagent": "no",
    "forwardx11": "no",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "stdinnull": "no",
    "tunnel": "no",
}
# The input closes however the controller ends, and that ends ssh and its proxies.
_TIED_TO_INPUT = (
    'exec 3<&0; (read -r _ <&3; rm -rf -- "$0"; kill -KILL 0) & exec "$@" </dev/null 3<&-'
)
_CHATTER = re.compile(r"debug\d: |OpenSSH_|@|Warning: Permanently added|$")
_DENIED = r"Permission denied \(|Too many authentication failures"


class OpensshLink:
    """Through a master of its own, or the operator's where that is open."""

    def __init__(self, target: SshTarget, deadline: Deadline) -> None:
        self._target = target
        self._master: subprocess.Popen[bytes] | None = None
        self._sharing: tuple[str, ...] = ()
        if not has_open_master(target, deadline):
            self._log_in(deadline)

    @property
    def is_up(self) -> bool:
        return self._master is None or self._master.poll() is None

    def open_session(self, deadline: Deadline) -> Session:
        return partial(self._run, deadline)

    def close(self) -> None:
        if self._master and self._master.stdin and not self._master.stdin.closed:
            with self._master, suppress(ProcessLookupError, PermissionError):
                os.killpg(self._master.pid, signal.SIGKILL)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _log_in(self, deadline: Deadline) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER
        self._folder = folder = Path(
            tempfile.mkdtemp(prefix="fleet-", dir=None if short else "/tmp")
        )
        control, log, proxy = folder / "ssh", folder / "log", folder / "proxy"
        self._sharing = ("-S", str(control).replace("%", "%%"))
        master = ("-N", "-oControlMaster=yes", "-oControlPersist=no", "-oLogLevel=DEBUG1")
        argv = _ssh(self._target, *self._sharing, *master, "-E", str(log))
        log.touch()
        with proxy.open("wb") as errors:
            self._master = subprocess.Popen(
                ["/bin/sh", "-c", _TIED_TO_INPUT, folder, *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=_unattended(),
                # Away from the terminal, a Ctrl-C leaves the line up for the restore that follows.
                start_new_session=True,
            )
        try:
            while not control.exists():
                if not self.is_up:
                    said = (file.read_text(errors="replace") for file in (log, proxy))
                    raise _failure(self._target, *said)
                if deadline.passed:
                    raise TimeoutError
                time.sleep(0.005)
        except BaseException:
            self.close()
            raise

    def _run(
        self, deadline: Deadline, command: str, script: Script, capture: Capture
    ) -> int | None:
        session = ["-oSessionType=default"] if "sessiontype" in self._target.options else []
        argv = _ssh(
            self._target, *self._sharing, "-oControlMaster=no", "-oLogLevel=ERROR", *session
        )
        with pipes.start([*argv, command], script, _unattended()) as client:
            try:
                if pipes.collect(client, capture, deadline.end) and not capture.finished:
                    with suppress(subprocess.TimeoutExpired):
                        client.wait(deadline.left)
            finally:
                if (status := client.poll()) is None:
                    os.killpg(client.pid, signal.SIGKILL)
        if capture.finished:
            return None
        # ssh gives the same status for a lost connection and for a command that was killed.
        if status is None or (
            status == _FAILED and not _answers(self._target, deadline, *self._sharing)
        ):
            raise EOFError
        return None if status == _FAILED else status


def has_open_master(target: SshTarget, deadline: Deadline) -> bool:
    """Whether the entry's ControlPath leads to a login that the operator has open."""
    if not (path := target.option("controlpath")):
        return False
    # Asking ssh costs as much as a login, and most such folders are empty.
    with suppress(OSError):
        if any(each.is_socket() for each in expanded(path).parent.iterdir()):
            return _answers(target, deadline)
    return False


def _answers(target: SshTarget, deadline: Deadline, *sharing: str) -> bool:
    try:
        asked = subprocess.run(
            _ssh(target, *sharing, "-O", "check"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=deadline.left,
            start_new_session=True,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False
    return asked.returncode == 0


def _ssh(target: SshTarget, *options: str) -> list[str]:
    """An older ssh refuses a keyword that it lacks, so only those that it printed are set."""
    own = [f"-o{key}={value}" for key, value in _ONLY_A_COMMAND.items() if key in target.options]
    # With `no`, ssh would go on to a host whose key has changed.
    if target.option("stricthostkeychecking") in ("false", "no"):
        own.append("-oStrictHostKeyChecking=accept-new")
    return [*ssh(target.config), "-T", *options, *own, "--", target.destination]


def _unattended() -> dict[str, str]:
    """BatchMode does not reach the ssh that makes a jump."""
    return {**os.environ, "SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "false"}


def _failure(target: SshTarget, log: str, proxy: str) -> Exception:
    """One that is a network's error where another try may help."""
    settle = f"Run `{target.ssh_command}` and settle what it asks."
    on_the_way, said = _last_message(proxy), _last_message(log)
    if "Host key verification failed" in proxy:
        return HostKeyRefused(
            f"ssh refused the jump host to {target.hostname}: {on_the_way}", settle
        )
    if re.search(_DENIED, proxy):
        return LoginRefused(f"The jump host to {target.hostname} refused: {on_the_way}", settle)
    if "Host key verification failed" in log:
        return _bad_host_key(target, log)
    if re.search(_DENIED, log):
        return _refused_login(target, log)
    if "Unable to negotiate" in log:
        return LoginRefused(f"ssh shares no algorithm with {target.hostname}: {said}", settle)
    if "Could not resolve hostname" in log:
        return socket.gaierror(socket.EAI_NONAME, said.rpartition(": ")[2])
    return ConnectionError(on_the_way or re.sub(r"^ssh: connect to host .*?: ", "", said))


def _bad_host_key(target: SshTarget, log: str) -> HostKeyRefused:
    name, shown = target.known_as, re.search(r"Server host \w+: (\S+ [^\s,]+)", log)
    key = shown[1] if shown else "ssh does not show it"
    if re.search(r"REVOKED HOST KEY|revoked by file|in revoked keys file", log):
        return HostKeyRefused(
            f"The host key of {name} ({key}) is revoked.", "Give the host a new key."
        )
    if old := re.search(r"Offending \S+ key in (.+):(\d+)", log):
        forget = shlex.join(["ssh-keygen", "-f", old[1], "-R", name])
        return HostKeyRefused(
            f"The host key of {name} has changed: it is now {key}, "
            f"which is not the key at {old[1]}:{old[2]}.",
            f"If you know why, run `{forget}`, then `{target.ssh_command}` to accept "
            "the new key. Otherwise somebody may be intercepting the connection.",
        )
    accept = target.ssh_command.replace("ssh ", "ssh -o StrictHostKeyChecking=ask ", 1)
    return HostKeyRefused(
        f"The host key of {name} is unknown: {key}.",
        f"Check that fingerprint, then accept it by running `{accept}`.",
    )


def _refused_login(target: SshTarget, log: str) -> LoginRefused:
    offered = re.findall(r"Offering public key: (.+?) \S+ (?:SHA256|MD5):", log)
    tried = f"Offered: {', '.join(offered)}." if offered else "There was no key to offer."
    fix = f"Make `{target.ssh_command} true` work without a password."
    if exposed := re.search(r"Permissions \d+ for '(.+)' are too open", log):
        fix = f"ssh ignores {exposed[1]}, which others can read. {fix}"
    elif "partial success" in log:
        fix = "It wants a second factor: log in with ssh, and keep that open as a ControlMaster."
    elif locked := re.search(r"Server accepts key: (.+?) \S+ (?:SHA256|MD5):", log):
        fix = f"{locked[1]} needs a passphrase or a token: load it with ssh-add. {fix}"
    return LoginRefused(f"{target.hostname} refused the login of {target.user}. {tried}", fix)


def _last_message(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if not _CHATTER.match(line)]
    return " ".join(lines[-3:])[:1000]
