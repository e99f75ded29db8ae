"""ATOM's command line: `python -m atom.entrypoints.openai_server`, usually in a container."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.commandline import CommandLine
from fleet.engines.flags import Arguments, FlagEdit, Gate, Option
from fleet.engines.interpreter import after_module
from fleet.engines.paged_flags import BIND, CONTEXT, MODEL, RANKS, ROLES, SERVED_NAME, SLOTS
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings, Shape

PORT = Option(("--server-port",))
"""`--port` is the one on which its ranks meet."""
KV_TYPE = Option(("--kv_cache_dtype",))
"""The only spelling that every version accepts."""

_MODULE = r"atom\.entrypoints\.(openai_server|openai\.api_server)"
_DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
MOST_RANKS = 8


class AtomCommandLine(CommandLine):
    roles = {**ROLES, "port": PORT, "kv_type": KV_TYPE}
    variable_prefixes = ("ATOM_", "ENABLE_CK", "CK_DIR", *flags.TORCH_VARIABLES)

    def recognises(self, argv: Sequence[str]) -> bool:
        return after_module(argv, _MODULE) is not None

    def read(self, command: Command) -> Settings:
        if not self.recognises(command.argv):
            return Settings()
        given = Arguments(_args(command), command.env)
        model = given.text(MODEL) or _DEFAULT_MODEL
        ranks = given.integer(RANKS)
        bad_ranks = ranks is not None and not 1 <= ranks <= MOST_RANKS
        return Settings(
            model=model,
            served_name=given.text(SERVED_NAME) or model,
            port=given.positive(PORT) or 8000,
            bind=given.text(BIND) or "0.0.0.0",
            shape=Shape(
                slots=given.positive(SLOTS),
                context_per_slot=given.positive(CONTEXT),
                shared_pool=True,
                kv_type=given.text(KV_TYPE) or "bf16",
            ),
            files=flags.paths(model),
            problems=(f"-tp {ranks} is outside ATOM's 1 to {MOST_RANKS}",) if bad_ranks else (),
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        return flags.replacement(flag, value, [RANKS.spellings])

    def checks(self, command: Command) -> Mapping[str, Command]:
        if not self.recognises(command.argv):
            return {}
        # ATOM builds its parser inside the function that starts the server.
        return {"help": replace(command, argv=(*command.argv, "--help"))}

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        if not self.recognises(command.argv):
            return Gate("none", (f"{command.argv[0]} does not start an ATOM server",))
        said = flags.gate_by_help("ATOM", _args(command), outcomes.get("help"))
        return replace(said, problems=said.problems + self.read(command).problems)


def _args(command: Command) -> tuple[str, ...]:
    return command.argv[after_module(command.argv, _MODULE) :]


COMMANDLINE = AtomCommandLine()
