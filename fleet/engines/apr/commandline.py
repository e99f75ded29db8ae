"""apr's command line: `apr serve run FILE`, or `apr serve FILE` on older builds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.commandline import CommandLine, Role
from fleet.engines.flags import Arguments, FlagEdit, Gate, Option
from fleet.engines.interpreter import after_program
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings, Shape

PORT = Option(("--port", "-p"))
BIND = Option(("--host",))
CONTEXT = Option(("--context-length",), "REALIZR_CONTEXT_LENGTH")
CONTEXT_OVERRIDE = Option((), "REALIZR_MAX_SEQ_LEN")
BACKEND = Option(("--backend",))
NO_GPU = Option(("--no-gpu",))
GPU_LAYERS = Option(("--gpu-layers",))
OLLAMA_COMPATIBLE = Option(("--ollama-compat",))

_WITH_A_VALUE = (
    *(*PORT.spellings, *BIND.spellings, *CONTEXT.spellings, *BACKEND.spellings),
    *("--trace-level", "--otlp-endpoint", *GPU_LAYERS.spellings),
)
_KEY_VARIABLES = ("APR_API_KEY", "APR_API_KEY_HASH")
_DEFAULT_CONTEXT, _DEFAULT_PORT, _OLLAMA_PORT = 4096, 8080, 11434


class AprCommandLine(CommandLine):
    roles = {"port": PORT, "bind": BIND, "context": CONTEXT}
    variable_prefixes = ("APR_", "APRENDER_", "REALIZR_", "REALIZAR_", "RUST_", "RAYON_", "WGPU_")

    def recognises(self, argv: Sequence[str]) -> bool:
        return _args(argv) is not None

    def read(self, command: Command) -> Settings:
        if (args := _args(command.argv)) is None:
            return Settings()
        given = Arguments(args, command.env)
        model = next((w for w in flags.without(args, _WITH_A_VALUE) if not flags.is_flag(w)), None)
        asked, forced = given.positive(CONTEXT), given.positive(CONTEXT_OVERRIDE)
        overridden = f"REALIZR_MAX_SEQ_LEN={forced} overrides --context-length {asked}"
        port = given.positive(PORT) or _DEFAULT_PORT
        return Settings(
            model=model,
            port=_OLLAMA_PORT if port == _DEFAULT_PORT and given.has(OLLAMA_COMPATIBLE) else port,
            bind=given.text(BIND) or "127.0.0.1",
            shape=Shape(context_per_slot=forced or asked or _DEFAULT_CONTEXT),
            files=flags.paths(model),
            host_offload=given.has(NO_GPU)
            or given.text(BACKEND) == "cpu"
            or given.text(GPU_LAYERS) == "0",
            has_api_key=any(command.env.get(name) for name in _KEY_VARIABLES),
            problems=(overridden,) if asked and forced and asked != forced else (),
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        edit = flags.replacement(flag, value, [PORT.spellings])
        # The model may follow a bare flag.
        return edit if value else replace(edit, values=0)

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        if role == "model":
            model = self.read(Command(tuple(argv))).model
            before = argv[argv.index(model) - 1] if model else "run"
            return (FlagEdit((), 0, (value,), after=before),)
        return super().set_role(role, value)

    def checks(self, command: Command) -> Mapping[str, Command]:
        if not self.recognises(command.argv):
            return {}
        program = command.argv[: after_program(command.argv, "apr")]
        return {
            "help": replace(command, argv=(*command.argv, "--help")),
            "version": replace(command, argv=(*program, "--version")),
        }

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        if (args := _args(command.argv)) is None:
            return Gate("none", (f"{command.argv[0]} does not start an apr server",))
        said = flags.gate_by_help(command.argv[0], args, outcomes.get("help"))
        version = re.search(r"(?m)^apr (\d.*)", outcomes.get("version", Outcome(0, "")).output)
        return replace(
            said,
            problems=said.problems + self.read(command).problems,
            version=version[1].strip() if version else None,
        )


def _args(argv: Sequence[str]) -> tuple[str, ...] | None:
    start = after_program(argv, "apr")
    match argv[start:] if start else ():
        case ("serve", "plan", *_):
            return None
        case ("serve", "run", *args) | ("serve", *args):
            return tuple(args)
    return None


COMMANDLINE = AprCommandLine()
