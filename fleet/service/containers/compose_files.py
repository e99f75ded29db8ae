"""One service in a Compose project's files: reading it, and changing it as its owner would.

Every byte that a change does not need stays, comments, anchors and folds among them. Compose itself
then checks the result: see `fleet.service.runtimes.compose`.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from fleet.errors import Refused
from fleet.service.containers import words as spelling
from fleet.service.containers.difference import ContainerChange
from fleet.service.containers.interpolation import REFERENCE, env_values, interpolated, names_in
from fleet.service.containers.words import Edit, Spelt, line_end, newline_of
from fleet.service.editing.envfile import set_keys

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_PLAIN = re.compile(r"(?:-{0,2}[A-Za-z/]|\d(?=.*/))[\w./=@+-]*(?::[\w./=@+-]+)*", re.ASCII)
_NOT_TEXT = re.compile(r"(?i)true|false|yes|no|on|off|null|[yn]")


@dataclass(frozen=True)
class ComposeFiles:
    service: str
    files: Mapping[str, str]
    """The YAML by path, in the order in which the last one wins."""
    env_files: Mapping[str, str]
    given: Mapping[str, str] = field(default_factory=dict)
    """Variables that win over those files."""

    @cached_property
    def values(self) -> dict[str, str]:
        return {**env_values(self.env_files.values()), **self.given}

    @property
    def argv(self) -> tuple[str, ...]:
        """`entrypoint` and `command`, as far as the files have them."""
        nodes = (found[1] for key in ("entrypoint", "command") if (found := self._last(key)))
        return tuple(word for node in nodes for word in self._words(node))

    @property
    def image(self) -> str | None:
        found = self._last("image")
        return found and interpolated(found[1].value, self.values)

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, (_, _, value) in self._variables().items()}

    def with_difference(self, change: ContainerChange) -> "ComposeFiles":
        files = self._with_argv(change) if change.new != change.old else self
        for name, value in change.variables.items():
            files = files._with_variable(name, value)
        if change.image:
            found = files._last("image")
            files = files._set(*found, change.image) if found else files._add("image", change.image)
        return files

    def _with_argv(self, change: ContainerChange) -> "ComposeFiles":
        old = self.argv
        if old and change.old[-len(old) :] != old[-len(change.old) :]:
            raise _refused("the command in its files is not the one that runs")
        wanted = (*old[: -len(change.old)], *change.arguments(len(old)))
        keys = [found for key in ("entrypoint", "command") if (found := self._last(key))]
        before = len(self._words(keys[0][1])) if len(keys) == 2 else 0
        if not keys or not self._words(keys[-1][1]):
            if self._last("command"):
                raise _refused("its `command` is empty")
            return self._add("command", list(wanted[len(old) :]))
        path, node = keys[-1]
        attempts = (self._in_a_script, self._in_place, self._whole)
        for attempt in attempts if wanted[:before] == old[:before] else ():
            with suppress(Refused, ValueError):
                result = attempt(path, node, wanted[before:])
                if result.argv == wanted:
                    return result
        raise _refused("the change does not fit its `command` as that is written")

    def _in_a_script(self, path: str, node: Node, wanted: Sequence[str]) -> "ComposeFiles":
        """Within the last word, where that is what `sh -c` runs."""
        text = self.files[path]
        last = [*self._tokens(text, node)][-1]
        if " " not in "".join(last.words[-1:]):
            return self
        if isinstance(node, SequenceNode):
            tokens = list(self._tokens(text, node.value[-1]))
        else:
            inner = last.start + 1, last.end - 1
            tokens = spelling.in_a_line(text, *inner, self._split, _shell_word)
        if not tokens:
            return self
        return self._respelt(path, tokens, shlex.split(wanted[-1].replace("\\\n", " ")))

    def _in_place(self, path: str, node: Node, wanted: Sequence[str]) -> "ComposeFiles":
        return self._respelt(path, list(self._tokens(self.files[path], node)), wanted)

    def _respelt(self, path: str, tokens: list[Spelt], wanted: Sequence[str]) -> "ComposeFiles":
        text, result = self.files[path], self
        edits: list[Edit] = []
        for token, words in zip(tokens, spelling.shares(tokens, wanted), strict=True):
            written, count = text[token.start : token.end], len(token.words)
            if count > 1 and words[:count] != list(token.words):
                value, rest = shlex.join(words), list(token.words)
            else:
                value, rest = "".join(words[:1]), [*token.words, *words[1:]]
            changed = words and count and words[:count] != list(token.words)
            if changed and (through := result._through_variable(written, value)):
                result, written = through
                edits.append((token.start, token.end, written))
                words = rest
            edits += spelling.respelt(token, words)
        return result._edited(path, edits)

    def _whole(self, path: str, node: Node, wanted: Sequence[str]) -> "ComposeFiles":
        """For a word that the scalar's style cannot hold."""
        if not isinstance(node, ScalarNode):
            return self
        tokens = spelling.in_a_line(node.value, 0, len(node.value), self._split, _shell_word)
        line = spelling.with_words(node.value, tokens, wanted)
        start, end = _span(self.files[path], node)
        return self._edited(path, [(start, end, json.dumps(line.strip(), ensure_ascii=False))])

    def _with_variable(self, name: str, value: str) -> "ComposeFiles":
        if known := self._variables().get(name):
            path, node, _ = known
            listed = node.value.partition("=")[0] == name
            return self._set(path, node, f"{name}={value}" if listed else value)
        if not (found := self._last("environment")) or not found[1].value:
            return self._add("environment", {name: value})
        (path, node), text = found, self.files[found[0]]
        if isinstance(node, SequenceNode):
            last, entry = node.value[-1], _yaml_word(f"{name}={value}")
        else:
            last, entry = node.value[-1][0], f"{name}: {_yaml_word(value)}"
        if _is_flow(node):
            place = node.end_mark.index - 1
            place = len(text[:place].rstrip().rstrip(","))
            return self._edited(path, [(place, place, f", {entry}")])
        lead = text[text.rfind("\n", 0, last.start_mark.index) + 1 : last.start_mark.index]
        place = last.start_mark.index - len(lead)
        if isinstance(node, SequenceNode) or "\n" not in _source(text, node.value[-1][1]):
            place = line_end(text, last.end_mark.index)
            return self._edited(path, [(place, place, newline_of(text) + lead + entry)])
        return self._edited(path, [(place, place, lead + entry + newline_of(text))])

    def _set(self, path: str, node: Node, value: str) -> "ComposeFiles":
        start, end = _span(self.files[path], node)
        written = self.files[path][start:end]
        result, new = self._through_variable(written, value) or (self, _yaml_word(value, written))
        return result._edited(path, [(start, end, new)])

    def _through_variable(self, written: str, value: str) -> "tuple[ComposeFiles, str] | None":
        """Where one variable, used nowhere else, can make the text stand for the value."""
        quote = written[0] if written[:1] in ("'", '"') and written[0] == written[-1] else ""
        inner = written[len(quote) : len(written) - len(quote)]
        match = next((m for m in reversed([*REFERENCE.finditer(inner)]) if m[0] != "$$"), None)
        if match is None:
            return None
        name = match["bare"] or match["name"]
        head = interpolated(inner[: match.start()], self.values)
        own = re.fullmatch(f"{re.escape(head)}(.+){re.escape(inner[match.end() :])}", value)
        texts = (*self.files.values(), *self.env_files.values())
        code = "\n".join(re.sub(r"(?m)(^|\s)#.*", "", text) for text in texts)
        if not own or names_in(code).count(name) != 1 or "+" in (match["sign"] or ""):
            return None
        for path, text in reversed(list(self.env_files.items())):
            if name in env_values([text]):
                text = set_keys(text, {name: own[1]}, sourced=True)
                return replace(self, env_files={**self.env_files, path: text}), written
        if "-" not in (match["sign"] or "") or not re.fullmatch(r"[\w./=+-]+", own[1]):
            return None
        start, end = match.span("other")
        return self, f"{quote}{inner[:start]}{own[1]}{inner[end:]}{quote}"

    def _add(self, key: str, value: str | list[str] | dict[str, str]) -> "ComposeFiles":
        """As the service's first key, where its place cannot be mistaken."""
        path, node = next(self._definitions())
        text, first = self.files[path], node.value[0][0].start_mark
        if _is_flow(node) or any(name.value == key for name, _ in node.value):
            raise _refused(f"`{key}` cannot be added to it as it is written")
        gap = newline_of(text) + " " * first.column
        if isinstance(value, dict):
            spelt = "".join(f"{gap}  {name}: {_yaml_word(each)}" for name, each in value.items())
        elif isinstance(value, list):
            spelt = " [" + ", ".join(_yaml_word(word, '"') for word in value) + "]"
        else:
            spelt = f" {_yaml_word(value)}"
        return self._edited(path, [(first.index, first.index, f"{key}:{spelt}{gap}")])

    def _edited(self, path: str, edits: Sequence[Edit]) -> "ComposeFiles":
        return replace(self, files={**self.files, path: spelling.edited(self.files[path], edits)})

    @cached_property
    def _roots(self) -> dict[str, Node]:
        try:
            return {path: YAML(typ="safe", pure=True).compose(t) for path, t in self.files.items()}
        except YAMLError as error:
            raise _refused(f"its YAML cannot be read: {getattr(error, 'problem', '')}") from None

    def _definitions(self) -> Iterator[tuple[str, Node]]:
        """The one that wins comes first."""
        for path, root in reversed(self._roots.items()):
            node = _members(_members(root).get("services")).get(self.service)
            if isinstance(node, MappingNode) and node.value:
                yield path, node

    def _last(self, key: str) -> tuple[str, Node] | None:
        if not any(self._definitions()):
            raise _refused(f"none of {', '.join(self.files)} defines it")
        nodes = ((path, _members(node).get(key)) for path, node in self._definitions())
        return next(((path, node) for path, node in nodes if node is not None), None)

    def _variables(self) -> dict[str, tuple[str, Node, str]]:
        found = {}
        for path, service in reversed(list(self._definitions())):
            node = _members(service).get("environment")
            for name, value in _members(node).items():
                found[name] = path, value, interpolated(str(value.value), self.values)
            for item in node.value if isinstance(node, SequenceNode) else ():
                name, _, text = interpolated(item.value, self.values).partition("=")
                found[name] = path, item, text
        return found

    def _words(self, node: Node) -> list[str]:
        if isinstance(node, SequenceNode):
            return [interpolated(str(item.value), self.values) for item in node.value]
        return [] if str(node.tag).endswith("null") else self._split(node.value)

    def _split(self, text: str) -> list[str]:
        return shlex.split(interpolated(text, self.values).replace("\\\n", " "))

    def _tokens(self, text: str, node: Node) -> Iterator[Spelt]:
        start, end = _span(text, node)
        if isinstance(node, ScalarNode):
            if node.style in ("|", ">"):
                start = line_end(text, start)
                indent = len(re.findall(r"\n( *)\S", text[start:end])[0])
                outer = re.compile(rf"\n {{0,{indent - 1}}}#").search(text, start, end)
                end = outer.start() if outer else end
            elif node.style:
                start, end = start + 1, end - 1
            yield from spelling.in_a_line(text, start, end, self._split, _shell_word)
            return
        spans = [_span(text, item) for item in node.value]
        for number, word in enumerate(self._words(node)):
            yield _item(text, spans, number, word, flow=_is_flow(node))


def _item(text: str, spans: list[tuple[int, int]], number: int, word: str, *, flow: bool) -> Spelt:
    start, end = spans[number]
    like = text[start:end]
    if flow:
        following = spans[1][0] if len(spans) > 1 else end
        cut = (spans[number - 1][1], end) if number else (start, following)
        after, gap = end, ", "
    else:
        begin = text.rfind("\n", 0, start) + 1
        after, gap = line_end(text, end), newline_of(text) + text[begin:start]
        cut = begin - len(newline_of(text)), after
    return Spelt(start, end, (word,), cut, after, lambda new: _yaml_word(new, like), lambda _: gap)


def _members(node: Node | None) -> dict[str, Node]:
    """With those that `<<` merges in."""
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in node.value if isinstance(node, MappingNode) else ():
        if key.value != "<<":
            own[str(key.value)] = value
            continue
        for source in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
            merged |= _members(source) if source is not node else {}
    return merged | own


def _span(text: str, node: Node) -> tuple[int, int]:
    """Without its anchor and its tag."""
    properties = _PROPERTIES.match(text, node.start_mark.index, node.end_mark.index)
    assert properties
    start = properties.end()
    return start, start + len(text[start : node.end_mark.index].rstrip())


def _is_flow(node: Node) -> bool:
    return isinstance(node, (MappingNode, SequenceNode)) and bool(node.flow_style)


def _source(text: str, node: Node) -> str:
    return text[slice(*_span(text, node))]


def _shell_word(word: str) -> str:
    return shlex.quote(word).replace("$", "$$")


def _yaml_word(word: str, like: str = "") -> str:
    word = word.replace("$", "$$")
    if like.startswith("'") and word.isprintable():
        return "'" + word.replace("'", "''") + "'"
    plain = _PLAIN.fullmatch(word) and not _NOT_TEXT.fullmatch(word) and not like.startswith('"')
    return word if plain else json.dumps(word, ensure_ascii=False)


def _refused(reason: str) -> Refused:
    return Refused(
        f"fleet cannot make this change to the Compose service: {reason}.",
        "Nothing was changed. Edit the Compose file yourself.",
    )
