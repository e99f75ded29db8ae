"""The one script that audits a host."""

from fleet.engines import engine_named
from fleet.host.base import interpreter
from fleet.host.scripts import Script, Setting, assignments, script
from fleet.inventory.schema import HostEntry, Service
from fleet.records.audit_history import HostHistory, Usual
from fleet.service.capture import LaunchEdits, launch_settings
from fleet.service.facts import service_settings
from fleet.service.http import request_words

PROMPT = "The capital of France is"
TOKENS = 24
"""Enough to see corrupt output, and too few for a healthy small model to fall into a loop."""


def audit_script(entry: HostEntry, memory: HostHistory, seconds: float, *, quick: bool) -> Script:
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
            **launch_settings([LaunchEdits()]),
            "BINARY_KEY": service.keys.binary,
            "LOG_KEY": service.keys.log,
            "KNOWN_BOOT": usual.boot,
            "HEALTH_PATH": liveness.health_path,
            "ASLEEP_PATTERN": liveness.asleep_pattern,
            "DESCRIBE": request_words(api.describe()),
            "GENERATE": request_words(generate),
        }
    )
