"""A census as people read it."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from fleet.cli.views import census_charts as charts
from fleet.cli.views import census_notes as notes
from fleet.cli.views import census_tables as tables
from fleet.cli.views.page import Block, Page
from fleet.cli.views.pages import show_page
from fleet.jobs.census.stored import every_arm
from fleet.quantities import format_mib
from fleet.records.census import Census, Hardware


def show_census(census: Census, format: str) -> None:
    show_page(census, format, partial(census_page, outcome_first=format == "html"))


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def census_page(census: Census, *, outcome_first: bool = False) -> Page:
    """The outcome goes where the eye lands: last on a terminal, first in a browser."""
    arms = every_arm(census)
    outcome: Sequence[Block] = (notes.recommendation(census), *notes.window(census))
    details: Sequence[Block] = (
        tables.memory_table(arms),
        notes.reasons(census),
        charts.memory_chart(arms),
        tables.fullest_device_table(arms),
        tables.prediction_table(arms),
        tables.speed_table(arms),
        *charts.speed_charts(arms),
        tables.drift_table(arms),
        charts.drift_chart(arms),
        tables.probe_table(arms),
        notes.remarks(census, arms),
        charts.timeline_chart(census),
    )
    about = (f"Run {census.run_id}, {moment(census.started_at)}", _hardware(census.hardware))
    return Page(
        f"Census of {census.service} on {census.host}",
        list(filter(None, about)),
        (*outcome, *details) if outcome_first else (*details, *outcome),
    )


def _hardware(hardware: Hardware) -> str:
    parts = [name if n == 1 else f"{n} × {name}" for name, n in Counter(hardware.gpus).items()]
    if hardware.driver:
        parts.append(f"driver {hardware.driver}")
    if hardware.cpus:
        parts.append(f"{hardware.cpus} CPU{'s' * (hardware.cpus > 1)}")
    if hardware.ram_mib:
        parts.append(f"{format_mib(hardware.ram_mib)} RAM")
    return ", ".join(parts)
