"""fleet's tasks for `inv`, with the developer tasks beside them."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from invoke.context import Context

from fleet.cli import collection
from fleet.cli.command import command
from fleet.cli.streams import protect_streams

ROOT = Path(__file__).parent
BIN = Path(sys.executable).parent


def _run(*argv: str | Path) -> int:
    return subprocess.run(argv, cwd=ROOT, check=False).returncode


@command(
    {
        "only": "A test file or folder.",
        "match": "Run tests whose names match, as pytest -k.",
        "fast": "Run only the tests that need no host, no download and no root.",
        "slow": "Run only the tests that --fast leaves out.",
        "all": "Run the opt-in tests too, which takes over an hour.",
    }
)
def test(
    context: Context,
    only: str = "tests",
    match: str = "",
    fast: bool = False,
    slow: bool = False,
    all: bool = False,
) -> int:
    """Run the tests."""
    # The tests start fleet hundreds of times, and each start would compile it again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Slow tests wait for servers, so they get one more worker than there are CPUs.
    count = min(8, (os.cpu_count() or 1) + (not fast))
    workers = ("--numprocesses", str(count), "--dist", "worksteal")
    marks = " and ".join(["slow"] * slow + ["not optin"] * (not all))
    tier = ("--fast",) if fast else ("-m", marks)
    is_whole = not (fast or match) and only == "tests"
    if is_whole and (code := _run(sys.executable, "-m", "tests.support.wholehost")):
        return code
    return _run(sys.executable, "-m", "pytest", *workers, *tier, "-k", match, only)


@command()
def lint(context: Context) -> int:
    """Run ruff, mypy, the import rules, and shellcheck on the rendered scripts."""
    from fleet.host.scripts import TEMPLATES, program, script

    with tempfile.TemporaryDirectory() as folder:
        for template in TEMPLATES.rglob("*.sh"):
            if "\nmain() {" in template.read_text():
                name = str(template.relative_to(TEMPLATES))
                text = program(name) if "dispatch" in template.read_text() else script(name).text
                Path(folder, name.replace("/", "-")).write_text(text)
        # A library holds functions that not every script calls, or calls only by name.
        # `a && b || bail` is meant: bail when either fails.
        shellcheck = ("shellcheck", "--exclude=SC2317,SC2329,SC2153,SC2015,SC2119")
        standalone = ("inv", ".ci/run", ".ci/installs", *(TEMPLATES / "engines").glob("*.sh"))
        checks = [
            (BIN / "mypy",),
            (BIN / "ruff", "check"),
            (BIN / "ruff", "format", "--check"),
            (BIN / "lint-imports",),
            *((*shellcheck, path) for path in (*standalone, *Path(folder).iterdir())),
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return max(pool.map(lambda argv: _run(*argv), checks))


@command()
def reference(context: Context) -> int:
    """Write docs/reference and the inventory's schema from the code."""
    return _run(sys.executable, "-m", "reference")


@command({"only": "Run this benchmark alone. May be repeated."}, repeated=["only"])
def bench(context: Context, only: list[str] | None = None) -> int:
    """Measure speed and memory beside their peers and floors."""
    return _run(sys.executable, "-m", "benchmarks", *(only or ()))


protect_streams()
namespace = collection()
for _task in (test, lint, reference, bench):
    namespace.add_task(_task)
