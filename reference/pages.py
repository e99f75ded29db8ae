"""One function a page, which yields its blocks."""

import inspect
import json
from pathlib import Path

from fleet.capacity.cards import CARDS
from fleet.cli import collection
from fleet.engines import LAUNCHABLE
from fleet.engines.launcher import option_name
from fleet.engines.llamacpp.cache import CACHE_TYPES
from fleet.engines.sglang.memory import KV_TYPES as SGLANG_KV_TYPES
from fleet.engines.vllm.pages import ELEMENTS, ROUGH_ELEMENTS
from fleet.inventory.codes import CODES
from fleet.inventory.json_schema import json_schema
from fleet.inventory.schema import Inventory
from fleet.inventory.workload import Load
from fleet.jobs.adopt.document import Adoption
from fleet.jobs.audit.metrics import GAUGES
from fleet.jobs.census.compare import Comparison
from fleet.jobs.census.report import FleetPreflight, Preflight
from fleet.jobs.census.stored import Runs
from fleet.jobs.schedule.job import Schedule
from fleet.measure import probes as all_probes
from fleet.models.recipes import RECIPES
from fleet.models.schemes import BITS
from fleet.records.audit import Audit
from fleet.records.audit_history import FindingHistory
from fleet.records.census import Census
from fleet.records.history import History
from fleet.records.operations import LogLines, Operation, ServiceTable
from fleet.records.plan import Plan
from fleet.records.promotion import Promotion, Rollout
from fleet.records.serving import Serving, Stopped
from fleet.records.traffic import Traffic
from fleet.window.status import Status
from reference.limits import LIMITS
from reference.markdown import code, fields, heading, kinds, table, with_nested

FOLDER = Path(__file__).parents[1] / "docs" / "reference"

DOCUMENTS = {
    Adoption: "`adopt`",
    Preflight: "`preflight`; `census` when dry, or when pre-flight fails",
    FleetPreflight: "`preflight` of several hosts",
    Census: "`census`, `report`; `attach` and `abort` of a census",
    Runs: "`runs`",
    Comparison: "`compare`",
    Status: "`status`, `restore`, `census --detach`; `attach` and `abort` of another job",
    History: "`history`",
    Promotion: "`promote`, `set`, `rollback`",
    Rollout: "The same, with `--group`",
    Traffic: "`traffic`",
    Plan: "`plan`",
    Serving: "`serve`",
    Stopped: "`stop`",
    Operation: "`restart`, `start`, `stop --keep`",
    LogLines: "`logs`",
    ServiceTable: "`services`",
    Audit: "`audit`",
    FindingHistory: "`audit --since`",
    Schedule: "`schedule`",
}
_HINTS = {
    "host": "H",
    "service": "--host H",
    "unit": "UNIT",
    "systemctl": "systemctl",
    "log": "its log",
    "start": "start it",
    "status": "ask systemd why",
}


def commands():
    yield "# Commands"
    yield "`fleet --dry COMMAND` changes nothing, and shows what would be done."
    for name, task in sorted(collection().tasks.items()):
        options = ((f"`--{each.names[0]}`", each.help) for each in task.get_arguments())
        yield from (f"## {name}", task.__doc__, table(("Option", "Meaning"), options))


def inventory():
    yield "# Inventory keys"
    yield "Times are in seconds and sizes in MiB, unless they have a unit. `x-…` keys are ignored."
    for model in with_nested([Inventory]):
        yield from (*heading(model), _settings(model))
    yield from ("## `--load`", Load.__doc__, _settings(Load).replace("_s` |", "` |"))


def _settings(model):
    def default(field):
        if field.is_required():
            return "required"
        if isinstance(value := field.default, tuple):
            return code(value)
        return f"`{value}`" if isinstance(value, (str, int, float)) and value else ""

    rows = ((f"`{k}`", default(f), ". ".join([*kinds(f), doc])) for k, f, doc in fields(model))
    return table(("Key", "Default", "Meaning"), rows)


def findings():
    yield "# Findings and metrics"
    rows = (
        (f"`{name}`", severity, meaning, fix.format(**_HINTS))
        for name, (severity, meaning, fix, _) in CODES.items()
    )
    yield table(("Code", "Severity", "When", "Fix"), rows)
    yield from ("## Metrics", "All are gauges. What is unknown has no sample.")
    rows = ((f"`fleet_audit_{n}`", code(labels), text) for n, (text, labels) in GAUGES.items())
    yield table(("Metric", "Labels", "Meaning"), rows)


def probes():
    yield "# Probes"
    yield (
        "In the order in which they run. Any may fail with `error`, or be inconclusive with "
        "`timeout`, `unauthorized` or `too_long`."
    )
    encoders = {n: p for n, p in all_probes.ENCODER_PROBES.items() if p != all_probes.PROBES[n]}
    for title, known in (("", all_probes.PROBES), (" of an encoder", encoders)):
        for name, probe in known.items():
            yield from (f"## `{name}`{title}", inspect.getdoc(inspect.getmodule(probe.judge)))


def documents():
    yield "# JSON keys"
    yield table(
        ("From", "Document"),
        ((by, f"[{m.__name__}](#{m.__name__.lower()})") for m, by in DOCUMENTS.items()),
    )
    for model in with_nested(DOCUMENTS):
        described = [(f"`{k}`", ". ".join([*kinds(f), doc]).strip()) for k, f, doc in fields(model)]
        plain = ", ".join(key for key, text in described if not text)
        rows = [row for row in ((plain, ""), *(row for row in described if row[1])) if row[0]]
        yield from (*heading(model), table(("Key", "Holds"), rows))


def engines():
    yield from ("# Engines and cards", "## What `serve` takes")
    yield "Of the options that not every engine has. Any other is refused by name."
    options = sorted({name for engine in LAUNCHABLE for name in engine.launcher.takes})
    rows = [
        (f"`{option_name(name)}`", *("yes" if name in e.launcher.takes else "" for e in LAUNCHABLE))
        for name in options
    ]
    rows.append(("`--backend` may be", *(code(e.launcher.backends) for e in LAUNCHABLE)))
    rows.append(("It loads", *(", ".join(sorted(e.memory.formats)) for e in LAUNCHABLE)))
    yield table(("", *(engine.title for engine in LAUNCHABLE)), rows)
    yield "## What `plan` takes"
    rows = (
        ("`--quant`, for llama.cpp and apr", code(RECIPES)),
        ("`--quant`, for vLLM, SGLang and ATOM", code(BITS)),
        ("`--kv-type`, for llama.cpp, also as `K/V`", code(CACHE_TYPES)),
        ("`--kv-type`, for vLLM", code([*ELEMENTS, *ROUGH_ELEMENTS])),
        ("`--kv-type`, for SGLang", code(SGLANG_KV_TYPES)),
    )
    yield table(("Option", "Values"), rows)
    yield from ("## Cards", "[Plan](../plan.md#cards) names the sources.")
    rows = (
        (
            f"`{c.name}`",
            f"{c.usable_mib:,}",
            f"{c.bandwidth_gbps:,}",
            c.tflops or "unknown",
            c.multiprocessors,
        )
        for c in CARDS
    )
    yield table(("`--hardware`", "Usable MiB", "GB/s", "16-bit TFLOPS", "SMs or CUs"), rows)


def limits():
    yield from ("# Limits", "Input past one of these is refused, with exit 2 or 3.")
    yield table(("What", "At most"), ((what, f"{most:,}") for what, most in LIMITS.items()))


def pages():
    note = "<!-- Generated by `./inv reference`. Change the code, not this file. -->"
    writers = (commands, inventory, findings, probes, documents, engines, limits)
    written = {FOLDER / f"{w.__name__}.md": "\n\n".join((note, *w())) + "\n" for w in writers}
    schema = json.dumps(json_schema(), indent=2, ensure_ascii=False) + "\n"
    return {**written, FOLDER.parent / "inventory.schema.json": schema}
