"""What its engine and its files say about a launch. Nothing is stopped, and no model is loaded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleet.checks.parser_answers import ask_parser
from fleet.engines.flags import Gate
from fleet.host.command import Command, Outcome, masked
from fleet.host.gpus.masks import no_room
from fleet.host.scripts import ScriptRunner
from fleet.records.audit import Finding
from fleet.records.identity import Identity
from fleet.records.shape import Settings
from fleet.service.containers.images import image_of
from fleet.service.findings import found, refusal
from fleet.service.launch import Launch, portable
from fleet.service.run_checks import Checked, run_checks
from fleet.service.state import NextLaunch, ServiceState

_TIMED_OUT = (124, 137)
_SHOWN = 4
_UNLINKED = re.compile("loading shared libraries|undefined symbol|version `.*' not found")


@dataclass(frozen=True)
class CheckedLaunch:
    next: NextLaunch
    gate: Gate = field(default_factory=lambda: Gate("none"))
    identity: Identity = field(default_factory=Identity)
    missing: tuple[str, ...] = ()
    """Files that it needs and that the service's user cannot read."""
    no_program: bool = False
    timed_out: bool = False
    no_room: str | None = None
    """Why the engine was not asked which GPUs it sees."""
    build: int | None = None
    """The build whose memory rules its program follows."""

    @property
    def command(self) -> Command | None:
        return self.next.launch.command if self.next.launch else None

    @property
    def argv(self) -> tuple[str, ...]:
        """As it is shown and stored."""
        return tuple(map(masked, self.next.launch.argv)) if self.next.launch else ()

    @property
    def portable(self) -> tuple[str, ...]:
        return portable(self.next.launch.engine, self.argv) if self.next.launch else ()

    @property
    def settings(self) -> Settings:
        return self.next.launch.settings if self.next.launch else Settings()


def check_launches(
    runner: ScriptRunner,
    state: ServiceState,
    launches: Sequence[NextLaunch],
    *,
    gate: bool = True,
    devices: bool = True,
    seconds: int = 120,
) -> list[CheckedLaunch]:
    """Without `gate`, only their files are looked for. Without `devices`, no GPU is opened."""
    known = [_for_checks(state, one.launch) for one in launches if one.launch]
    if not known:
        return [CheckedLaunch(one) for one in launches]
    answers = iter(_parsed(runner, state, known, seconds) if gate else [None] * len(known))
    parsed = [next(answers) if one.launch else None for one in launches]
    asked = [
        _checks(state, _for_checks(state, one.launch), devices)
        if gate and one.launch and not answer
        else {}
        for one, answer in zip(launches, parsed, strict=True)
    ]
    checked = run_checks(
        runner,
        (check for checks in asked for check in checks.values()),
        ((launch.command, path) for launch in known for path in launch.settings.files),
        ((launch.render(), launch.argv[0]) for launch in known if gate),
        seconds=seconds,
    )
    outcomes = (
        {"parse": answer} if answer else checked.outcomes(checks)
        for answer, checks in zip(parsed, asked, strict=True)
    )
    judged = [
        _judged(state, one, checked, own if gate else None, devices=devices)
        for one, own in zip(launches, outcomes, strict=True)
    ]
    configured = [_with_defaults(each) for each in judged]
    if configured == list(launches):
        return judged
    # The engine's own configuration may name files, which have yet to be looked for.
    return check_launches(runner, state, configured, devices=devices, seconds=seconds)


def launch_findings(checked: CheckedLaunch) -> Iterator[Finding]:
    if checked.next.unfetched:
        fix = "Check the name, and the service's token, endpoint and cache."
        yield found("model-missing", checked.next.unfetched, fix=fix)
    for path in checked.missing[:_SHOWN]:
        message = f"{path} is missing, or the service's user cannot read it."
        yield found("model-missing", message, path)
    if checked.no_program:
        program = checked.argv[0]
        yield found("binary-missing", f"{program} is missing, or cannot be run.", program)
    elif unlinked := next(filter(_UNLINKED.search, checked.gate.problems), None):
        fix = "Put its libraries back, or correct LD_LIBRARY_PATH, before any restart."
        yield found("cannot-start", f"{unlinked}.", "libraries", fix)
    elif problems := checked.gate.problems[:_SHOWN]:
        yield _rejected(problems)


def mistakes(one: NextLaunch) -> list[Finding]:
    """What is wrong with a launch's settings on their face, where its engine was not asked."""
    problems = one.launch.settings.problems[:_SHOWN] if one.launch and one.exact else ()
    return [_rejected(problems)] if problems else []


def _rejected(problems: Sequence[str]) -> Finding:
    return found("flags-rejected", f"It would not start with these flags: {'; '.join(problems)}.")


def not_checked(checked: CheckedLaunch) -> Iterator[str]:
    if why := checked.gate.unchecked:
        yield f"Its flags were not checked: {why}."
    elif why := checked.no_room:
        yield f"Whether {checked.argv[0]} sees its GPUs was not checked: {why}."


def unseen_launch(state: ServiceState, launch: NextLaunch) -> Iterator[Finding]:
    """A window does not rest on a guess that the sandbox has contradicted, or on none at all."""
    if launch.exact or (launch.launch and (state.service.flags is not None or not launch.isolated)):
        return
    if launch.isolated:
        yield refusal(
            "script-fails",
            f"the script ends without starting the server: {launch.why_not}",
            "If it needs the network or sudo, list its arguments under `flags` in the inventory.",
        )
    else:
        yield refusal(
            "script-fails",
            f"its command cannot be seen on this host: {launch.why_not}",
            "List the script's arguments under `flags` in the inventory.",
        )


def _for_checks(state: ServiceState, launch: Launch) -> Launch:
    """Without the script's own keys, arms of one binary share most of their checks."""
    service, reads = state.service, state.engine.commandline.reads_variable
    keys = {*service.keys.model_dump().values(), service.env_file_var}
    env = {name: v for name, v in launch.command.env.items() if reads(name) or name not in keys}
    return replace(launch, command=replace(launch.command, env=env))


def _parsed(
    runner: ScriptRunner, state: ServiceState, launches: Sequence[Launch], seconds: int
) -> list[Outcome | None]:
    """For each launch, its parser's answer or lateness. None where the other checks must tell."""
    line = state.engine.commandline
    own = [launch for launch in launches if line.recognises(launch.command.argv)]
    if line.parser is None or not own:
        return [None] * len(launches)
    outcomes = iter(ask_parser(runner, line.parser, own, seconds))
    found = [(one, next(outcomes) if one in own else None) for one in launches]
    return [
        said
        if said and (said.status in _TIMED_OUT or one.gate({"parse": said}).method == "parsed")
        else None
        for one, said in found
    ]


def _with_defaults(checked: CheckedLaunch) -> NextLaunch:
    launch = checked.next.launch
    if launch is None or launch.defaults or not checked.gate.defaults:
        return checked.next
    return replace(checked.next, launch=replace(launch, defaults=checked.gate.defaults))


def _no_room(state: ServiceState, launch: Launch) -> str | None:
    opens = launch.engine.commandline.gpu_checks
    return no_room(state.host.gpus, launch.command.env) if opens else None


def _checks(state: ServiceState, launch: Launch, devices: bool) -> dict[str, Command]:
    may_open = devices and not _no_room(state, launch)
    left_out = () if may_open else launch.engine.commandline.gpu_checks
    return {name: check for name, check in launch.checks().items() if name not in left_out}


def _judged(
    state: ServiceState,
    one: NextLaunch,
    checked: Checked,
    outcomes: Mapping[str, Outcome] | None,
    *,
    devices: bool,
) -> CheckedLaunch:
    if one.launch is None:
        return CheckedLaunch(one)
    launch = _for_checks(state, one.launch)
    files = {path: checked.file(launch.command, path) for path in launch.settings.files}
    missing = tuple(path for path, file in files.items() if file is None)
    if outcomes is None:
        return CheckedLaunch(one, missing=missing)
    named = launch.settings.model_file or launch.settings.model or ""
    said, model = launch.gate(outcomes), files.get(launch.on_host(named))
    identity = Identity(
        binary=checked.program(launch.render(), launch.argv[0]),
        version=said.version,
        model=model,
        other_files=tuple(
            file
            for file in (*files.values(), image_of(state, launch))
            if file and file is not model
        ),
    )
    late = any(outcome.status in _TIMED_OUT for outcome in outcomes.values())
    no_program = identity.binary is None and bool(said.problems)
    full = _no_room(state, launch) if devices else None
    usage = outcomes["help"].output if "help" in outcomes else ""
    build = launch.engine.memory.build_of(said.version, usage)
    return CheckedLaunch(one, said, identity, missing, no_program, late, full, build)
