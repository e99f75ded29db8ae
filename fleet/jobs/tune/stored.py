"""Storing a tune's windows, and finding an unfinished tune to go on with."""

import hashlib
import json
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice

from fleet.errors import Refused
from fleet.host.access import Site
from fleet.jobs.census.job import manifest_of, store_record
from fleet.jobs.tune.merging import merged, tuning_of
from fleet.progress import Progress
from fleet.records import store
from fleet.records.census import KIND, Census
from fleet.window.opening import operator_name
from fleet.window.survey import survey
from fleet.window.watch import Ended, follow_window, mark_collected

KEPT_FOR = timedelta(days=7)
"""An unfinished tune is begun anew after this long."""
_RUNS_SEARCHED = 50


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def record_window(site: Site, ended: Ended, progress: Progress, sent: str | None = None) -> Census:
    """Adds a window that has ended to its tune's record, unless that has it already."""
    manifest, run_id = manifest_of(site, ended, sent), ended.window.summary.run_id
    record = merged(manifest, ended)
    stored = store.read_run(KIND, record.run_id, Census)
    if isinstance(stored, Census) and run_id in tuning_of(stored).windows:
        mark_collected(site, ended)
        return stored
    return store_record(site, record, ended, progress, folder=run_id)


def store_again(site: Site, record: Census, last: Ended | None, progress: Progress) -> None:
    """With the `last` window that this command ran, the host's copy is replaced too."""
    if last:
        store_record(site, record, replace(last, evidence={}), progress, last.window.summary.run_id)
    else:
        store.save_run(KIND, record.run_id, record, {})


def only_tune(host: str, service: str) -> AbstractContextManager[None]:
    """The host is free between a tune's windows, so a second one here could take its record."""
    busy = Refused(
        f"{service} on {host} is already being tuned from this machine.",
        f"Nothing was changed. Watch it with `fleet status --host {host}`.",
    )
    return store.alone(store.state_dir() / f"tune-{digest(host, service)}.lock", busy)


def collect_left_windows(site: Site, service: str, progress: Progress) -> None:
    """A controller that was lost has left its last trials on the host."""
    for window in survey(site.host)[1].all:
        summary = window.summary
        if summary.job != "tune" or summary.service != service or window.collected:
            continue
        if window.owner is None and (not window.running or summary.operator == operator_name()):
            progress.note(f"Collecting the trials that window {summary.run_id} left on the host.")
            record_window(site, follow_window(site, window, progress), progress)


def unfinished(host: str, service: str, question: str) -> Census | None:
    """The newest tune that asked the same question, if it can go on."""
    runs = store.readable_runs(KIND, Census, hosts=[host], service=service)
    for run in islice(runs, _RUNS_SEARCHED):
        if run.tuning and run.tuning.question == question:
            recent = datetime.now(UTC) - run.started_at < KEPT_FOR
            return run if recent and run.tuning.trials and not run.tuning.finished else None
    return None
