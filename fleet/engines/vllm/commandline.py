"""vLLM's command line: `vllm serve`, `python -m vllm.entrypoints...`, or its container image."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.engines import flags
from fleet.engines.commandline import CommandLine, Role
from fleet.engines.flags import Arguments, FlagEdit, Gate, Option
from fleet.engines.interpreter import after_module, after_program
from fleet.engines.paged_flags import (
    BATCHED_TOKENS,
    BIND,
    CONTEXT,
    COPIES,
    MEMORY_SHARE,
    MODEL,
    NODES,
    OFFLOAD,
    RANKS,
    ROLES,
    SERVED_NAME,
    SLOTS,
    STAGES,
)
from fleet.engines.python_parser import PythonParser, ServerWords, parsed_gate
from fleet.engines.replies import excerpt
from fleet.engines.yaml_config import YamlConfigFile, config_problems
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings, Shape
from fleet.values import Task

PORT = Option(("--port",))
KV_TYPE = Option(("--kv-cache-dtype",))
API_KEY = Option(("--api-key",), "VLLM_API_KEY")
TLS_CERTIFICATE = Option(("--ssl-certfile",))
RANK = Option(("--node-rank", "-r"))
TASK = Option(("--task", "--convert", "--runner"))

_NUMBERS = (CONTEXT, SLOTS, PORT, OFFLOAD, MEMORY_SHARE, BATCHED_TOKENS, RANKS)
_SYNONYMS = (RANKS.spellings, STAGES.spellings, COPIES.spellings, ("--quantization", "-q"))
_LISTS = (
    *("--served-model-name", "--api-key", "--lora-modules", "--logits-processors"),
    *("--cudagraph-capture-sizes", "--cuda-graph-sizes", "--ignore-patterns"),
    "--allowed-media-domains",
)
_MULTIPLIERS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}


def find_server(argv: Sequence[str]) -> ServerWords | None:
    words = tuple(argv)
    if start := after_module(words, r"vllm\.entrypoints\.[\w.]*api_server(\.entry)?"):
        return ServerWords(words[:start], words[start:])
    start = after_program(words, "vllm") or after_module(words, r"vllm[\w.]*\.main")
    if start and words[start : start + 1] == ("serve",):
        return ServerWords(words[: start + 1], words[start + 1 :])
    return None


def _model(server: ServerWords) -> str | None:
    return server.positional or Arguments(server.args, {}).text(MODEL)


def _words_to_parse(server: ServerWords) -> tuple[str, ...]:
    """Some versions of `vllm serve` take the model only as a positional argument."""
    rest = server.without_address(BIND, PORT)[bool(server.positional) :]
    return (*filter(None, [_model(server)]), *flags.without(rest, MODEL.spellings))


class VllmCommandLine(CommandLine):
    roles = {**ROLES, "port": PORT, "kv_type": KV_TYPE}
    variable_prefixes = ("VLLM_", "RAY_", "FLASHINFER_", *flags.TORCH_VARIABLES)
    config_file: YamlConfigFile = YamlConfigFile()
    parser = PythonParser("vllm", find_server, _words_to_parse)

    def entrypoint(self, image: str) -> tuple[str, ...]:
        return ("vllm", "serve") if "vllm-openai" in image else ()

    def recognises(self, argv: Sequence[str]) -> bool:
        return find_server(argv) is not None

    def read(self, command: Command) -> Settings:
        server = find_server(command.argv)
        if server is None:
            return Settings()
        given = Arguments(server.args, command.env, command.configured)
        context, config = _length(given.text(CONTEXT)), self.config_file.named(server.args)
        model = _model(server) or given.text(MODEL)
        # A file that could not be read may replace any default.
        known = config is None or (command.config is not None and not command.config.problem)
        return Settings(
            model=model,
            served_name=given.text(SERVED_NAME) or (model if known else None),
            port=given.positive(PORT) or (8000 if known else None),
            bind=given.text(BIND) or ("0.0.0.0" if known else None),
            shape=Shape(
                slots=given.positive(SLOTS),
                context_per_slot=context,
                shared_pool=True,
                kv_type=given.text(KV_TYPE),
            ),
            files=(*flags.paths(model), *filter(None, [config])),
            config=config,
            problems=(*config_problems(command, config), *_mistakes(given)),
            host_offload=(given.text(OFFLOAD) or "0").strip("0.") != "",
            has_api_key=given.text(API_KEY) is not None,
            task=_task(given),
            nodes=given.positive(NODES) or 1,
            rank=given.positive(RANK) or 0,
            tls=given.text(TLS_CERTIFICATE) is not None,
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        edit = flags.replacement(flag, value, _SYNONYMS, lists=_LISTS)
        return replace(edit, after="serve") if flag == "--model" else edit

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        if role == "model" and (server := find_server(argv)):
            before = argv[-len(server.args) - 1] if server.positional else None
            if _model(server) is None and server.program[-1] == "serve":
                before = "serve"
            return (replace(self.set_flag("--model", value), after=before),)
        return super().set_role(role, value)

    def checks(self, command: Command) -> Mapping[str, Command]:
        server = find_server(command.argv)
        if server is None:
            return {}
        return {
            "help": replace(command, argv=(*server.program, "--help=all")),
            "old-help": replace(command, argv=(*server.program, "--help")),
        }

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        server = find_server(command.argv)
        if server is None:
            return Gate("none", (f"{command.argv[0]} does not start a vLLM server",))
        if gate := parsed_gate(server, outcomes.get("parse"), self.read(command).problems):
            return gate
        helps = [outcomes[name] for name in ("help", "old-help") if name in outcomes]
        full = next((o for o in helps if "--tensor-parallel-size" in o.output), None)
        shown = full or outcomes.get("old-help")
        # Whether a config file's `false` becomes a flag depends on the version.
        args = (*(w for w in command.configured if not w.startswith("--no-")), *server.args)
        gate = flags.gate_by_help(server.program[0], args, shown, _as_registered)
        return replace(gate, problems=(*gate.problems, *self.read(command).problems))


def _task(given: Arguments) -> Task:
    named = set(given.every(TASK))
    if named & {"score", "classify"}:
        return "rerank"
    return "embed" if named & {"embed", "embedding", "pooling"} else "generate"


def _length(text: str | None) -> int | None:
    """vLLM reads 32k as 32,000 and 32K as 32,768."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)([kKmM]?)", text or "")
    return (round(float(match[1]) * _MULTIPLIERS[match[2]]) or None) if match else None


def _as_registered(flag: str) -> str:
    """`--compilation-config.level` sets one field of a flag, and `-O3` is `-O 3`."""
    return "-O" if flag.startswith("-O") else flags.dashed(flag.partition(".")[0])


def _mistakes(given: Arguments) -> Iterator[str]:
    """Those that need no start of vLLM to be seen."""
    for option in _NUMBERS:
        text = given.text(option)
        if text and text != "auto" and not re.search(r"[0-9]|^None$", text):
            yield f"{option.spellings[0]} takes a number, not {excerpt(text, 40)!r}"


COMMANDLINE = VllmCommandLine()
