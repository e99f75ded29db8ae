"""What one run of a command costs, and the peers that are measured beside fleet."""

import subprocess
import sys
import venv
from dataclasses import dataclass

from fleet.lab.assets import cached

# A child's peak includes that of the process it was forked from, so a small one starts it.
_LAUNCHER = """
import os, sys, time
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pip has compiled the peer.
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - began} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    """With that of the children that it waited for."""
    peak_mb: float
    output: str
    """Standard output and error together."""


def measure(argv, env=None, cwd=None):
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *argv],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        raise RuntimeError(f"{argv[0]} ended with {done.returncode}:\n{done.stdout[-2000:]}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, cpu_seconds, peak_kib = map(float, figures.split())
    return Cost(seconds, cpu_seconds, peak_kib * 1024 / 1e6, output)


def peer(requirement):
    """The bin folder of an environment of its own, made on first use."""

    def install(folder):
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "-qq", requirement], check=True)

    return cached(requirement.replace("==", "-"), install) / "bin"
