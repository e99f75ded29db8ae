"""SGLang's command line: `sglang serve MODEL`, or `python -m sglang.launch_server`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from posixpath import basename

from fleet.engines import flags
from fleet.engines.commandline import CommandLine, Role
from fleet.engines.flags import Arguments, FlagEdit, Gate
from fleet.engines.python_parser import PythonParser, ServerWords, parsed_gate
from fleet.engines.replies import excerpt
from fleet.engines.sglang import options
from fleet.engines.sglang.options import find_server
from fleet.engines.yaml_config import YamlConfigFile, config_problems
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings, Shape

_NUMBERS = (options.SLOTS, options.PORT, options.RANKS, options.PREFILL_CHUNK)
_PLACING = (
    *(options.RANKS, options.STAGES, options.COPIES),
    *(options.DEVICE, options.FIRST_GPU, options.GPU_STEP),
)
_MULTIPLIERS = {"": 1, "k": 10**3, "Ki": 2**10, "M": 10**6, "Mi": 2**20, "G": 10**9, "Gi": 2**30}


def _words_to_parse(server: ServerWords) -> tuple[str, ...]:
    """`sglang serve` reads the model's type and place itself, before its parser does."""
    args = server.without_address(options.BIND, options.PORT)
    if server.program[-1] != "serve":
        return args
    model = ("--model-path",) if server.positional else ()
    return ("serve", *model, *flags.without(args, ("--model-type",)))


class SglangCommandLine(CommandLine):
    roles = {
        "model": options.MODEL,
        "port": options.PORT,
        "bind": options.BIND,
        "context": options.CONTEXT,
        "slots": options.SLOTS,
        "kv_type": options.KV_TYPE,
    }
    placing_flags = ("--gpus", *(flag for option in _PLACING for flag in option.spellings))
    variable_prefixes = ("SGLANG_", "SGL_", "FLASHINFER_", *flags.TORCH_VARIABLES)
    config_file: YamlConfigFile = YamlConfigFile(negates=False, may_be_empty=True)
    parser = PythonParser("sglang", find_server, _words_to_parse)

    def recognises(self, argv: Sequence[str]) -> bool:
        return find_server(argv) is not None

    def read(self, command: Command) -> Settings:
        server = find_server(command.argv)
        if server is None:
            return Settings()
        named = ("--model-path", *server.args) if server.positional else server.args
        given = Arguments(named, command.env, command.configured)
        model, config = given.text(options.MODEL), self.config_file.named(server.args)
        # A file that could not be read may replace any default.
        known = config is None or (command.config is not None and not command.config.problem)
        paths = flags.paths(model, given.text(options.DRAFT_MODEL))
        return Settings(
            model=model,
            served_name=given.text(options.SERVED_NAME) or (model if known else None),
            port=given.positive(options.PORT) or (30000 if known else None),
            bind=given.text(options.BIND) or ("127.0.0.1" if known else None),
            shape=Shape(
                slots=given.positive(options.SLOTS),
                context_per_slot=token_count(given.text(options.CONTEXT)),
                shared_pool=True,
                kv_type=given.text(options.KV_TYPE),
            ),
            files=(*paths, *filter(None, [config])),
            config=config,
            problems=(*config_problems(command, config), *_mistakes(given)),
            host_offload=bool(given.positive(options.OFFLOAD)) or runs_on_cpu(command),
            has_api_key=given.text(options.API_KEY) is not None
            or options.KEY_SCRIPT in map(basename, server.program),
            task="embed" if given.has(options.EMBEDDING) else "generate",
            nodes=given.positive(options.NODES) or 1,
            rank=given.positive(options.NODE_RANK) or 0,
            tls=given.text(options.TLS_CERTIFICATE) is not None,
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        return flags.replacement(flag, value, options.SYNONYMS, lists=options.LISTS)

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        edits, server = super().set_role(role, value), find_server(argv)
        # Without a command, as when a script is searched for the model, it may stand either way.
        if role == "model" and (server is None or server.positional):
            return (replace(edits[0], after="serve"),)
        return edits

    def checks(self, command: Command) -> Mapping[str, Command]:
        server = find_server(command.argv)
        return {"help": replace(command, argv=(*server.program, "--help"))} if server else {}

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        server = find_server(command.argv)
        if server is None:
            return Gate("none", (f"{command.argv[0]} does not start an SGLang server",))
        mistakes = self.read(command).problems
        if gate := parsed_gate(server, outcomes.get("parse"), mistakes):
            return gate
        usage = outcomes.get("help")
        known = flags.flags_in_help(usage.output if usage else "")

        def in_full(flag: str) -> str:
            longer = [name for name in known if name.startswith(flag)]
            return longer[0] if len(longer) == 1 else flag

        args = (*command.configured, *server.args)
        gate = flags.gate_by_help(server.program[0], args, usage, in_full)
        return replace(gate, problems=(*gate.problems, *mistakes))


def runs_on_cpu(command: Command) -> bool:
    return Arguments.of(command).text(options.DEVICE) == "cpu"


def token_count(text: str | None) -> int | None:
    """SGLang reads 32k as 32,000 and 32Ki as 32,768."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)(k|Ki|[MG]i?|)", text or "")
    return (int(float(match[1]) * _MULTIPLIERS[match[2]]) or None) if match else None


def static_share(given: Arguments) -> float | None:
    """None where the command gives none, or none that could work."""
    try:
        share = float(given.text(options.SHARE) or "")
    except ValueError:
        return None
    return share if 0 < share <= 1 else None


def _mistakes(given: Arguments) -> Iterator[str]:
    """Those that need no start of SGLang to be seen. Its parser takes any number for the share."""
    for option in _NUMBERS:
        if (text := given.text(option)) and given.integer(option) is None:
            yield f"{option.spellings[0]} takes a number, not {excerpt(text, 40)!r}"
    if (text := given.text(options.SHARE)) and static_share(given) is None:
        yield f"--mem-fraction-static takes a share from 0 to 1, not {excerpt(text, 40)!r}"


COMMANDLINE = SglangCommandLine()
