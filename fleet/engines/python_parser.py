"""Putting commands to the parser of an engine in Python, many for one import of it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fleet.engines import flags
from fleet.engines.flags import Gate, Option
from fleet.engines.interpreter import python_beside, python_of
from fleet.engines.logtext import lines_of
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
    def python(self) -> str:
        """The interpreter that is likeliest to have this engine."""
        return python_of(self.program) or python_beside(self.program[0])

    def without_address(self, bind: Option, port: Option) -> tuple[str, ...]:
        """The arguments, less an address that differs from run to run and cannot be wrong."""
        given = dict(flags.uses(self.args))
        address = [flag for flag in bind.spellings if given.get(flag)]
        address += [flag for flag in port.spellings if (given.get(flag) or "").isdecimal()]
        return flags.without(self.args, address)


@dataclass(frozen=True)
class PythonParser:
    package: str
    """Its script in templates/engines is PACKAGE_parse.py."""
    find_server: Callable[[Sequence[str]], ServerWords | None]
    words_to_parse: Callable[[ServerWords], tuple[str, ...]]

    def asking(self, like: Command, commands: Sequence[Command]) -> Command:
        """Puts the commands to the engine that `like` runs, with its variables and folder."""
        code = _code("python_parse.py") + _code(f"{self.package}_parse.py") + "main(load_parser)\n"
        return self._python(like, code, json.dumps(list(map(self._arguments, commands))))

    def answers(self, outcome: Outcome) -> list[Outcome]:
        """One for each command that it got to, in their order."""
        version = _VERSION.search(outcome.output)
        return [
            Outcome(int(status), f"{version[0]}\n{_complaint(Outcome(int(status), said))}")
            for said, status in _ANSWER.findall(outcome.output)
            if version
        ]

    def stamping(self, like: Command, commands: Sequence[Command]) -> Command:
        """A quick command, whose `stamp` changes whenever the answers might."""
        words = (w for one in commands for w in (*self._arguments(one), *one.configured))
        values = (word.partition("=")[2] if flags.is_flag(word) else word for word in words)
        files = dict.fromkeys(filter(_MAY_BE_A_FILE.search, values))
        return self._python(like, _code("python_stamp.py"), self.package, *files)

    def stamp(self, outcome: Outcome) -> str | None:
        found = re.search(r"(?m)^fleet: stamp (\w+)$", outcome.output)
        return found[1] if found else None

    def _arguments(self, command: Command) -> tuple[str, ...]:
        server = self.find_server(command.argv)
        assert server
        return tuple(PLACEHOLDER.sub("secret", word) for word in self.words_to_parse(server))

    def _python(self, like: Command, code: str, *words: str) -> Command:
        server = self.find_server(like.argv)
        assert server
        return replace(like, argv=(server.python, "-c", code, server.program[0], *words))


def parsed_gate(
    server: ServerWords, answer: Outcome | None, mistakes: tuple[str, ...]
) -> Gate | None:
    """From one of `answers`. None where the parser did not start, so that the help must tell."""
    if answer is None:
        return None
    if answer.status in (124, 137):
        return Gate("none", (f"{server.program[0]} did not answer in time",))
    version = _VERSION.match(answer.output)
    if version is None or answer.status not in (0, 1, 2):
        return None
    complaint = answer.output[version.end() :].strip()
    return Gate("parsed", (complaint,) if answer.status else mistakes, version[1])


def _code(script: str) -> str:
    return (TEMPLATES / "engines" / script).read_text()


def _complaint(said: Outcome) -> str:
    if said.status == 0:
        return ""
    cause = flags.usage_error(said) or root_cause(lines_of(said.output))
    return cause or flags.last_output_line(said)
