"""fleet's tasks for `inv`, with the developer tasks beside them."""

import os
import subprocess
import sys
from pathlib import Path

from fleet.cli import collection
from fleet.cli.command import command
from fleet.cli.streams import protect_streams
from fleet.jobs.options import JobOptions, one_of, repeated, switch, text, value

ROOT = Path(__file__).parent
BIN = Path(sys.executable).parent


def _run(*argv: str | Path) -> int:
    return subprocess.run(argv, cwd=ROOT, check=False).returncode


class SuiteOptions(JobOptions):
    only = text("A test file or folder.", default="tests")
    match = text("Run tests whose names match, as pytest -k.")
    fast = switch("Run only the tests that need no host, no download and no root.")
    slow = switch("Run only the tests that --fast leaves out.")
    all = switch("Run the opt-in tests too, which takes over an hour.")
    engine = value(
        "Set up the real apr, sglang or vllm, and run only the tests that need it.",
        one_of("apr", "sglang", "vllm"),
    )


@command()
def test(options: SuiteOptions) -> int:
    """Run the tests."""
    # The tests start fleet hundreds of times, and each start would compile it again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if options.engine:
        chosen = ("--engine", options.engine, "-k", options.match, options.only)
        set_up = _run(sys.executable, "-m", "tests.support.real_engines", options.engine)
        return set_up or _run(sys.executable, "-m", "pytest", *chosen)
    # Slow tests wait for servers, so they get one more worker than there are CPUs.
    count = min(8, (os.cpu_count() or 1) + (not options.fast))
    workers = ("--numprocesses", str(count), "--dist", "worksteal")
    marks = [mark for mark, on in (("slow", options.slow), ("not optin", not options.all)) if on]
    tier = ("--fast",) if options.fast else ("-m", " and ".join(marks))
    is_whole = not (options.fast or options.match) and options.only == "tests"
    if is_whole and (code := _run(sys.executable, "-m", "tests.support.wholehost")):
        return code
    return _run(sys.executable, "-m", "pytest", *workers, *tier, "-k", options.match, options.only)


@command()
def lint(options: JobOptions) -> int:
    """Run ruff, mypy, the import rules and shellcheck."""
    import tempfile
    from concurrent.futures import ThreadPoolExecutor

    from fleet.host.scripts import script
    from fleet.rendering import TEMPLATES, program

    with tempfile.TemporaryDirectory() as folder:
        for template in TEMPLATES.rglob("*.sh"):
            if "\nmain() {" in (source := template.read_text()):
                name = str(template.relative_to(TEMPLATES))
                takes_arguments = "dispatch" in source or "\nmain() { # " in source
                text = program(name) if takes_arguments else script(name).text
                Path(folder, name.replace("/", "-")).write_text(text)
        # A library holds functions that not every script calls, or calls only by name.
        # `a && b || bail` is meant: bail when either fails.
        # It does not know `local`, so it takes one function's array for another's string.
        excluded = "SC2317,SC2329,SC2153,SC2015,SC2119,SC2178,SC2128"
        shellcheck = ("shellcheck", f"--exclude={excluded}")
        standalone = ("inv", ".ci/run", ".ci/installs", TEMPLATES / "engines/llamacpp_config.sh")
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
def reference(options: JobOptions) -> int:
    """Write docs/reference and the inventory's schema from the code."""
    return _run(sys.executable, "-m", "reference")


class BenchOptions(JobOptions):
    only = repeated("Run this benchmark alone. May be repeated.")


@command()
def bench(options: BenchOptions) -> int:
    """Measure speed and memory beside their peers and floors."""
    return _run(sys.executable, "-m", "benchmarks", *options.only)


protect_streams()
namespace = collection(sys.argv[1:])
for _task in (test, lint, reference, bench):
    namespace.add_task(_task)

if __name__ == "__main__":
    # `./inv` comes here, because Invoke's own program prints its help before it loads any task.
    from fleet import __version__
    from fleet.cli.program import Fleet

    Fleet(__version__, namespace, name="fleet", binary="./inv", binary_names=["./inv"]).run()
