"""A worker's watch, beside a process that never ends by itself, with its head on loopback."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from fleet.rendering import program
from fleet.service.served import joined_ranks, restart_reason
from tests.support.sshd import wait_until


@pytest.fixture
def head():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


class Watch:
    def __init__(self, log, port):
        self.log, self.port = log, port
        self.rank = subprocess.Popen(["sleep", "600"], process_group=0)

    def start(self, boot_s, in_container=False):
        settings = {"RANK": 1, "ADDRESSES": ["127.0.0.1"] * 2, "HOSTS": ["a", "b"]}
        settings |= {"MASTER_PORT": self.port, "BOOT_S": boot_s, "KNOCK_S": 1}
        settings |= {"IN_CONTAINER": in_container}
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


@pytest.mark.parametrize(("ends", "reason"), [(True, None), (False, "rank 0 on a is gone")])
def test_a_container_that_drops_its_link_as_it_ends_blames_no_other(watch, head, ends, reason):
    """Its client, which is the unit's process, ends a moment after the server."""
    with socket.create_connection(head.getsockname()), head.accept()[0]:
        watch.start(boot_s=30, in_container=True)
        wait_until(lambda: list(joined_ranks(watch.log.read_text().splitlines())), "the link")
    if ends:
        time.sleep(0.8)
        watch.rank.terminate()
    assert watch.reason_for_ending_it() == reason
