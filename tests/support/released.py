"""The released commits, each run from a copy of its files with today's packages."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cli import ROOT, finish
from tests.support.programs import require

FIRST = "ffdc7e852a25a42a5b70bc6cb82ad958707d8963"
SECOND = "2c95152c49de136556ed17ee8623320f78deb1ff"


def unpack(folder, commit):
    """A shallow clone or a source archive lacks the commit, and the test skips."""
    require("git")
    # CI may run as root in another account's checkout.
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    archive = [*git, "archive", commit, "fleet", "templates", "tasks.py"]
    done = subprocess.run(archive, capture_output=True)
    if done.returncode:
        pytest.skip(f"needs commit {commit[:7]}: in a shallow clone, run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=done.stdout, check=True)
    return Checkout(folder, commit)


class Checkout:
    def __init__(self, root, commit=None):
        self.root, self.commit = root, commit

    def python(self, *args, code=0):
        """What Python prints, as JSON, when `fleet` is this checkout's."""
        process = subprocess.Popen(
            [sys.executable, "-P", *map(str, args)],
            env={**os.environ, "PYTHONPATH": str(self.root), "FLEET_TRACEBACK": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        return json.loads(finish(process, code=code).stdout)

    def fleet(self, *args, code=0):
        return self.python("-m", "fleet.cli", *args, "--format", "json", code=code)

    def interface(self):
        found = self.python(ROOT / "tests/support/interface.py")
        assert found.pop("root") == str(self.root.resolve())
        return found


def lost(old, new, path=""):
    """The places where `new` lacks or has changed a value of `old`. It may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            place
            for key, value in old.items()
            for place in (
                lost(value, new[key], f"{path}/{key}") if key in new else [f"{path}/{key} is gone"]
            )
        ]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return lost(dict(enumerate(old)), dict(enumerate(new)), path)
    return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]
