"""The outside programs that tests run, on a machine that may have little more than Python."""

import os
import shutil
from functools import cache

import pytest

from fleet.lab.machine import find_programs
from fleet.progress import SILENT


@cache
def programs():
    """The machine's own OpenSSH and curl, or those that the lab would fetch."""
    return find_programs(SILENT)


def full_path():
    return os.pathsep.join((os.environ["PATH"], programs().path, str(programs().keygen.parent)))


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
