"""The one script that audits a host."""

from fleet.audit.memory import HostMemory, Usual
from fleet.engines import engine_named
from fleet.host.base import interpreter
from fleet.host.http import request_words
from fleet.host.launch import Launch, launch_settings
from fleet.host.scripts import Script, Setting, assignments, script
from fleet.host.service import service_settings
from fleet.inventory.schema import HostEntry, Service

PROMPT = "The capital of France is"
TOKENS = 24
"""Enough to see corrupt output, and too few for a healthy small model to fall into a loop."""


def audit_script(entry: HostEntry, memory: HostMemory, seconds: float, *, quick: bool) -> Script:
    """It ends within `seconds`, with whatever it has by then."""
    services = [
        _settings(service, memory.services.get(name, Usual()))
        for name, service in entry.services.items()
    ]
    settings: dict[str, Setting] = {
        "BUDGET": max(1, round(seconds * 100)),
        "QUICK": quick,
        "ROOT_SHELL": interpreter(seconds, sudo=True),
        "SERVICES": services,
    }
    return script("audit/host.sh", settings)


def _settings(service: Service, usual: Usual) -> str:
    api = engine_named(service.engine).api
    liveness = api.liveness()
    # One token goes first, so that a slow server is not taken for a wedged one.
    generate = liveness.token, api.timed("completion", PROMPT, max_tokens=TOKENS, model=None)
    return assignments(
        {
            **service_settings(service),
            **launch_settings([Launch()]),
            "BINARY_KEY": service.keys.binary,
            "LOG_KEY": service.keys.log,
            "KNOWN_BOOT": usual.boot,
            "HEALTH_PATH": liveness.health_path,
            "ASLEEP_PATTERN": liveness.asleep_pattern,
            "DESCRIBE": request_words(api.describe()),
            "GENERATE": request_words(generate),
        }
    )
