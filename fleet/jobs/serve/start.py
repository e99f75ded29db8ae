"""Starting a service that replaces none, and testing one that runs."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from fleet.errors import FleetError
from fleet.jobs.serve import smoke
from fleet.jobs.serve.control import ServerControl
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.verdict import after_boot, after_death
from fleet.progress import Progress
from fleet.records.serving import Serving
from fleet.values import updated

_SLACK_S = 60


def start(
    server: ServerControl,
    files: Mapping[str, str],
    options: ServeOptions,
    claims: str,
    progress: Progress,
) -> Serving:
    """The unit is enabled only once it has passed. Otherwise nothing of it is left."""
    max_latency_s = options.latency_limit_s(server.manifest.plan)
    testing_s = smoke.warm_up_s(max_latency_s) + 6 * (max_latency_s + 5)
    trial_s = server.manifest.boot_timeout_s + testing_s + _SLACK_S
    try:
        server.begin(files, options, claims, trial_s)
        result = verify(server, max_latency_s, progress)
        if not result.failure:
            server.keep()
            return updated(result, outcome="started")
    except BaseException:
        # If this cannot reach the host either, the trial runs out there.
        with suppress(FleetError):
            server.withdraw()
        raise
    progress.step("Taking the unit away")
    server.withdraw()
    return updated(result, outcome="withdrawn")


def verify(
    server: ServerControl,
    max_latency_s: float,
    progress: Progress,
    doomed: Callable[[], bool] = bool,
) -> Serving:
    plan, began = server.manifest.plan, time.monotonic()
    if failure := server.await_health(progress, doomed):
        return after_death(plan, failure, *server.read_log())
    boot_s = round(time.monotonic() - began, 2)
    progress.step("Smoke test")
    replies = server.smoke_test(max_latency_s)
    result = after_boot(plan, server.read_log()[0], replies, max_latency_s)
    return updated(result, boot_s=boot_s)
