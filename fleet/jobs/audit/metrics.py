"""An audit in Prometheus's text format, for node_exporter's textfile collector."""

from collections import Counter

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from fleet.quantities import MIB
from fleet.records.audit import Audit, HostAudit

_STATES = ("ok", "warning", "critical", "unreachable")
_SERVICE, _GPU = ("host", "service"), ("host", "gpu")
GAUGES = {
    "timestamp_seconds": ("When the audit began.", ()),
    "duration_seconds": ("How long the audit took.", ()),
    "notify_failed": ("Whether notify failed to take this audit's changes.", ()),
    "host_state": ("1 for the state that the host is in.", ("host", "state")),
    "findings": ("Findings that are not silenced.", (*_SERVICE, "code", "severity")),
    "service_active": ("Whether the service runs.", _SERVICE),
    "service_answer": ("1 for the way in which the server answered.", (*_SERVICE, "answer")),
    "service_can_start": ("Whether the service would start again.", _SERVICE),
    "service_restarts": ("Restarts by systemd.", _SERVICE),
    "service_context_tokens": ("The context of each slot.", _SERVICE),
    "service_decode_tokens_per_second": ("The rate of one short completion.", _SERVICE),
    "gpu_used_bytes": ("GPU memory in use.", _GPU),
    "gpu_free_bytes": ("Free GPU memory.", _GPU),
    "gpu_temperature_celsius": ("The GPU's temperature.", _GPU),
    "gpu_memory_errors": ("Uncorrected memory errors.", _GPU),
}

_Sample = tuple[str, tuple[object, ...], float | None]


def prometheus_text(audit: Audit) -> str:
    """What is unknown has no sample."""
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(f"fleet_audit_{name}", text, labels, registry=registry)
        for name, (text, labels) in GAUGES.items()
    }
    gauges["timestamp_seconds"].set(audit.started_at.timestamp())
    gauges["duration_seconds"].set(audit.seconds)
    gauges["notify_failed"].set(bool(audit.notification and not audit.notification.sent))
    for host in audit.hosts:
        for name, labels, value in _samples(host):
            if value is not None:
                gauges[name].labels(host.host, *labels).set(value)
    return generate_latest(registry).decode()


def _samples(host: HostAudit) -> list[_Sample]:
    counts = Counter((f.service or "", f.code, f.severity) for f in host.findings)
    samples: list[_Sample] = [("host_state", (state,), host.state == state) for state in _STATES]
    samples += [("findings", labels, count) for labels, count in counts.items()]
    for service in host.services:
        name, known = (service.name,), service.state not in (None, "unknown")
        samples += [
            ("service_active", name, service.state == "active" if known else None),
            ("service_answer", (*name, service.answer), 1 if service.answer else None),
            ("service_can_start", name, service.can_start),
            ("service_restarts", name, service.restarts),
            ("service_context_tokens", name, service.context_per_slot),
            ("service_decode_tokens_per_second", name, service.decode_tps),
        ]
    for gpu in host.gpus:
        samples += [
            ("gpu_used_bytes", (gpu.index,), gpu.used_mib and gpu.used_mib * MIB),
            ("gpu_free_bytes", (gpu.index,), gpu.free_mib and gpu.free_mib * MIB),
            ("gpu_temperature_celsius", (gpu.index,), gpu.temperature_c),
            ("gpu_memory_errors", (gpu.index,), gpu.errors),
        ]
    return samples
