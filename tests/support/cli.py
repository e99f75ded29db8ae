"""Running fleet as an operator does."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
INV = [sys.executable, str(ROOT / "tasks.py")]


def start(*args, env=None, cwd=None):
    return subprocess.Popen(
        [*INV, *map(str, args)],
        env={**os.environ, "COLUMNS": "80", "FLEET_TRACEBACK": "1", **(env or {})},
        cwd=cwd or ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, *, code=0, timeout=240):
    """Wait for a command and check its exit code. `code=None` accepts any."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert "Traceback" not in stderr, stderr
    assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def inv(*args, code=0, env=None, cwd=None, timeout=240):
    return finish(start(*args, env=env, cwd=cwd), code=code, timeout=timeout)


def inv_json(*args, code=0, env=None, cwd=None, timeout=240):
    done = inv(*args, "--format", "json", code=code, env=env, cwd=cwd, timeout=timeout)
    return json.loads(done.stdout)
