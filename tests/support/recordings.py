"""Real output of outside programs, which is kept beside the checkout and not in it."""

import os
from pathlib import Path

import pytest

RECORDINGS = Path(
    os.environ.get("FLEET_RECORDINGS") or Path(__file__).parents[3] / "shared" / "recordings"
)


def recording(name):
    """The path of a recording. The test skips where the recordings are absent."""
    if not RECORDINGS.is_dir():
        pytest.skip("needs the recordings: set FLEET_RECORDINGS to their folder")
    return RECORDINGS / name
