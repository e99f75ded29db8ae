import multiprocessing
import socket

import pytest

from fleet.host.openssh.deadline import Deadline


@pytest.fixture
def watched():
    opened = []

    def watch(seconds):
        ours, theirs = socket.socketpair()
        ours.settimeout(30)
        deadline = Deadline(seconds)
        deadline.watch(ours)
        opened.append((deadline, ours, theirs))
        return opened[-1]

    yield watch
    for deadline, ours, theirs in opened:
        deadline.cancel()
        ours.close()
        theirs.close()


def test_a_short_deadline_after_a_long_one_cuts_only_its_own_socket(watched):
    _, ours, theirs = watched(3600)
    assert watched(0.05)[1].recv(1) == b""
    theirs.sendall(b"x")
    assert ours.recv(1) == b"x"


def test_a_cancelled_deadline_cuts_nothing(watched):
    deadline, ours, theirs = watched(0.5)
    deadline.cancel()
    assert watched(0.6)[1].recv(1) == b""
    theirs.sendall(b"x")
    assert ours.recv(1) == b"x"


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_deadlines_hold_in_a_forked_child(watched):
    watched(3600)
    child = multiprocessing.get_context("fork").Process(target=lambda: watched(0.05)[1].recv(1))
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_does_not_cut_its_parents_socket(watched):
    deadline, ours, theirs = watched(1)
    child = multiprocessing.get_context("fork").Process(target=lambda: watched(1.1)[1].recv(1))
    child.start()
    deadline.cancel()
    child.join()
    theirs.sendall(b"x")
    assert ours.recv(1) == b"x"
