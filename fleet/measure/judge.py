"""From a window's raw evidence to its record. Nothing here touches a host."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleet.checks.answer import token_problem
from fleet.engines import Engine, engine_named
from fleet.engines.api import Api
from fleet.engines.bootlog import BootLog
from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.host.exchange import Replies
from fleet.measure import probes, sharing
from fleet.measure.evidence import ArmEvidence, as_it_ran, beside_others, evidence_by_arm
from fleet.measure.memory import read_memory, within_limit
from fleet.measure.probes.base import skipped
from fleet.measure.probes.command import judge_command
from fleet.measure.probes.load import client_ticks
from fleet.measure.qualify import DECIDED
from fleet.measure.recommend import recommend
from fleet.measure.verdict import ArmOutcome, verdict_of
from fleet.quantities import MIB
from fleet.records.census import Arm, Census
from fleet.records.manifest import CensusManifest, Subject
from fleet.records.probes import ProbeResult
from fleet.records.shape import Shape
from fleet.values import updated
from fleet.window.handle import Event
from fleet.window.timeline import between, cut_reason, downtime, requests_of, window_warnings
from fleet.window.watch import Ended

_NOTHING = ArmEvidence({}, {})
_SKIPPED = ProbeResult(
    status="skipped",
    code="spared",
    detail="it could no longer be recommended; --probes runs a probe on every arm",
)


def judge(manifest: CensusManifest, ended: Ended) -> Census:
    census, window = manifest.census, ended.window
    found = evidence_by_arm(window, ended.evidence)
    cut = cut_reason(window)
    if ended.lost:
        cut, found = f"its results are still on the host: {ended.lost}", {}
    live, control = (found.get(str(n), _NOTHING) for n in (0, len(census.arms) + 1))
    boots = (each.events["boot"] for each in found.values() if "boot" in each.events)
    judging = _Judge(
        engine_named(census.engine),
        manifest,
        live.replies,
        (control if control.events else live).replies,
        window.first("stopping") or min(boots, key=lambda event: event.at, default=None),
        cut,
        window.first("decided"),
    )
    baseline = None
    if census.baseline and "end" in live.events:
        baseline = judging.baseline(census.baseline, live, control)
    arms = tuple(
        judging.judged(arm, manifest.subjects[number], found.get(str(number), _NOTHING))
        for number, arm in enumerate(census.arms, 1)
    )
    after = judging.api(manifest.subjects[0]).served(found.get("after", _NOTHING).replies).shape
    return updated(
        census,
        downtime_s=downtime(window),
        stop_s=between(window.first("stopping"), window.first("stopped")),
        requests=requests_of(window),
        gave_way=sum(event.kind == "gave-way" for event in window.events),
        cut_short=cut,
        restore=ended.restore,
        baseline=baseline,
        control_arm=bool(baseline and control.events),
        arms=arms,
        recommendation=recommend(arms, census.goal, baseline, census.slo, census.margin_mib),
        warnings=(
            *census.warnings,
            *window_warnings(window),
            *_changed_shape(baseline, after),
        ),
    )


@dataclass(frozen=True)
class _Judge:
    """What the arms of one window have in common."""

    engine: Engine
    manifest: CensusManifest
    production: Replies
    """What production itself said."""
    reference: Replies
    """The baseline's replies to the probes."""
    began: Event | None
    cut: str | None
    decided: Event | None

    def api(self, subject: Subject) -> Api:
        return self.engine.api.about(subject.setup.settings)

    def baseline(self, production: Arm, live: ArmEvidence, control: ArmEvidence) -> Arm:
        """Production's own shape and memory, with the control arm's probes if that ran."""
        subject = self.manifest.subjects[0]
        found = self.measured(production, subject, live)
        found = updated(found, memory=within_limit(found.memory, subject.memory_limit_mib))
        if not (self.manifest.control and control.events):
            return found
        copy = self.judged(production, self.manifest.control, control)
        times = {name: getattr(copy, name) for name in ("started_s", "boot_s", "ended_s")}
        if copy.verdict not in ("fits", "tight"):
            unknown = dict.fromkeys(found.probes, skipped("the control arm gave no result"))
            warning = f"its own launch gave no baseline as a control arm: {copy.reason}"
            warnings = (*found.warnings, warning)
            return updated(found, probes=unknown, rate_flags=(), warnings=warnings, **times)
        return updated(
            found,
            control_verdict=copy.verdict,
            served=_shape(found.served, copy.served),
            ledger=found.ledger if found.ledger.devices else copy.ledger,
            capacity_tokens=found.capacity_tokens or copy.capacity_tokens,
            probes=copy.probes,
            probes_s=copy.probes_s,
            rate_flags=copy.rate_flags,
            **times,
        )

    def judged(self, arm: Arm, subject: Subject, evidence: ArmEvidence) -> Arm:
        ending, events = evidence.ending, evidence.events
        started = between(self.began, events.get("boot"))
        if ending is None:
            reason = f"the window ended first: {self.cut or 'no reason was recorded'}"
            reason = DECIDED if self.decided and not self.cut else reason
            return updated(arm, verdict="skipped", reason=reason, started_s=started)
        boot = evidence.boot(self.engine.bootlog, self.api(subject))
        arm = self.measured(arm, subject, evidence, boot)
        if subject.setup.settings.many_models:
            arm = beside_others(self.api(subject), arm, self.production, evidence.replies)
        else:
            arm = as_it_ran(self.engine, arm, evidence.argv)
        if subject.sharing:
            memory = sharing.without_production(arm.memory, subject.sharing)
            arm = updated(arm, memory=memory)
        arm = updated(arm, memory=within_limit(arm.memory, subject.memory_limit_mib))
        lines = lines_of("\n".join(reversed(evidence.logs)))
        outcome = ArmOutcome(
            ending,
            boot,
            was_ready="ready" in events,
            no_token=token_problem(self.api(subject).liveness(), evidence.replies),
            last_line=excerpt(lines[-1], 300) if lines else None,
            died_under_load="load.died" in evidence.files,
            may_spill=subject.setup.settings.host_offload or not subject.on_gpu,
        )
        verdict, reason = verdict_of(arm, outcome, self.manifest)
        arm = updated(
            arm,
            verdict=verdict,
            reason=reason,
            started_s=started,
            boot_s=between(events.get("boot"), events.get("ready")),
            ended_s=between(self.began, events["end"]),
        )
        return sharing.explained(arm, subject.sharing) if subject.sharing else arm

    def measured(
        self, arm: Arm, subject: Subject, evidence: ArmEvidence, boot: BootLog | None = None
    ) -> Arm:
        boot = boot or evidence.boot(self.engine.bootlog, self.api(subject))
        if file := arm.identity.model:
            boot = boot.checked_against(file.size_bytes / MIB)
        replies, setup = evidence.replies, subject.setup
        served = Shape()
        if "ready" in evidence.events:
            api = self.api(subject)
            said = api.served(replies)
            boot = boot.completed_by(said)
            served = _pooled(api, _shape(said.shape, boot.shape), arm.requested)
        results = probes.judge(self.engine, setup, replies, self.reference, evidence.files)
        results |= dict.fromkeys(evidence.skipped_probes, _SKIPPED)
        ran = [name for name, result in results.items() if result.status != "skipped"]
        timed = any(probe.timed for name, probe in probes.PROBES.items() if name in results)
        return updated(
            arm,
            served=served,
            ledger=boot.ledger,
            capacity_tokens=boot.capacity_tokens,
            memory=read_memory(evidence.files, subject.gpus),
            probes={**results, **_command(evidence)},
            probes_s={name: s for name, s in evidence.probes_s.items() if name in ran},
            rate_flags=tuple(self._rate_flags(subject, evidence)) if timed else (),
            warnings=(*arm.warnings, *boot.warnings, *_survived(boot)),
        )

    def _rate_flags(self, subject: Subject, evidence: ArmEvidence) -> Iterator[str]:
        yield from sharing.rate_flags(subject.sharing, subject.gpus)
        if "traffic" in evidence.files:
            yield "live traffic"
        ticks = [int(word) for word in evidence.files.get("cpu", "").split() if word.isdigit()]
        cpus = self.manifest.census.hardware.cpus
        if len(ticks) == 6 and cpus:
            every, busy, own = (
                after - before for before, after in zip(ticks[:3], ticks[3:], strict=True)
            )
            # A server that died no longer accounts for its own time.
            share = cpus / every if every > 0 and own >= 0 else 0
            client = client_ticks(evidence.files)
            cores = (busy - own - client) * share
            if client * share > cpus / 2:
                yield f"a busy client: the load kept {client * share:.1f} of {cpus} CPUs busy"
            if sharing.is_contention(cores, cpus):
                yield f"CPU contention: others kept {cores:.1f} of {cpus} CPUs busy"


def _survived(boot: BootLog) -> Iterator[str]:
    if boot.out_of_memory and boot.error != boot.out_of_memory:
        yield f"an allocation failed, and the boot went on: {boot.out_of_memory}"


def _shape(said: Shape, logged: Shape) -> Shape:
    """The server's own answer, completed from its log."""
    return logged.model_copy(update=said.model_dump(exclude_none=True))


def _pooled(api: Api, served: Shape, asked: Shape) -> Shape:
    """No server says whether its slots share a cache, and its log may be gone. Its command does."""
    if served.shared_pool is None and served.context_per_slot:
        # Slots that the command leaves to the engine share a pool, if there are several.
        by_default = api.slot_size().is_the_pool and not asked.slots and (served.slots or 1) > 1
        served = updated(served, shared_pool=by_default or asked.shared_pool)
    return updated(served, slots=served.slots or asked.slots) if served.shared_pool else served


def _command(evidence: ArmEvidence) -> dict[str, ProbeResult]:
    status = evidence.files.get("command.status", "").strip()
    output = evidence.files.get("command.log", "")
    return {"command": judge_command(int(status), output)} if status.isdigit() else {}


def _changed_shape(baseline: Arm | None, after: Shape) -> Iterator[str]:
    if baseline is None:
        return
    for what, was, now in (
        ("slots", baseline.served.slots, after.slots),
        ("tokens a slot", baseline.served.context_per_slot, after.context_per_slot),
    ):
        if was and now and was != now:
            yield f"Production came back with {now:,} {what}, and had {was:,} before."
