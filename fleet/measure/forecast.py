"""How long a window will keep production down."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from math import inf
from statistics import median

from fleet.errors import FleetError
from fleet.measure.probes import PROBES
from fleet.measure.probes.texts import filler
from fleet.measure.speed import Speed, Work, is_quantized, speed_of
from fleet.records.census import KIND, Arm, Census
from fleet.records.store import readable_runs
from fleet.service.http import ask
from fleet.service.state import ServiceState
from fleet.service.target import Target

_RECENT = 10
_SAMPLE_S = 30
_GUESSED_BOOT_S = 3
_GUESSED_READ_BYTES_PER_S = 1e9
_GUESSED_PROBE_S = 8
_GUESSED_REST_S = 0.3
_USUAL_PROPORTION = Speed(prefill_tps=3000, decode_tps=100)
"""Enough to scale a probe that was timed to another depth."""


@dataclass(frozen=True)
class ArmTime:
    boot_s: float
    probes_s: Mapping[str, float] = field(default_factory=dict)
    rest_s: float = 0
    """Its first token, the operator's command, and its end."""
    timed: bool = False
    """The boot was measured, rather than guessed."""
    skipped: tuple[str, ...] = ()
    """The probes that it skipped in its last run, because it could no longer win."""

    @property
    def total_s(self) -> float:
        return self.boot_s + sum(self.probes_s.values()) + self.rest_s


@dataclass(frozen=True)
class Forecast:
    downtime_s: float
    restart_s: float
    """Production's own boot, to its first token."""
    runs: int
    """How many earlier runs it is based on. With none, boots are guessed from the models' sizes."""
    stop_s: float | None = None
    """What production's stop last took."""
    baseline: ArmTime = field(default_factory=lambda: ArmTime(0))
    arms: tuple[ArmTime, ...] = ()
    knows_speed: bool = False
    """The probes' times rest on a speed that was measured."""

    def without_skipped(self, optional: Collection[str]) -> "Forecast":
        """The forecast without the optional probes that each arm skipped in its last run."""
        saved = (arm.probes_s.get(n, 0) for arm in self.arms for n in arm.skipped if n in optional)
        return replace(self, downtime_s=round(self.downtime_s - sum(saved), 1))


@dataclass(frozen=True)
class PlannedArm:
    arm: Arm
    work: Work
    will_boot: bool = True
    """False where the plan is far beyond the memory that there is."""


def earlier_runs(host: str, service: str) -> list[Census]:
    """Newest first."""
    return list(islice(readable_runs(KIND, Census, hosts=[host], service=service), _RECENT))


def forecast(
    history: Sequence[Census],
    production: PlannedArm | None,
    arms: Sequence[PlannedArm],
    probes: Sequence[str],
    *,
    sample: Callable[[], Speed | None] = lambda: None,
    last_boot_s: Callable[[], float | None] = lambda: None,
    control: bool = False,
    probe_limit_s: float = inf,
) -> Forecast:
    """`production` is None where it is not running. With `control`, it is booted as an arm too.

    `sample` and `last_boot_s` ask the host about production, if no earlier run has the answer.
    """
    running = production.arm if production else None
    # Production may have had another model then, which boots at another pace.
    stopped = [
        run
        for run in history
        if run.restore.seconds is not None
        if not (running and run.baseline) or _model(run.baseline) == _model(running)
    ]
    past = _History(history, running, sample, last_boot_s, probe_limit_s)
    restarts = [run.restore.seconds or 0 for run in stopped]
    restart = 0.0 if production is None else median(restarts or [past.boot(production.arm)[0]])
    stops = [run.stop_s for run in stopped if run.stop_s is not None]
    times = tuple(past.time_of(each, probes) for each in arms)
    live = [name for name in probes if PROBES[name].on_production]
    baseline = past.control_time(production, live) if production else ArmTime(0)
    booted = (baseline, *times) if control else times
    downtime = median(stops or [1]) + sum(time.total_s for time in booted) + restart
    last_stop = stops[0] if stops else None
    return Forecast(
        round(downtime, 1),
        restart,
        len(stopped),
        last_stop,
        baseline,
        times,
        bool(live) and past.knows_speed,
    )


def sample_speed(target: Target, state: ServiceState, production: Arm) -> Speed | None:
    """Times one short completion on production. Returns None if production is busy."""
    if not state.serves_its_model or state.task != "generate" or state.served.busy_slots:
        return None
    api, model = state.api, state.served.model
    requests = [api.timed("decode", filler(176), max_tokens=24, model=model)]
    if not api.times_itself:
        requests.insert(0, api.timed("prefill", filler(176), max_tokens=1, model=model))
    try:
        replies = ask(target, state.address, requests, seconds=_SAMPLE_S)
    except FleetError:
        return None
    done = api.read_completion(replies.get("decode"))
    taken = (done.prompt_tokens or 0 if done else 0), is_quantized(production)
    if done and done.prefill_tps and done.decode_tps:
        return Speed(done.prefill_tps, done.decode_tps, *taken)
    first, whole = (replies[n].seconds if n in replies else None for n in ("prefill", "decode"))
    if done and done.tokens and done.prompt_tokens and first and whole:
        return Speed(done.prompt_tokens / first, done.tokens / whole, *taken)
    return None


@dataclass
class _History:
    runs: Sequence[Census]
    production: Arm | None
    sample: Callable[[], Speed | None]
    last_boot_s: Callable[[], float | None]
    probe_limit_s: float

    @property
    def knows_speed(self) -> bool:
        return bool(self.production and self._scaled_speed(self.production))

    def control_time(self, production: PlannedArm, probes: Sequence[str]) -> ArmTime:
        boot_s, timed = self.boot(production.arm)
        return ArmTime(boot_s, self.probes(production, probes), self._rest_s(None), timed)

    def time_of(self, planned: PlannedArm, probes: Sequence[str]) -> ArmTime:
        same_model = (old for old in self._timed if _model(old) == _model(planned.arm))
        same_arm = next((old for old in same_model if old.overrides == planned.arm.overrides), None)
        if same_arm and not same_arm.boot_s:
            return ArmTime(_span(same_arm), rest_s=self._gap_s, timed=True)
        boot_s, timed = (same_arm.boot_s or 0, True) if same_arm else self.boot(planned.arm)
        if not planned.will_boot:
            return ArmTime(boot_s, timed=timed)
        if same_arm and same_arm.verdict == "reshaped" and same_arm.served.context_per_slot:
            work = replace(planned.work, context=same_arm.served.context_per_slot)
            planned = replace(planned, work=work)
        results = same_arm.probes if same_arm else {}
        skipped = tuple(name for name, result in results.items() if result.code == "spared")
        return ArmTime(boot_s, self.probes(planned, probes), self._rest_s(same_arm), timed, skipped)

    def _rest_s(self, same_arm: Arm | None) -> float:
        served = [old for old in self._timed if old.boot_s and (old.probes_s or not old.probes)]
        rests = [_rest(old) for old in ([same_arm] if same_arm and same_arm in served else served)]
        return median(rests or [_GUESSED_REST_S]) + self._gap_s

    def boot(self, arm: Arm) -> tuple[float, bool]:
        """Seconds, and whether this model's boot was ever timed."""
        booted = [(old, old.boot_s) for old in self._timed if old.boot_s]
        if same := [seconds for old, seconds in booted if _model(old) == _model(arm)]:
            return median(same), True
        reading = _size(arm) / _GUESSED_READ_BYTES_PER_S
        bare = [max(0, s - _size(old) / _GUESSED_READ_BYTES_PER_S) for old, s in booted]
        if not bare and self.production and (logged := self.last_boot_s()):
            bare = [max(0, logged - _size(self.production) / _GUESSED_READ_BYTES_PER_S)]
            if _model(arm) == _model(self.production):
                return logged, False
        return median(bare or [_GUESSED_BOOT_S]) + reading, False

    def probes(self, planned: PlannedArm, names: Sequence[str]) -> dict[str, float]:
        times = {}
        for name in names:
            seconds = max(self._probe(planned, name), PROBES[name].least_seconds(planned.work))
            times[name] = min(seconds, self.probe_limit_s) if PROBES[name].one_step else seconds
        return times

    def _probe(self, planned: PlannedArm, name: str) -> float:
        """An earlier run's time, scaled to today's work. Without one, an estimate from speed."""
        arm, work, probe = planned.arm, planned.work, PROBES[name]
        load = work.load.load if work.load else None
        if ran := self._nearest(
            arm, lambda run, old: name in old.probes_s and (name != "load" or run.load == load)
        ):
            speed = self._measured_speed(arm) or _USUAL_PROPORTION
            now = probe.seconds(work, speed)
            then = [probe.seconds(_past_work(old, name, work), speed) for old in ran]
            pairs = zip(ran, then, strict=True)
            return median(old.probes_s[name] * (now / was if was else 1) for old, was in pairs)
        if not work.generates or probe.seconds(work, Speed(1, 1)) == 0:
            return 0
        known = self._measured_speed(arm) or self._scaled_speed(arm)
        return probe.seconds(work, known) if known else _GUESSED_PROBE_S

    def _nearest(self, arm: Arm, has: Callable[[Census, Arm], object]) -> list[Arm]:
        """Earlier servers of its model: the same arm, else those of its cache type, else all."""
        found: dict[tuple[int, int], list[Arm]] = {}
        for age, run in enumerate(self.runs):
            for old in filter(None, (*run.arms, run.baseline)):
                busy = "live traffic" in old.rate_flags
                if _model(old) == _model(arm) and has(run, old) and not busy:
                    other_cache = old.requested.kv_type != arm.requested.kv_type
                    distance = (old.overrides != arm.overrides) + other_cache
                    found.setdefault((distance, age), []).append(old)
        return found[min(found)] if found else []

    def _measured_speed(self, arm: Arm) -> Speed | None:
        return next(map(speed_of, self._nearest(arm, lambda _, old: speed_of(old))), None)

    def _scaled_speed(self, arm: Arm) -> Speed | None:
        """Production's speed, scaled by the sizes of the two models."""
        speed = self.production and (self._measured_speed(self.production) or self._sampled)
        if not (self.production and speed):
            return None
        ours, theirs = _size(arm), _size(self.production)
        return speed.times(theirs / ours if ours and theirs else 1)

    @cached_property
    def _sampled(self) -> Speed | None:
        return self.sample()

    @cached_property
    def _timed(self) -> list[Arm]:
        arms = (arm for run in self.runs for arm in run.arms)
        return [arm for arm in arms if arm.ended_s is not None and arm.started_s is not None]

    @cached_property
    def _gap_s(self) -> float:
        """From one arm's last answer to the next boot."""
        gaps = [
            (run.downtime_s - run.restore.seconds - (run.stop_s or 0) - sum(map(_span, run.booted)))
            / len(run.booted)
            for run in self.runs
            if run.downtime_s and run.restore.seconds and run.arms
            if all(arm.ended_s is not None for arm in run.arms) and not run.tuning
        ]
        return max(0, median(gaps or [0]))


def _past_work(old: Arm, name: str, today: Work) -> Work:
    """What a measured arm was given in this probe."""
    work = replace(
        today,
        quantized_cache=is_quantized(old),
        context=old.served.context_per_slot or today.context,
        filled_slots=old.served.slots or 1,
    )
    return PROBES[name].past_work(old.probes[name], work) if name in old.probes else work


def _span(arm: Arm) -> float:
    return (arm.ended_s or 0) - (arm.started_s or 0)


def _rest(arm: Arm) -> float:
    return max(0, _span(arm) - (arm.boot_s or 0) - sum(arm.probes_s.values()))


def _model(arm: Arm) -> str | None:
    return arm.identity.model.path if arm.identity.model else None


def _size(arm: Arm) -> int:
    files = filter(None, (arm.identity.model, *arm.identity.other_files))
    return sum(file.size_bytes for file in files)
