"""The script that makes ranks fail and restart together: templates/serve/watch.sh."""

import hashlib
import math

from fleet.engines.launcher import NodeSpec, ServerSpec
from fleet.jobs.serve import smoke
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.options import ServeOptions
from fleet.records.shape import Settings
from fleet.rendering import Setting, program
from fleet.service.http import endpoint, local_url

_MOST_KNOCK_S = 5


def watch_file(
    installed: InstalledEngine, spec: ServerSpec, options: ServeOptions, boot_timeout_s: float
) -> dict[str, str]:
    """Its text by its name, which changes with it, so that an old unit keeps its own."""
    if spec.node is None:
        return {}
    engine = installed.engine
    patience_s = math.ceil(options.patience_s(on_gpus=spec.on_gpu))
    api = engine.api.about(Settings(task=spec.model.task))
    settings: dict[str, Setting] = {
        **link_settings(spec.node),
        "HOSTS": options.hosts,
        "IN_CONTAINER": bool(installed.container_client),
        "ENDPOINT_0": endpoint(local_url(spec.bind, spec.port), api.liveness(), engine.fatal),
        "KEY_VARIABLE": engine.launcher.key_variable,
        "PROGRESS": engine.launcher.progress_pattern,
        "BOOT_S": math.ceil(boot_timeout_s),
        "PATIENCE_S": patience_s,
        "KNOCK_S": min(patience_s, _MOST_KNOCK_S),
        "WARM_UP_S": smoke.warm_up_s(patience_s),
    }
    text = program("serve/watch.sh", settings)
    return {f"watch.{hashlib.sha256(text.encode()).hexdigest()[:8]}.sh": text}


def link_settings(node: NodeSpec) -> dict[str, Setting]:
    return {"RANK": node.rank, "ADDRESSES": node.addresses, "MASTER_PORT": node.master_port}
