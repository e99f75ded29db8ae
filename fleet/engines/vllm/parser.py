"""Putting commands to vLLM's own parser, many for one import of it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from fleet.engines import flags
from fleet.engines.flags import Arguments
from fleet.engines.interpreter import after_module, after_program, python_of
from fleet.engines.logtext import lines_of
from fleet.engines.paged_flags import BIND, MODEL
from fleet.engines.pythonlog import root_cause
from fleet.host.command import PLACEHOLDER, Command, Outcome
from fleet.rendering import TEMPLATES

_VERSION = re.compile(r"^fleet: parser of (\S+)", re.MULTILINE)
_MAY_BE_A_FILE = re.compile(r"/|\.[A-Za-z]")
_ANSWER = re.compile(r"^fleet: command\n(.*?)fleet: status (\d)$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class ServerWords:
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


def find_server(argv: Sequence[str]) -> ServerWords | None:
    words = tuple(argv)
    if start := after_module(words, r"vllm\.entrypoints\.[\w.]*api_server(\.entry)?"):
        return ServerWords(words[:start], words[start:])
    start = after_program(words, "vllm") or after_module(words, r"vllm[\w.]*\.main")
    if start and words[start : start + 1] == ("serve",):
        return ServerWords(words[: start + 1], words[start + 1 :])
    return None


class VllmParser:
    def asking(self, like: Command, commands: Sequence[Command]) -> Command:
        return _python(like, "vllm_parse.py", json.dumps(list(map(_arguments, commands))))

    def answers(self, outcome: Outcome) -> list[Outcome]:
        version = _VERSION.search(outcome.output)
        return [
            Outcome(int(status), f"{version[0]}\n{_complaint(Outcome(int(status), said))}")
            for said, status in _ANSWER.findall(outcome.output)
            if version
        ]

    def stamping(self, like: Command, commands: Sequence[Command]) -> Command:
        words = (w for one in commands for w in (*_arguments(one), *one.configured))
        values = (word.partition("=")[2] if flags.is_flag(word) else word for word in words)
        return _python(like, "vllm_stamp.py", *dict.fromkeys(filter(_MAY_BE_A_FILE.search, values)))

    def stamp(self, outcome: Outcome) -> str | None:
        found = re.search(r"(?m)^fleet: stamp (\w+)$", outcome.output)
        return found[1] if found else None


def verdict(answer: Outcome) -> tuple[str, tuple[str, ...]] | None:
    """vLLM's version and its complaints, from one of `answers`. None for any other outcome."""
    version = _VERSION.match(answer.output)
    if version is None or answer.status not in (0, 1, 2):
        return None
    return version[1], (answer.output[version.end() :].strip(),) if answer.status else ()


def _arguments(command: Command) -> tuple[str, ...]:
    """Without what differs from run to run and cannot be wrong: the address and the secrets."""
    server = find_server(command.argv)
    assert server
    given = dict(flags.uses(server.args))
    address = [flag for flag in BIND.spellings if given.get(flag)]
    address += ["--port"] if (given.get("--port") or "").isdecimal() else []
    # Some versions of `vllm serve` take the model only as a positional argument.
    rest = flags.without(server.args[bool(server.positional) :], (*MODEL.spellings, *address))
    return tuple(PLACEHOLDER.sub("secret", w) for w in (*filter(None, [server.model]), *rest))


def _python(like: Command, script: str, *words: str) -> Command:
    server = find_server(like.argv)
    assert server
    code = (TEMPLATES / "engines" / script).read_text()
    return replace(like, argv=(server.python, "-c", code, server.program[0], *words))


def _complaint(said: Outcome) -> str:
    if said.status == 0:
        return ""
    cause = flags.usage_error(said) or root_cause(lines_of(said.output))
    return cause or flags.last_output_line(said)
