"""Finding stored censuses and their arms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from itertools import islice

from fleet.errors import BadInput
from fleet.records import promotion, store
from fleet.records.census import KIND, Arm, Census, Verdict
from fleet.records.promotion import Promotion
from fleet.values import Document, Value

_LIKE_A_RUN_ID = re.compile(r"\d{8}(-[0-9a-z-]*)?")
_ORIGIN = "origin.json"
_LIST = "`fleet runs --host HOST` lists them, with those that others made there."


class RunSummary(Value):
    run_id: str
    host: str
    service: str
    started_at: datetime
    downtime_s: float | None
    restore: str
    verdicts: dict[str, Verdict | None]
    recommended: str | None


class Runs(Document):
    folder: str
    runs: tuple[RunSummary, ...]
    """Newest first."""
    damaged: tuple[str, ...]
    promotions: tuple[Promotion, ...] = ()
    """Those made from here, rollbacks too. Newest first."""


class Origin(Document):
    """Beside a run that was fetched from its host, rather than made or collected here."""

    stamp: str = ""
    """The size and time of the host's file."""
    kept_by: str | None = None
    """The account in whose home it was, where that is another's."""


@dataclass(frozen=True)
class ChosenRun:
    census: Census
    arm: Arm | None = None
    """None for the whole run."""


def every_arm(census: Census) -> tuple[Arm, ...]:
    return (census.baseline, *census.arms) if census.baseline else census.arms


def save_fetched(census: Census, origin: Origin) -> None:
    store.save_run(KIND, census.run_id, census, {_ORIGIN: origin.model_dump_json().encode()})


def origin_of(run_id: str) -> Origin | None:
    """None for one of this controller's own."""
    path = store.run_dir(KIND, run_id) / store.EVIDENCE / _ORIGIN
    found = store.read_document(path, Origin) if path.exists() else None
    return Origin(kept_by="an unknown account") if isinstance(found, store.Damaged) else found


def list_runs(host: str | None, limit: int) -> Runs:
    damaged: list[store.Damaged] = []
    hosts = [host] if host else None
    censuses = store.readable_runs(KIND, Census, hosts=hosts, on_damaged=damaged.append)
    runs = tuple(map(_summary, islice(censuses, limit)))
    promotions = store.readable_runs(
        promotion.KIND, Promotion, hosts=hosts, on_damaged=damaged.append
    )
    made = tuple(islice(promotions, limit))
    return Runs(
        folder=str(store.state_dir() / KIND),
        runs=runs,
        damaged=tuple(map(str, damaged)),
        promotions=made,
    )


def find_run(run_id: str | None, host: str | None = None) -> Census:
    """The run with this id or unique part of one; without one, the newest."""
    if host is None and not store.run_ids(KIND):
        fix = "Run `fleet census` first, or give --host to read the runs that a host keeps."
        raise BadInput(f"No census is stored in {store.state_dir()}.", fix)
    if run_id or host is None:
        census: Census | None = store.load_run(KIND, run_id, Census)
    else:
        census = next(store.readable_runs(KIND, Census, hosts=[host]), None)
    if census is None or host not in (None, census.host):
        which = f" with the id {run_id!r}" if run_id else ""
        raise BadInput(f"No census of {host!r}{which} is stored.", _LIST)
    return census


def find_arm(
    name: str, run_id: str | None, hosts: Sequence[str], service: str | None = None
) -> tuple[Census, Arm]:
    """In that run; without one, in the newest of these hosts' in which the arm got its turn."""
    damaged: list[store.Damaged] = []
    stored = store.readable_runs(
        KIND, Census, hosts=hosts, service=service or None, on_damaged=damaged.append
    )
    newest = census = None
    for run in [find_run(run_id)] if run_id else stored:
        if run.host in hosts and service in ("", None, run.service):
            newest = newest or run
            if any(arm.name == name and arm.verdict != "skipped" for arm in run.arms):
                census = run
                break
    if damaged and (census is None or damaged[0].path.parent.name > census.run_id):
        raise BadInput(
            f"{damaged[0]}. It may be the newest run of {name}.",
            "Choose a run with --run; `fleet runs` lists them.",
        )
    if newest is None:
        which = f" with the id {run_id!r}" if run_id else ""
        where = " or ".join(map(repr, hosts[:3]))
        raise BadInput(f"No census of {where}{which} is stored.", _LIST)
    if census and not run_id:
        _refuse_if_in_doubt(census, name)
    census = census or newest
    return census, arm_named(census, name)


def _refuse_if_in_doubt(census: Census, name: str) -> None:
    """An arm's name alone must not lead to settings that somebody else chose under that name."""
    if (origin := origin_of(census.run_id)) is None:
        return
    run = census.run_id
    fix = f"Read it with `fleet report --run {run}`, and choose a run with --run."
    if origin.kept_by:
        # That account can write what it likes there, and may have no right to change production.
        raise BadInput(f"The newest run of {name}, {run}, is from {origin.kept_by}'s home.", fix)
    for own in store.readable_runs(KIND, Census, hosts=[census.host], service=census.service):
        arm = next((arm for arm in own.arms if arm.name == name), None)
        if arm is None or origin_of(own.run_id):
            continue
        if arm.overrides != arm_named(census, name).overrides:
            theirs = f"run {run}, which was fetched from {census.host}"
            raise BadInput(f"{name} has other settings in {theirs}, than in {own.run_id}.", fix)
        return


def choose(text: str | None, host: str | None) -> ChosenRun:
    """Reads `RUN` or `RUN:ARM`, or `ARM` or `:ARM` of the newest run that has it.

    Any unique part of an id will do for RUN, unless an arm has that name.
    """
    if not text:
        return ChosenRun(find_run(None, host))
    run_id, colon, name = text.partition(":")
    if not _LIKE_A_RUN_ID.fullmatch(run_id):
        wanted = text.removeprefix(":")
        for run in store.readable_runs(KIND, Census, hosts=[host] if host else None):
            if wanted in (arm.name for arm in every_arm(run)):
                return ChosenRun(run, arm_named(run, wanted))
        if not (run_id and any(run_id in known for known in store.run_ids(KIND))):
            run_id, name = "", wanted
    census = find_run(run_id, host)
    return ChosenRun(census, arm_named(census, name) if colon or name else None)


def run_before(census: Census) -> Census:
    for other in store.readable_runs(KIND, Census, hosts=[census.host], service=census.service):
        if other.run_id < census.run_id:
            return other
    raise BadInput(
        f"No census of {census.service} on {census.host} is stored from before {census.run_id}.",
        "Name two arms to compare, with --before ARM --after ARM.",
    )


def arm_named(census: Census, name: str) -> Arm:
    arms = {arm.name: arm for arm in every_arm(census)}
    if name in arms:
        return arms[name]
    nearest = get_close_matches(name, arms, n=8, cutoff=0)
    raise BadInput(
        f"Run {census.run_id} has no arm {name!r}.",
        f"Its arms include {', '.join(nearest)}." if nearest else "It has none at all.",
    )


def _summary(census: Census) -> RunSummary:
    outcome = {
        "restore": census.restore.state,
        "verdicts": {arm.name: arm.verdict for arm in census.arms},
        "recommended": census.recommendation.arm if census.recommendation else None,
    }
    return RunSummary.model_validate({**dict(census), **outcome})
