"""The server within a container's command: at its start, behind an entry point, or in `sh -c`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template

from fleet.engines import Engine
from fleet.service.containers import words as spelling
from fleet.service.editing.programs import is_shell

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)
_NOT_PLAIN = re.compile(r"[;&|<>()`#*?~\n]")


@dataclass(frozen=True)
class ServerCommand:
    whole: tuple[str, ...]
    place: int
    """Of the server's first word, or of the script that ends with it."""
    tokens: tuple[spelling.FileToken, ...] = ()
    """The server's words in that script."""

    @property
    def argv(self) -> tuple[str, ...]:
        return tuple(w for token in self.tokens for w in token.words) or self.whole[self.place :]

    @property
    def has_variables(self) -> bool:
        """Whether a shell makes any of its words from a variable."""
        return bool(self.tokens) and "$" in self.whole[self.place][self.tokens[0].start :]

    def whole_with(self, argv: Sequence[str]) -> tuple[str, ...]:
        """All that stands before the server stays."""
        head = self.whole[: self.place]
        if not self.tokens:
            return (*head, *argv)
        return (*head, spelling.with_words(self.whole[self.place], self.tokens, argv))


def find_server(
    engine: Engine, whole: tuple[str, ...], env: Mapping[str, str]
) -> ServerCommand | None:
    """In a script it must be the last command, and made of plain words and known variables."""
    recognises = engine.commandline.recognises
    if len(whole) > 2 and is_shell(whole[-3]) and re.fullmatch(r"-[a-z]*c", whole[-2]):
        script = whole[-1].rstrip()
        try:
            tokens = spelling.in_a_line(
                script, 0, len(script), lambda t: _read(t, env), shlex.quote
            )
        except ValueError:
            return None
        for number, token in enumerate(tokens):
            found = ServerCommand(whole, len(whole) - 1, tuple(tokens[number:]))
            plain = not _NOT_PLAIN.search(_unquoted(script[token.start :]))
            if plain and token.words and "\0" not in "".join(found.argv) and recognises(found.argv):
                return found
        return None
    return next((ServerCommand(whole, n) for n in range(len(whole)) if recognises(whole[n:])), None)


def _read(token: str, env: Mapping[str, str]) -> list[str]:
    """A NUL stands for what only the shell would know."""
    if "$" not in re.sub(r"'[^']*'", "", token):
        return shlex.split(token)
    try:
        plain = "'" not in token and "\\" not in token and "$$" not in token
        return shlex.split(Template(token).substitute(env)) if plain else ["\0"]
    except (KeyError, ValueError):
        return ["\0"]


def _unquoted(text: str) -> str:
    return re.sub(r"<secret:\w+>", "", _QUOTED.sub("", text))
