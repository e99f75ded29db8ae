"""A worker's watch, beside a process that never ends by itself, with its head on loopback."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import pytest

from fleet.rendering import program
from fleet.service.served import restart_reason


@pytest.fixture
def head():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


class Watch:
    def __init__(self, log, port):
        self.log, self.port = log, port
        self.rank = subprocess.Popen(["sleep", "600"], process_group=0)

    def start(self, boot_s):
        settings = {"RANK": 1, "ADDRESSES": ["127.0.0.1"] * 2, "HOSTS": ["a", "b"]}
        settings |= {"MASTER_PORT": self.port, "BOOT_S": boot_s, "KNOCK_S": 1}
        script = self.log.with_suffix(".sh")
        script.write_text(program("serve/watch.sh", settings))
        with self.log.open("w") as log:
            variables = {**os.environ, "MAINPID": str(self.rank.pid)}
            subprocess.run(["bash", script], env=variables, stdout=log, process_group=self.rank.pid)

    def reason_for_ending_it(self):
        assert self.rank.wait(15) == -signal.SIGTERM
        return restart_reason(self.log.read_text().splitlines())


@pytest.fixture
def watch(tmp_path, head):
    watch = Watch(tmp_path / "log", head.getsockname()[1])
    yield watch
    with suppress(ProcessLookupError):
        os.killpg(watch.rank.pid, signal.SIGKILL)
    watch.rank.wait()


def test_a_worker_that_is_never_seen_to_join_is_restarted(watch):
    watch.start(boot_s=1)
    assert watch.reason_for_ending_it() == "it had not joined rank 0 on a within 1 s"


def test_a_worker_that_has_joined_stays_until_the_first_knock_that_is_refused(watch, head):
    """A head that lost its power closed nothing, and may be listening again by the third knock."""
    with socket.create_connection(head.getsockname()), head.accept()[0]:
        watch.start(boot_s=1)
        for _ in range(3):
            head.accept()[0].close()
        assert watch.rank.poll() is None
        head.close()
        assert watch.reason_for_ending_it() == "rank 0 on a no longer listens"
