"""Measure, plan, serve and audit self-hosted LLM servers over SSH, with no agent.

The names here are the Python API. Every module inside the package is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleet.errors import BadInput, FleetError, NotRestored, Refused, Unreachable
from fleet.progress import Progress

if TYPE_CHECKING:
    from fleet.audit.job import run_audit
    from fleet.audit.record import Audit
    from fleet.census.job import run_census
    from fleet.census.record import Census
    from fleet.plan.document import Plan
    from fleet.plan.job import make_plan
    from fleet.serve.document import Serving
    from fleet.serve.job import serve_model

__version__ = "0.1.0"
__all__ = [
    "Audit",
    "BadInput",
    "Census",
    "FleetError",
    "NotRestored",
    "Plan",
    "Progress",
    "Refused",
    "Serving",
    "Unreachable",
    "make_plan",
    "run_audit",
    "run_census",
    "serve_model",
]

# Imported on first use, so that `fleet --help` pays for none of them.
_HOMES = {
    "Audit": "audit.record",
    "Census": "census.record",
    "Plan": "plan.document",
    "Serving": "serve.document",
    "make_plan": "plan.job",
    "run_audit": "audit.job",
    "run_census": "census.job",
    "serve_model": "serve.job",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'fleet' has no attribute {name!r}")
        return getattr(import_module(f"fleet.{_HOMES[name]}"), name)
