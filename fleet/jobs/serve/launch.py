"""Starting a service that replaces none, and testing one that runs."""

from contextlib import suppress

from fleet.errors import FleetError
from fleet.jobs.serve import smoke
from fleet.jobs.serve.blueprint import Blueprint
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.remote import Server
from fleet.jobs.serve.scene import Scene
from fleet.jobs.serve.verdict import after_boot, after_death
from fleet.progress import Progress
from fleet.records.serving import Serving

_SLACK_S = 60


def launch(
    server: Server,
    blueprint: Blueprint,
    order: ServeOptions,
    scene: Scene,
    max_latency_s: float,
    progress: Progress,
) -> Serving:
    """The unit is enabled only once it has passed. Otherwise nothing of it is left."""
    testing_s = smoke.warm_up_s(max_latency_s) + 6 * (max_latency_s + 5)
    trial_s = blueprint.manifest.boot_timeout_s + testing_s + _SLACK_S
    try:
        server.begin(blueprint.files(server.home), order, scene, trial_s)
        result = examine(server, max_latency_s, progress)
        if not result.failure:
            server.keep()
            return result.model_copy(update={"outcome": "started"})
    except BaseException:
        # If this cannot reach the host either, the trial runs out there.
        with suppress(FleetError):
            server.withdraw()
        raise
    progress.step("Taking the unit away")
    server.withdraw()
    return result.model_copy(update={"outcome": "withdrawn"})


def examine(server: Server, max_latency_s: float, progress: Progress) -> Serving:
    boot = server.await_health(progress)
    plan = server.manifest.plan
    if boot.failure:
        return after_death(plan, boot.failure, *server.read_log())
    progress.step("Smoke test")
    replies = server.question(max_latency_s)
    result = after_boot(plan, server.read_log()[0], replies, max_latency_s)
    return result.model_copy(update={"boot_s": round(boot.seconds, 2)})
