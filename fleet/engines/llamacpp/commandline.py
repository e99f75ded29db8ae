"""llama-server's command line, upstream's and ik_llama.cpp's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from fleet.engines.commandline import CommandLine, FlagEdit, Gate, Role
from fleet.engines.flags import Option, replacement
from fleet.engines.llamacpp import gate, options
from fleet.engines.llamacpp.settings import read_settings
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings

_PROGRAM = re.compile(r"(ik[-_])?llama[-_]server(?!.*\.(sh|bash|py|env|log|service)$)([-_.].*)?")
_ROLES: Mapping[Role, Option] = {
    "model": options.MODEL,
    "port": options.PORT,
    "bind": options.BIND,
    "log": options.LOG,
    "context": options.CONTEXT,
    "slots": options.SLOTS,
}


class LlamaCommandLine(CommandLine):
    full_kv_type = "f16"
    # Not all of LLAMA_: scripts have names of their own there, such as LLAMA_BIN.
    variable_prefixes = (
        *("LLAMA_ARG_", "LLAMA_LOG_", "LLAMA_API_KEY", "LLAMA_CACHE", "LLAMA_OFFLINE"),
        *("LLAMA_CHAT_TEMPLATE_KWARGS", "LLAMA_SERVER_SLOTS_DEBUG", "LLAMA_SET_ROWS"),
        *("LLAMA_GRAPH_", "LLAMA_ATTN_", "GGML_", "MTMD_"),
    )

    def recognises(self, argv: Sequence[str]) -> bool:
        return bool(argv) and _PROGRAM.fullmatch(PurePosixPath(argv[0]).name) is not None

    def read(self, command: Command) -> Settings:
        return read_settings(command)

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        return replacement(flag, value, options.SYNONYMS, options.RIVALS, options.LISTS)

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        if role != "kv_type":
            return (self.set_flag(_ROLES[role].spellings[0], value),)
        k_type, _, v_type = value.partition("/")
        return (
            self.set_flag(options.K_TYPE.spellings[0], k_type),
            self.set_flag(options.V_TYPE.spellings[0], v_type or k_type),
        )

    def total_context(self, slots: int, context_per_slot: int) -> int:
        return slots * context_per_slot

    def checks(self, command: Command) -> Mapping[str, Command]:
        return gate.checks(command)

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        said = gate.judge(command, outcomes)
        return replace(
            said,
            problems=said.problems + self.read(command).problems,
            borrowed=gate.borrowed_libraries(outcomes),
        )


COMMANDLINE = LlamaCommandLine()
