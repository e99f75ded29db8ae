import os
import signal
import sys
from pathlib import Path
from pkgutil import iter_modules

import pytest
from hypothesis import HealthCheck, settings

# The tests start fleet hundreds of times, and each start would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

pytest_plugins = [
    f"tests.fixtures.{module.name}"
    for module in iter_modules([str(Path(__file__).parent / "fixtures")])
]

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("fast", settings.get_profile("seeded"), max_examples=15)


def pytest_configure(config):
    # A run in the background ignores SIGINT, and the commands that it starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # CI runs the fast tier only once, so it gets every example there.
    is_hurried = config.getoption("fast") and not os.environ.get("CI")
    settings.load_profile("fast" if is_hurried else "seeded")


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """No test reads the example inventory or the developer's own records."""
    folder = tmp_path_factory.mktemp("controller")
    (folder / "inventory.yaml").write_text("hosts: {}\n")
    monkeypatch.setenv("FLEET_STATE_DIR", str(folder / "state"))
    monkeypatch.setenv("FLEET_INVENTORY", str(folder / "inventory.yaml"))
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI: {report.longrepr[-1]}"
    return report
