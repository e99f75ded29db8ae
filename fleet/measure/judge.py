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
from fleet.measure.memory import read_memory
from fleet.measure.probes.command import judge_command
from fleet.measure.probes.load import client_ticks
from fleet.measure.recommend import recommend
from fleet.measure.verdict import ArmOutcome, Limits, verdict_of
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
_SPARED = ProbeResult(
    status="skipped",
    code="spared",
    detail="it could no longer be recommended; --probes runs a probe on every arm",
)
_DECIDED = "--first-fit ended the window, as it could no longer be recommended"


def judge(manifest: CensusManifest, ended: Ended) -> Census:
    census, window = manifest.census, ended.window
    found = evidence_by_arm(window, ended.evidence)
    cut = cut_reason(window)
    if ended.lost:
        cut, found = f"its results are still on the host: {ended.lost}", {}
    judging = _Judge(
        engine_named(census.engine),
        manifest,
        found.get("0", _NOTHING).replies,
        window.first("stopping") or found.get("1", _NOTHING).events.get("boot"),
        cut,
        window.first("decided"),
    )
    baseline = None
    if census.baseline and "end" in found.get("0", _NOTHING).events:
        baseline = judging.measured(census.baseline, manifest.subjects[0], found["0"])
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
        cut_short=cut,
        restore=ended.restore,
        baseline=baseline,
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
    reference: Replies
    began: Event | None
    cut: str | None
    decided: Event | None

    def api(self, subject: Subject) -> Api:
        return self.engine.api.about(subject.setup.settings)

    def judged(self, arm: Arm, subject: Subject, evidence: ArmEvidence) -> Arm:
        ending, events = evidence.ending, evidence.events
        started = between(self.began, events.get("boot"))
        if ending is None:
            reason = f"the window ended first: {self.cut or 'no reason was recorded'}"
            reason = _DECIDED if self.decided and not self.cut else reason
            return updated(arm, verdict="skipped", reason=reason, started_s=started)
        boot = evidence.boot(self.engine.bootlog, self.api(subject))
        arm = self.measured(arm, subject, evidence, boot)
        if subject.setup.settings.many_models:
            arm = beside_others(self.api(subject), arm, self.reference, evidence.replies)
        else:
            arm = as_it_ran(self.engine, arm, evidence.argv)
        if subject.sharing:
            memory = sharing.without_production(arm.memory, subject.sharing)
            arm = updated(arm, memory=memory)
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
        manifest = self.manifest
        limits = Limits(
            manifest.census.margin_mib, manifest.boot_timeout_s, manifest.probe_timeout_s
        )
        verdict, reason = verdict_of(arm, outcome, limits)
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
            boot = boot.held_against(file.size_bytes / MIB)
        replies, setup = evidence.replies, subject.setup
        served = Shape()
        if "ready" in evidence.events:
            served = _shape(self.api(subject).served(replies).shape, boot.shape)
        results = probes.judge(self.engine, setup, replies, self.reference, evidence.files)
        results |= dict.fromkeys(evidence.spared, _SPARED)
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
