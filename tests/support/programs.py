"""The outside programs that tests run, on a machine that may have little more than Python."""

import os
import shutil
import warnings
from functools import cache

import pytest

from fleet.errors import Refused
from fleet.lab.machine import find_programs
from fleet.progress import SILENT
from tests.support import debian


@cache
def programs():
    """The machine's own OpenSSH and curl, or those that the lab would fetch."""
    return find_programs(SILENT)


@cache
def host_path():
    """The system's folders, and then whatever else the tests run, which is fetched once."""
    path = programs().path
    try:
        supplied = debian.supply(path)
    except Refused as error:
        warnings.warn(f"Tests that need these programs will skip. {error}", stacklevel=1)
        return path
    return f"{path}:{supplied}" if supplied else path


def full_path():
    return os.pathsep.join((os.environ["PATH"], host_path(), str(programs().keygen.parent)))


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
