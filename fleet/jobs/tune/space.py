"""A service's knobs, and the arms that their settings make. The planner prunes them here."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from fleet.capacity.fit import Fit
from fleet.capacity.predict import predicted
from fleet.checks.gate import CheckedLaunch
from fleet.engines.commandline import Role
from fleet.engines.flags import FlagEdit, flags_in_help, uses
from fleet.engines.knobs import Knob, Server, Setting
from fleet.errors import Refused
from fleet.inventory.names import MAX_NAME, is_flag
from fleet.jobs.census.arms import BASELINE, crossed
from fleet.jobs.census.goal import Layout
from fleet.jobs.census.sizing import Sizer
from fleet.measure.search import Point
from fleet.quantities import format_mib, format_tokens
from fleet.records.census import Goal
from fleet.records.load import LoadPlan
from fleet.records.shape import Shape
from fleet.service.launch import Changes
from fleet.service.state import ServiceState
from fleet.values import updated

Overrides = Mapping[str, str]

_OPEN_LOOP_REQUEST_S = 8
"""A guess, from which a rate gives the requests in flight."""
_NEEDS = {
    "text": "only real text can judge it: give --load file=FILE",
    "reuse": "the load's prompts share no beginning",
}


class Space:
    """The empty point is the start: production, or the layout of a --want that it does not meet."""

    def __init__(
        self, planner: "_Planner", start: Overrides, start_name: str, knobs: Sequence[Knob]
    ) -> None:
        self.knobs = tuple(knobs)
        self.left_out: list[tuple[str, str]] = []
        """Knobs and settings that are not tried, each with the reason."""
        self._planner = planner
        self._start = start
        self._start_name = start_name
        self._parts = Counter(
            _part_of_name(k, label) for k in knobs for label in k.labels if label != k.current
        )
        self._parts.update((BASELINE, start_name))
        self._rejected: list[tuple[Point, str]] = []
        self._problems: dict[frozenset[tuple[str, str]], str | None] = {}

    def overrides(self, point: Point) -> dict[str, str]:
        found = dict(self._start)
        for _, setting in self._settings(point):
            found |= self._planner.overrides(setting)
        return found

    def name(self, point: Point) -> str:
        parts = [] if point and not self._start else [self._start_name]
        for knob, setting in self._settings(point):
            part = _part_of_name(knob, setting.label)
            ambiguous = knob.kind == "asked" and self._parts[part] > 1
            parts.append(f"{knob.name.lstrip('-')}-{part}" if ambiguous else part)
        name = "+".join(parts)
        if len(name) <= MAX_NAME:
            return name
        places = (str(k.labels.index(point.get(k.name, k.current))) for k in self.knobs)
        return f"point-{'.'.join(places)}"[:MAX_NAME]

    def problem(self, point: Point) -> str | None:
        """Why the planner or pre-flight rules it out. What cannot be sized is measured."""
        for part, why in self._rejected:
            if part.items() <= point.items():
                return why
        key = frozenset(point.items())
        if key not in self._problems:
            grows = any(
                not knob.takes_memory or knob.labels.index(one.label) > _start_of(knob)
                for knob, one in self._settings(point)
            )
            self._problems[key] = self._planner.problem(self.overrides(point), sized=grows)
        return self._problems[key]

    def allows(self, point: Point) -> bool:
        return self.problem(point) is None

    def reject(self, point: Point, why: str) -> None:
        """Rules out the setting whose flag pre-flight names, or else this combination."""
        named = flags_in_help(why)
        blamed = {k.name: s.label for k, s in self._settings(point) if named & s.changes.keys()}
        if part := blamed or dict(point):
            self._rejected.append((part, why))

    def _settings(self, point: Point) -> Iterator[tuple[Knob, Setting]]:
        return ((knob, knob.setting(point[knob.name])) for knob in self.knobs if knob.name in point)


def search_space(
    state: ServiceState,
    sizer: Sizer,
    plan: LoadPlan,
    goal: Goal | None,
    vary: Mapping[str, Sequence[str]],
) -> Space:
    planner = _Planner(state, sizer)
    start_name, start = planner.layout_for(goal)
    asked = [_asked(planner, key, values) for key, values in vary.items()]
    taken = {flag for key in vary for flag in planner.spellings(key)}
    server = planner.server(start, plan, goal)
    kept, left_out = [], []
    for knob in state.engine.knobs(server) if server else ():
        keys = {key for one in knob.settings for key in planner.overrides(one)}
        if any(taken & planner.spellings(key) for key in keys):
            left_out.append((knob.name, "--vary sets the same"))
            continue
        if knob.needs and knob.needs not in _offered_by(plan):
            left_out.append((knob.name, _NEEDS[knob.needs]))
            continue
        for what in ("quality", "context"):
            if labels := [one.label for one in knob.settings if one.trades == what]:
                why = f"it could cost {what}, so it is tried only with --vary"
                left_out.append((f"{knob.name} {', '.join(labels)}", why))
        if len(settings := tuple(one for one in knob.settings if not one.trades)) > 1:
            kept.append(replace(knob, settings=settings))
    if not (kept or asked or start):
        raise Refused(
            f"fleet knows no knobs to turn in this {state.engine.title} server.",
            "Name your own with --vary 'KEY=a,b'.",
        )
    space = Space(planner, start, start_name, [*kept, *asked])
    space.left_out += left_out
    return space


def _asked(planner: "_Planner", key: str, values: Sequence[str]) -> Knob:
    """An operator's own knob. Its labels are the names that a matrix would give its arms."""
    arms = crossed({key: list(dict.fromkeys(values))})
    own = next((arm for arm in arms if planner.is_production(key, arm.overrides[key])), None)
    others = (Setting(arm.name, arm.overrides) for arm in arms if arm is not own)
    current = own.name if own else "as it is"
    return Knob(key, (Setting(current), *others), current, weight=10, kind="asked")


def _part_of_name(knob: Knob, label: str) -> str:
    words = label if knob.kind == "asked" else f"{knob.name} {label}"
    return "-".join(words.replace(",", "").split())


def _offered_by(plan: LoadPlan) -> set[str]:
    if plan.lines:
        return {"text", "reuse"}
    shares = plan.replay.summary.replayed.shared if plan.replay else plan.load.prefix
    return {"reuse"} if shares else set()


def _streams(plan: LoadPlan, slots: int | None) -> int:
    """The most requests that the load has in flight, or would with slots enough."""
    if plan.load.concurrency:
        return max(plan.load.concurrency)
    seen = plan.peak_concurrency or 0
    # Where users took every slot, others may have waited for one unseen.
    wanted = 2 * seen if seen == slots else seen
    return max(1, wanted, round(max(plan.load.rate, default=0) * _OPEN_LOOP_REQUEST_S))


def _start_of(knob: Knob) -> int:
    return knob.labels.index(knob.current)


class _Planner:
    """Production's launch with an arm's overrides, worked out without running its script."""

    def __init__(self, state: ServiceState, sizer: Sizer) -> None:
        self._state = state
        self._sizer = sizer
        self._line = state.engine.commandline
        keys = state.service.keys
        self._roles: dict[str, Role] = {
            getattr(keys, role): role for role in get_args(Role) if hasattr(keys, role)
        }
        self._own = self._fit({})

    def overrides(self, setting: Setting) -> dict[str, str]:
        keys = self._state.service.keys
        by_key = {getattr(keys, role): value for role, value in setting.roles.items()}
        return {**by_key, **setting.changes}

    def spellings(self, key: str) -> set[str]:
        return {key, *(flag for edit in self._edits(key, "1") for flag in edit.spellings)}

    def is_production(self, key: str, value: str) -> bool:
        if not is_flag(key) and key in self._state.values:
            return self._state.values[key] == value
        command = self._sizer.production.command
        words = (*command.configured, *command.argv) if command else ()
        given = dict(uses(words))
        edits = self._edits(key, value)
        return bool(edits) and all(
            any(given.get(flag, "?") == (value or None) for flag in edit.aliases) for edit in edits
        )

    def problem(self, overrides: Overrides, *, sized: bool) -> str | None:
        own = self._sizer.production.settings.problems
        for mistake in self._launch(overrides).settings.problems:
            if mistake not in own:
                return mistake
        fit = self._fit(overrides) if sized else None
        if fit is None or (self._own and fit.footprint == self._own.footprint):
            return None
        if fit.quantization_problem or fit.split_problem:
            return fit.quantization_problem or fit.split_problem
        need, ceiling = predicted(fit).total_mib or 0, self._sizer.ceiling_mib
        if ceiling is None:
            return None
        # Production shows that its own need fits, with or without the margin.
        own_need = (predicted(self._own).total_mib or 0) if self._own else 0
        room = max(self._sizer.room_mib or 0, own_need if own_need <= ceiling else 0)
        if need > room:
            return f"it needs about {format_mib(need)}, and there is {format_mib(room)}"
        if fit.devices[0].is_gpu and not fit.fits:
            return f"it would not fit GPU {fit.devices[fit.tightest].index}"
        return None

    def server(self, start: Overrides, plan: LoadPlan, goal: Goal | None) -> Server | None:
        launch, fit, host = self._launch(start), self._fit(start), self._state.host
        if launch.command is None:
            return None
        settings = self._state.of_its_kind(replace(launch.settings, shape=self._shape(launch)))
        whole = fit and fit.having(gpu_layers=None, cpu_moe=0)
        replayed = plan.replay.summary.replayed if plan.replay else None
        return Server(
            launch.command,
            settings,
            model=fit.model if fit else None,
            usage=launch.gate.usage,
            build=launch.build,
            gpus=len(self._sizer.gpus),
            fits_whole=whole is None or whole.fits_with_margin,
            cpus=host.cpus,
            cores=host.cores,
            usable_cpus=host.usable_cpus,
            idle_cpus=self._idle_cpus(),
            ram_mib=host.gpus.ram_total_mib,
            free_ram_mib=host.gpus.ram_available_mib,
            streams=_streams(plan, self._state.served.shape.slots or settings.shape.slots),
            prompt_tokens=replayed.input_p95 if replayed else plan.load.input,
            least_slots=(goal.slots or 1) if goal else None,
            least_context=goal.context_per_slot if goal else None,
        )

    def layout_for(self, goal: Goal | None) -> tuple[str, Overrides]:
        """A name and overrides. A coarser cache is taken only where nothing else fits."""
        if goal is None:
            return BASELINE, {}
        own, sizer = self._shape(self._sizer.production), self._sizer
        slots, kind = goal.slots or sizer.slots, own.kv_type or self._line.full_kv_type
        if not (context := goal.context_per_slot or sizer.longest(slots, kind)):
            raise Refused(
                f"No context fits in {format_mib(sizer.ceiling_mib)}.",
                "Give --want a size, as 2x128k.",
            )
        pool = self._state.served.capacity_tokens or own.context_per_slot or 0
        has = min(own.context_per_slot or 0, pool // slots if own.shared_pool else pool)
        if has >= context and (own.slots or slots) >= slots:
            return BASELINE, {}
        smaller = self._state.engine.memory.smaller_kv_types
        coarser = smaller[smaller.index(kind) + 1 :] if kind in smaller else smaller
        total = self._line.total_context(slots, context)
        why = None
        for each in (kind, *coarser):
            roles: dict[Role, str] = {"slots": str(slots), "context": str(total)}
            layout = self.overrides(
                Setting("", roles=roles | ({"kv_type": each} if each != kind else {}))
            )
            if not (why := self.problem(layout, sized=True)):
                return Layout(slots, context, each).name, layout
        raise Refused(
            f"{slots}×{format_tokens(context)} fits with no cache type: {why}.",
            "Lower the slots or context in --want.",
        )

    def _idle_cpus(self) -> int | None:
        host = self._state.host
        if not (host.cpus and host.usable_cpus):
            return None
        busy = sum(one.cores for one in host.busy if one.pid not in self._state.pids)
        return max(1, min(host.usable_cpus, round(host.cpus - busy)))

    def _fit(self, overrides: Overrides) -> Fit | None:
        launch = self._launch(overrides)
        return self._sizer.fit(launch, self._sizer.gpus, self._shape(launch))

    def _shape(self, launch: CheckedLaunch) -> Shape:
        """What the command leaves to the engine is taken to be as production serves it."""
        asked = launch.settings.shape.model_dump(exclude_none=True)
        return updated(self._state.served.shape, **asked)

    def _launch(self, overrides: Overrides) -> CheckedLaunch:
        production = self._sizer.production
        if production.next.launch is None:
            return production
        edits = tuple(edit for item in overrides.items() for edit in self._edits(*item))
        launch = production.next.launch.with_changes(Changes(edits=edits))
        return replace(production, next=replace(production.next, launch=launch))

    def _edits(self, key: str, value: str) -> tuple[FlagEdit, ...]:
        if is_flag(key):
            return (self._line.set_flag(key, value),)
        command = self._sizer.production.command
        role = self._roles.get(key)
        return self._line.set_role(role, value, command.argv if command else ()) if role else ()
