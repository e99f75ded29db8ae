"""vLLM's command line: `vllm serve`, `python -m vllm.entrypoints...`, or its container image."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from fleet.engines import flags
from fleet.engines.commandline import CommandLine, FlagEdit, Gate, Option, Role
from fleet.engines.flags import Arguments
from fleet.engines.interpreter import after_module, after_program, python_of
from fleet.engines.logtext import lines_of
from fleet.engines.paged_flags import BIND, CONTEXT, MODEL, ROLES, SERVED_NAME, SLOTS
from fleet.engines.pythonlog import root_cause
from fleet.host.command import Command, Outcome
from fleet.records.shape import Settings, Shape
from fleet.rendering import TEMPLATES

CONFIG = Option(("--config",))
PORT = Option(("--port",))
KV_TYPE = Option(("--kv-cache-dtype",))
OFFLOAD = Option(("--cpu-offload-gb",))
API_KEY = Option(("--api-key",), "VLLM_API_KEY")
TLS_CERTIFICATE = Option(("--ssl-certfile",))
NODES = Option(("--nnodes", "-n"))
RANK = Option(("--node-rank", "-r"))
TASK = Option(("--task", "--convert", "--runner"))

_SYNONYMS = (
    ("--tensor-parallel-size", "-tp"),
    ("--pipeline-parallel-size", "-pp"),
    ("--data-parallel-size", "-dp"),
    ("--quantization", "-q"),
)
_LISTS = (
    *("--served-model-name", "--api-key", "--lora-modules", "--logits-processors"),
    *("--cudagraph-capture-sizes", "--cuda-graph-sizes", "--ignore-patterns"),
    "--allowed-media-domains",
)
_MULTIPLIERS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}


@dataclass(frozen=True)
class _ServerWords:
    program: tuple[str, ...]
    args: tuple[str, ...]

    @property
    def positional(self) -> str | None:
        return self.args[0] if self.args and not flags.is_flag(self.args[0]) else None

    @property
    def model(self) -> str | None:
        return self.positional or Arguments(self.args, {}).text(MODEL)

    @property
    def python(self) -> str:
        """The interpreter that is likeliest to have this vLLM."""
        beside = PurePosixPath(self.program[0]).with_name("python3")
        return python_of(self.program) or str(beside)


class VllmCommandLine(CommandLine):
    roles = {**ROLES, "port": PORT, "kv_type": KV_TYPE}
    variable_prefixes = ("VLLM_", "RAY_", "FLASHINFER_", *flags.TORCH_VARIABLES)

    def entrypoint(self, image: str) -> tuple[str, ...]:
        return ("vllm", "serve") if "vllm-openai" in image else ()

    def recognises(self, argv: Sequence[str]) -> bool:
        return _find(argv) is not None

    def read(self, command: Command) -> Settings:
        server = _find(command.argv)
        if server is None:
            return Settings()
        given = Arguments(server.args, command.env)
        context = _length(given.text(CONTEXT))
        return Settings(
            model=server.model,
            served_name=given.text(SERVED_NAME) or server.model,
            port=given.positive(PORT) or (None if given.has(CONFIG) else 8000),
            bind=given.text(BIND) or (None if given.has(CONFIG) else "0.0.0.0"),
            shape=Shape(
                slots=given.positive(SLOTS),
                context_per_slot=context,
                shared_pool=True,
                kv_type=given.text(KV_TYPE),
            ),
            files=flags.paths(server.model, given.text(CONFIG)),
            host_offload=(given.text(OFFLOAD) or "0").strip("0.") != "",
            has_api_key=given.text(API_KEY) is not None,
            task="embed"
            if {"embed", "embedding", "pooling"} & {*given.every(TASK)}
            else "generate",
            nodes=given.positive(NODES) or 1,
            rank=given.positive(RANK) or 0,
            tls=given.text(TLS_CERTIFICATE) is not None,
        )

    def set_flag(self, flag: str, value: str) -> FlagEdit:
        edit = flags.replacement(flag, value, _SYNONYMS, lists=_LISTS)
        return replace(edit, after="serve") if flag == "--model" else edit

    def set_role(self, role: Role, value: str, argv: Sequence[str] = ()) -> tuple[FlagEdit, ...]:
        if role == "model" and (server := _find(argv)):
            before = argv[-len(server.args) - 1] if server.positional else None
            return (replace(self.set_flag("--model", value), after=before),)
        return super().set_role(role, value)

    def checks(self, command: Command) -> Mapping[str, Command]:
        server = _find(command.argv)
        if server is None:
            return {}
        parser = (TEMPLATES / "engines" / "vllm_parse.py").read_text()
        # Some versions of `vllm serve` take the model only as a positional argument.
        rest = flags.without(server.args[bool(server.positional) :], MODEL.spellings)
        args = (*filter(None, [server.model]), *rest)
        return {
            "parse": replace(command, argv=(server.python, "-c", parser, *args)),
            "help": replace(command, argv=(*server.program, "--help=all")),
            "old-help": replace(command, argv=(*server.program, "--help")),
        }

    def gate(self, command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
        server = _find(command.argv)
        if server is None:
            return Gate("none", (f"{command.argv[0]} does not start a vLLM server",))
        helps = [outcomes[name] for name in ("help", "old-help") if name in outcomes]
        full = next((o for o in helps if "--tensor-parallel-size" in o.output), None)
        parse = outcomes.get("parse", Outcome(127, ""))
        version = re.search(r"^fleet: parser of (\S+)", parse.output, re.MULTILINE)
        if version and any(outcome.status == 0 for outcome in helps):
            return Gate("parsed", _rejections(server, parse), version[1])
        shown = full or outcomes.get("old-help")
        return flags.gate_by_help(server.program[0], server.args, shown, _as_registered)


def _find(argv: Sequence[str]) -> _ServerWords | None:
    words = tuple(argv)
    if start := after_module(words, r"vllm\.entrypoints\.[\w.]*api_server(\.entry)?"):
        return _ServerWords(words[:start], words[start:])
    start = after_program(words, "vllm") or after_module(words, r"vllm[\w.]*\.main")
    if start and words[start : start + 1] == ("serve",):
        return _ServerWords(words[: start + 1], words[start + 1 :])
    return None


def _length(text: str | None) -> int | None:
    """vLLM reads 32k as 32,000 and 32K as 32,768."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)([kKmM]?)", text or "")
    return (round(float(match[1]) * _MULTIPLIERS[match[2]]) or None) if match else None


def _as_registered(flag: str) -> str:
    """`--compilation-config.level` sets one field of a flag, and `-O3` is `-O 3`."""
    return "-O" if flag.startswith("-O") else flags.dashed(flag.partition(".")[0])


def _rejections(server: _ServerWords, parse: Outcome) -> tuple[str, ...]:
    if parse.status == 0 and "fleet: accepted" in parse.output:
        return ()
    return (
        flags.cannot_run(server.python, parse)
        or flags.usage_error(parse)
        or root_cause(lines_of(parse.output))
        or flags.last_output_line(parse),
    )


COMMANDLINE = VllmCommandLine()
