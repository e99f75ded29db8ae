"""Adopt, audit, census, promote and rollback, on units as people write them."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import inv
from tests.units.shapes import FURTHER, KEY_PARTS, USUAL
from tests.units.support import (
    ARM,
    assert_sound,
    gives_a_token,
    install,
    look,
    served_context,
    split_context,
)

SHAPES = [
    *(pytest.param(shape, id=name) for name, shape in USUAL.items()),
    *(pytest.param(shape, id=name, marks=pytest.mark.optin) for name, shape in FURTHER.items()),
]
# Under .local are a weaker guard's windows and receipts, which are meant to stay.
LIST_FILES = r"""
find /etc /home /srv /usr/local /run/systemd/system \
    \( -name .local -o -name '.sudo*' -o -name '*.log' \) -prune -o -printf '%p\t%y\t%U:%G %m %l\n'
"""


class Operator:
    """Runs fleet on one host, and lets no key through."""

    def __init__(self, host, account, folder):
        self.folder = folder
        self.inventory = folder / "inventory.yaml"
        self.inventory.write_text(
            f"ssh_config: {host.ssh_config}\nhosts:\n  whole:\n    ssh: {account}@whole\n"
        )

    def run(self, *args):
        done = inv(
            *args, "--host", "whole", "--inventory", self.inventory, "--format", "json", code=None
        )
        said = done.stdout + done.stderr
        assert not holds_a_key(said.encode()), said
        stored = (path for path in self.folder.rglob("*") if path.is_file())
        assert [path for path in stored if holds_a_key(path.read_bytes())] == []
        assert done.returncode == 0, f"{args[0]} exited {done.returncode}\n{said}"
        return json.loads(done.stdout)

    def audit(self):
        return self.run("audit", "--fail-on", "never", "--timeout", "90s")


def holds_a_key(data):
    return any(part.encode() in data for part in KEY_PARTS)


def files_of(host):
    """For each path, its owner, mode and link, and a plain file's bytes."""
    rows = (line.split("\t") for line in host.run(LIST_FILES).splitlines())
    return {
        path: (about.strip(), host.path(path).read_bytes() if kind == "f" else kind.encode())
        for path, kind, about in rows
    }


def changed(before, after):
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))


def ports_logged(host, log, running):
    """Read throughout, since production's next start may empty the file."""
    ports = set()
    while True:
        finished = running.done()
        ports.update(re.findall(rb"listening on http://[\d.]+:(\d+)", host.path(log).read_bytes()))
        if finished:
            return set(map(int, ports))
        time.sleep(0.05)


def surroundings(process):
    """What wrappers, scripts and the unit give the server, apart from its arguments."""
    # A variable that holds the flags is a fair place to promote them.
    environment = {k: v.replace("-c 1024", "-c 512") for k, v in process.environment.items()}
    held = {name: process.status[name] for name in ("Cpus_allowed", "NoNewPrivs", "Umask")}
    return environment, held, process.facts


def assert_small_edits(before, after, script):
    edited = [path for path in changed(before, after) if path in before]
    if script:
        assert changed(before, after) == [script]
    for path in edited:
        (old_about, old), (new_about, new) = before[path], after[path]
        assert new_about == old_about, path
        lines = zip(old.split(b"\n"), new.split(b"\n"), strict=True)
        assert sum(was != now for was, now in lines) == 1, new.decode()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_unit_is_adopted_audited_measured_promoted_and_rolled_back(
    whole_host, private_state, shape
):
    host = whole_host
    install(host, shape)
    original, files = look(host), files_of(host)
    operator = Operator(host, shape.account, private_state)

    [adopted] = operator.run("adopt")["services"]
    assert adopted["entry"]["port"] == host.port
    assert_sound(operator.audit())

    with ThreadPoolExecutor() as pool:
        running = pool.submit(operator.run, "census", "--arm", ARM, "--probes", "none")
        ports = shape.log and ports_logged(host, shape.log, running)
    [arm] = running.result()["arms"]
    assert arm["verdict"] == "fits", arm["reason"]
    assert arm["served"]["context_per_slot"] == 1024
    if shape.log:
        assert ports == {host.port}
    assert (look(host).argv, changed(files, files_of(host))) == (original.argv, [])

    assert operator.run("promote", "--arm", "a")["state"] == "applied"
    promoted = look(host)
    assert split_context(promoted.argv) == (["1024"], split_context(original.argv)[1])
    assert surroundings(promoted) == surroundings(original)
    assert served_context(host, shape.key) == 1024
    assert_small_edits(files, files_of(host), shape.edited)
    assert_sound(operator.audit())

    assert operator.run("rollback")["state"] == "applied"
    assert changed(files, files_of(host)) == []
    assert look(host).argv == original.argv
    assert gives_a_token(host, shape.key)
