"""Asking the host's engine what it can do, and whether it accepts the exact command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fleet.engines.flags import Gate
from fleet.engines.launcher import Build
from fleet.errors import Refused
from fleet.host.command import Command, Outcome
from fleet.host.gpus import Gpu, GpuSurvey
from fleet.host.gpus.masks import mask_for, no_room
from fleet.host.together import results_of
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.selection import Selection
from fleet.service.run_checks import run_checks
from fleet.service.target import Target

_AT_ONCE = 3


@dataclass(frozen=True)
class EngineChecker:
    operator: Target
    options: ServeOptions
    survey: GpuSurvey
    free: Sequence[Gpu]
    model_folder: str | None
    """None until the model is on the host."""

    def read_build(self, installed: InstalledEngine) -> Build:
        """Listing devices takes memory on each, so only the free ones are shown."""
        launcher, tables = installed.engine.launcher, self.options.extras.gemm_csv
        free = () if self.options.on_cpu else self.free
        env = {**self.options.env, **mask_for(free, self.survey)}
        probes = launcher.probes(installed.program, self.model_folder, tables)
        commands = {name: Command(words, env) for name, words in probes.items()}
        reads = (*filter(None, [self.model_folder]), *tables)
        return launcher.read_build(self._run(installed, commands, free, reads))

    def gate(self, selection: Selection, command: Command) -> Gate:
        engine, gpus = selection.engine, selection.gpus
        checks = engine.commandline.checks(command)
        if not checks:
            raise Refused(
                f"{selection.installed} does not look like {engine.title}, so no check fits.",
                f"Give the program its usual name, {engine.launcher.program}.",
            )
        gate = self._parsed(selection, command) or engine.commandline.gate(
            command, self._run(selection.installed, checks, gpus, ())
        )
        if gate.problems:
            raise Refused(
                "\n".join([f"The host's {engine.title} rejects the command:", *gate.problems]),
                "Nothing was changed.",
            )
        picks_its_own = self.options.extras.backend == "wgpu" and len(self.survey.gpus) > 1
        sees_others = gate.devices is not None and len(gate.devices) != len(gpus)
        if gpus and (picks_its_own or sees_others):
            raise Refused(
                f"This {engine.title} cannot be held to the chosen GPUs by a mask, "
                "so it might take another workload's.",
                "Nothing was changed. Use a CUDA or ROCm build and backend, or --no-gpu.",
            )
        return gate

    def _parsed(self, selection: Selection, command: Command) -> Gate | None:
        line = selection.engine.commandline
        if line.parser is None:
            return None
        asking = {"parse": line.parser.asking(command, [command])}
        said = self._run(selection.installed, asking, selection.gpus, ())["parse"]
        answers = line.parser.answers(said)
        return line.gate(command, {"parse": answers[0]}) if answers else None

    def _run(
        self,
        installed: InstalledEngine,
        commands: Mapping[str, Command],
        gpus: Sequence[Gpu],
        reads: Sequence[str],
    ) -> dict[str, Outcome]:
        account, vendor = self.operator.account, gpus[0].vendor if gpus else None
        login = {"PATH": account.path, "HOME": account.home}
        line, placed = installed.engine.commandline, {}
        for name, inner in commands.items():
            # A model that is being replaced still holds its cards.
            if gpus and name in line.gpu_checks and no_room(self.survey, inner.env):
                continue
            check = inner if installed.image else line.shielded(inner)
            outer = installed.launch(check, vendor=vendor, reads=reads).render()
            placed[name] = replace(outer, env={**login, **outer.env}, cwd=account.home)
        # An engine in Python takes many seconds to import, once for each check.
        checks = list(placed.values())
        lanes = [checks[lane::_AT_ONCE] for lane in range(min(_AT_ONCE, len(checks)))]
        done = results_of(lanes, partial(run_checks, self.operator))
        return {
            name: done[number % _AT_ONCE].outcomes({name: command})[name]
            for number, (name, command) in enumerate(placed.items())
        }
