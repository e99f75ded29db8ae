"""The fast tier holds only what needs no host and no download, and stops a test that does."""

import os
import subprocess
import sys

import pytest

from tests.fixtures.tiers import forbid
from tests.support import ports
from tests.support.cli import ROOT

SAMPLE = """
import subprocess, pytest
from fleet.lab.assets import cached

@pytest.fixture
def whole_host(): pass
@pytest.fixture
def on_top(whole_host): pass

def test_plain(): pass
def test_with_a_host_below_its_fixture(on_top): pass
@pytest.mark.slow
def test_marked(): pass
def test_that_fetches(): cached("thing", lambda folder: None)
def test_that_starts_a_host(tmp_path): subprocess.run([tmp_path / "sshd"])
"""


def test_a_port_that_is_not_in_use_yet_is_given_only_once(monkeypatch):
    first, second = ports.free_port(), 1
    monkeypatch.setattr(ports.home, "free_port", iter([first, second]).__next__)
    assert ports.free_port() == second


def test_slow_tests_are_left_out_and_an_unmarked_one_fails(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    plugins = ("--disable-plugin-autoload", "-p", "tests.fixtures.tiers")
    argv = [sys.executable, "-m", "pytest", *plugins, "--fast", "--tb=line"]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "FLEET_CACHE_DIR": str(tmp_path / "cache")}
    said = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "2 failed, 1 passed, 2 deselected" in said
    assert "a-fast-test-may-not-download" in said
    assert "A fast test may not start a host (sshd)" in said


@pytest.mark.parametrize(
    ("event", "args"),
    [
        ("subprocess.Popen", (None, ["python", "-I", "/fleet/lab/keeper.py", "folder"])),
        ("subprocess.Popen", (None, ["unshare", "--mount", "sh", "-c", "exec /bin/sshd -D"])),
        ("socket.getaddrinfo", ("hub.invalid", 443)),
        ("socket.connect", (None, ("192.0.2.1", 443))),
    ],
)
def test_a_host_or_the_network_is_forbidden(event, args):
    """Only the hook is called: nothing is started or dialled."""
    with pytest.raises(pytest.fail.Exception, match="A fast test may not"):
        forbid(event, args)
