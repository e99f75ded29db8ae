"""Cutting a shell script into statements and words, each with its place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from fleet.host.command import PLACEHOLDER

SECRET = PLACEHOLDER.pattern
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
DECLARING = ("export", "readonly", "declare", "typeset", "local")
_TOKEN = re.compile(
    r"(?P<blank>(?:[ \t\r\ufeff]|\\\r?\n)+)|(?P<comment>#.*)"
    r"|(?P<function>function[ \t]+[\w:.-]+(?:[ \t]*\(\))?(?=\s*\{)|[\w:.-]+[ \t]*\([ \t]*\))"
    rf"|(?P<array>{NAME}\+?=\()|(?P<operator>&&|\|[|&]?|[<>]\(|\((?!\()|[\n;)]|&(?!>))"
    rf"|(?P<redirection>(?:\d+|&)?(?!{SECRET})(?:<<[<-]?|<[&>]?|>[>|&]?))"
)
_WORD_END = re.compile(rf"(?!{SECRET})[ \t\r\n;&|()<>]|\Z")
_ATOM = re.compile(rf"{SECRET}|\\\r\n|\\.|\$[({{]|\$'(?:[^'\\]|\\.)*'|.", re.DOTALL)
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`"}
_BLOCKS = {"{": "}", "if": "fi", "case": "esac"} | dict.fromkeys(("for", "while", "until"), "done")


class Word(NamedTuple):
    """Still quoted."""

    text: str
    start: int
    end: int


class Block(NamedTuple):
    start: int
    closer: str
    function: str | None


@dataclass(eq=False)
class Statement:
    blocks: tuple[Block, ...]
    after: str
    """The operator before it."""
    words: list[Word] = field(default_factory=list)
    outputs: list[Word] = field(default_factory=list)
    """Where its standard output and error are redirected."""
    items: dict[Word, list[Word]] = field(default_factory=dict)
    """Of each `name=(` among its words."""
    closes: Block | None = None

    @property
    def conditional(self) -> bool:
        return self.after in ("&&", "||") or any(b.closer not in "})" for b in self.blocks)

    @property
    def function(self) -> str | None:
        return next((block.function for block in reversed(self.blocks) if block.function), None)


@lru_cache(maxsize=32)
def tokens(text: str) -> tuple[tuple[str, Word], ...]:
    """Kept, because one edit traces the same files many times."""
    return tuple(_tokens(text))


def _tokens(text: str) -> Iterator[tuple[str, Word]]:
    place, last = 0, ""
    documents: list[str] = []
    while place < len(text):
        match = _TOKEN.match(text, place)
        kind, end = (match.lastgroup or "", match.end()) if match else ("word", place)
        while not match and (end == place or not _WORD_END.match(text, end)):
            end = skip(text, end)
        word, place = Word(text[place:end], place, end), end
        if kind in ("blank", "comment"):
            continue
        yield kind, word
        if last in ("<<", "<<-"):
            documents.append(re.escape(re.sub(r"""['"\\]""", "", word.text)))
        last = word.text
        while last == "\n" and documents:
            closing = re.compile(rf"^\t*{documents.pop(0)}\r?$|\Z", re.MULTILINE)
            end = next(closing.finditer(text, place)).end()
            yield "document", Word(text[place:end], place, end)
            place = end


def statements(text: str) -> list[Statement]:
    """Every simple command, without the keywords around it."""
    found, stream, function = [Statement((), "")], iter(tokens(text)), None
    for kind, word in stream:
        now = found[-1]
        keyword = word.text if kind == "operator" or not now.words else ""
        if kind == "function":
            function = re.findall(r"[\w:.-]+", word.text)[-1]
        elif kind == "redirection":
            target = next(stream, (kind, word))[1]
            if target.text == ">(":
                found.append(Statement((*now.blocks, Block(target.start, ")", None)), "|"))
            elif re.fullmatch(r"[12&]?>.?", word.text) and not re.fullmatch(r"\d|-", target.text):
                now.outputs.append(target)
        elif keyword in _BLOCKS or keyword in ("(", "<(", ">("):
            # What follows && is as uncertain as a branch.
            block, function = Block(word.start, _BLOCKS.get(keyword, ")"), function), None
            guard = [Block(word.start, "&&", None)] if now.after in ("&&", "||") else []
            found.append(Statement((*now.blocks, *guard, block), now.after))
            found[-1].words += [word] if keyword in ("for", "case") else []
        elif now.blocks and keyword == now.blocks[-1].closer:
            outer = tuple(block for block in now.blocks if block.start != now.blocks[-1].start)
            found.append(Statement(outer, "", closes=now.blocks[-1]))
        elif kind == "operator":
            now.words = [] if keyword == ")" else now.words  # A pattern of `case`.
            goes_on = keyword == "\n" and not (now.words or now.closes or now.outputs)
            found.append(Statement(now.blocks, now.after if goes_on else keyword))
        elif kind != "document" and keyword not in ("then", "else", "elif", "do", "!"):
            now.words.append(word)
            now.items |= {word: list(_items(stream))} if kind == "array" else {}
    return [found for found in found if found.words or found.outputs or found.closes]


def _items(stream: Iterator[tuple[str, Word]]) -> Iterator[Word]:
    for kind, word in stream:
        if word.text == ")":
            return
        if kind == "word":
            yield word


def skip(text: str, place: int) -> int:
    """The end of the character, quotation or substitution that begins here."""
    closers: list[str] = []
    while match := _ATOM.match(text, place):
        atom, place, inside = match[0], match.end(), closers[-1] if closers else ""
        if atom == inside:
            closers.pop()
        elif atom.startswith("$'") and inside == '"':
            place = match.start() + 1
        elif atom == "'" and inside != '"':
            place = text.find("'", place) + 1 or len(text)
        elif atom in _CLOSERS or (atom == "(" and inside in ("", ")")):
            closers.append(_CLOSERS.get(atom, ")"))
        if not closers:
            break
    return place
