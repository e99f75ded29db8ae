"""Starting `apr serve run`, to which every server option passes under its own name."""

from collections.abc import Iterator, Mapping

from fleet.engines import flags
from fleet.engines.launcher import (
    Build,
    EngineCommand,
    Launcher,
    Setup,
    Switches,
    Words,
    managing,
    valued,
)
from fleet.host.command import Outcome


class AprLauncher(Launcher):
    program = "apr"
    rank = 3
    takes = frozenset(
        {"gpu", "no_gpu", "backend", "batch", "no_cors", "no_metrics", "trace", "trace_level"}
        | {"profile", "otlp_endpoint", "no_fp8_cache", "api_key_file"}
    )
    backends = ("cpu", "cuda", "wgpu")
    managed = managing(
        {
            "--port": "--port -p",
            "--bind": "--host",
            "--context-length": "--context-length",
            "--gpu or --no-gpu": "--gpu --no-gpu --gpu-layers",
            "--backend": "--backend",
        }
    )
    key_variable = "APR_API_KEY"
    most_devices = 1

    def probes(self, program: str, switches: Switches, model: str | None) -> Mapping[str, Words]:
        return {"help": (program, "serve", "--help")}

    def read_build(self, outcomes: Mapping[str, Outcome]) -> Build:
        has_run = any(line.split()[:1] == ["run"] for line in outcomes["help"].output.splitlines())
        return Build(
            problem=flags.cannot_run(self.program, outcomes["help"]),
            runs_on=frozenset({"cpu", "nvidia", "wgpu"}),
            features=frozenset({"run"} if has_run else ()),
        )

    def launch(self, setup: Setup) -> EngineCommand:
        switches = setup.switches
        words = valued(
            ("--host", setup.bind),
            ("--port", setup.port),
            ("--context-length", setup.request.context),
            ("--gpu" if setup.on_gpu else "--no-gpu", True),
            ("--backend", switches.backend),
            ("--batch", switches.batch),
            ("--no-cors", switches.no_cors),
            ("--no-metrics", switches.no_metrics),
            ("--trace", switches.trace),
            ("--trace-level", switches.trace_level),
            ("--profile", switches.profile),
            ("--otlp-endpoint", switches.otlp_endpoint),
            ("--no-fp8-cache", switches.no_fp8_cache),
        )
        # One of apr's paths ignored the flag, and its exporter listens only to the variable.
        env = {"REALIZR_MAX_SEQ_LEN": str(setup.request.context)}
        if switches.otlp_endpoint:
            env["OTEL_EXPORTER_OTLP_ENDPOINT"] = switches.otlp_endpoint
        verb = ("serve", "run") if "run" in setup.build.features else ("serve",)
        return EngineCommand(
            (setup.program, *verb, setup.path, *words),
            env,
            notes=tuple(_notes(setup)),
        )


def _notes(setup: Setup) -> Iterator[str]:
    if setup.switches.batch and not (setup.on_gpu and setup.model.format == "gguf"):
        yield "--batch has no effect: apr batches only a GGUF on CUDA."
    if setup.switches.backend == "wgpu":
        yield "wgpu expands the weights to 32 bits, which the plan does not count."


LAUNCHER = AprLauncher()
