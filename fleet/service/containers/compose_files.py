"""One service in a Compose project's files: reading it, and changing it as its owner would.

Every byte that a change does not need stays, comments, anchors and folds among them. Compose itself
then checks the result: see `fleet.service.runtimes.compose`.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from fleet.errors import Refused
from fleet.host.command import PLACEHOLDER
from fleet.service.containers import words as spelling
from fleet.service.containers.difference import ContainerChange
from fleet.service.containers.interpolation import REFERENCE, env_values, interpolated, names_in
from fleet.service.containers.words import Edit, FileToken, line_end, newline_of
from fleet.service.editing.envfile import set_keys

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_PLAIN = re.compile(r"(?:-{0,2}[A-Za-z/]|\d(?=.*/))[\w./=@+-]*(?::[\w./=@+-]+)*", re.ASCII)
_MOST_EXTENDED = 16
_NOT_TEXT = re.compile(r"(?i)true|false|yes|no|on|off|null|[yn]")


@dataclass(frozen=True)
class ComposeFiles:
    service: str
    files: Mapping[str, str]
    """The YAML by path, in the order in which the last one wins."""
    env_files: Mapping[str, str]
    given: Mapping[str, str] = field(default_factory=dict)
    """Variables that win over those files."""
    others: Mapping[str, str] = field(default_factory=dict)
    """Those that these name, with `include`, `extends` or `env_file`."""
    folder: str = ""
    alone: bool = False
    """Variables are set in the service's own lines, whatever it inherits."""

    @property
    def texts(self) -> dict[str, str]:
        return {**self.others, **self.env_files, **self.files}

    @property
    def named_paths(self) -> list[str]:
        """Those for `others`, as far as the files that are known show them."""
        named = [*self._project(), *self._own_env_files()]
        for path, node in self._definitions():
            named += filter(None, [self._extended(path, node)[0]])
        return named

    def detached(self, change: ContainerChange) -> "ComposeFiles":
        """With a copy of an inherited `command` in the service itself, variables and all."""
        result, found = replace(self, alone=True), self._last("command")
        own = next(self._definitions())[1]
        if change.new == change.old or not found or _is_own(own, "command"):
            return result
        node = found[1]
        raw = [item.value for item in node.value] if isinstance(node, SequenceNode) else node.value
        return result._add_text("command", " " + json.dumps(raw, ensure_ascii=False))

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
        texts = (self.texts.get(path, "") for path in self._own_env_files())
        return {**env_values(texts), **{n: v for n, (_, _, v) in self._variables().items()}}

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
        keys = [found for key in ("entrypoint", "command") if (found := self._last(key))]
        if not old:
            return self._for_the_images(change)
        wanted = (*old[: -len(change.old)], *change.arguments(len(old)))
        keys = [found for found in keys if self._words(found[1])]
        start, end = len(self._words(keys[0][1])) if len(keys) == 2 else 0, len(wanted)
        path, node = keys[-1]
        if wanted[:start] != old[:start]:
            (path, node), start, end = keys[0], 0, end - (len(old) - start)
        for attempt in (self._in_a_script, self._in_place, self._whole):
            with suppress(Refused, ValueError):
                result = attempt(path, node, wanted[start:end])
                if result.argv == wanted:
                    return result
        raise _refused("the change does not fit its `command` as that is written")

    def _for_the_images(self, change: ContainerChange) -> "ComposeFiles":
        """A `command` takes the place of all the image's arguments, so it repeats them."""
        fixed = change.entrypoint
        key, words = "command", change.new[fixed:]
        if change.new[:fixed] != change.old[:fixed]:
            key, words = "entrypoint", change.new
        if not (empty := self._last(key)):
            return self._add(key, list(words))
        start, end = _span(self.texts[empty[0]], empty[1])
        spelt = _flow_list(words) if end > start else f" {_flow_list(words)}"
        return self._edited(empty[0], [(start, end, _without_secrets(key, spelt))])

    def _in_a_script(self, path: str, node: Node, wanted: Sequence[str]) -> "ComposeFiles":
        """Within the last word, where that is what `sh -c` runs."""
        text = self.texts[path]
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
        return self._with_words(path, tokens, shlex.split(wanted[-1].replace("\\\n", " ")))

    def _in_place(self, path: str, node: Node, wanted: Sequence[str]) -> "ComposeFiles":
        return self._with_words(path, list(self._tokens(self.texts[path], node)), wanted)

    def _with_words(
        self, path: str, tokens: list[FileToken], wanted: Sequence[str]
    ) -> "ComposeFiles":
        text, result = self.texts[path], self
        edits: list[Edit] = []
        for token, words in zip(tokens, spelling.words_by_token(tokens, wanted), strict=True):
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
            edits += spelling.token_edits(token, words)
        return result._edited(path, edits)

    def _whole(self, path: str, node: Node, wanted: Sequence[str]) -> "ComposeFiles":
        """For a word that the scalar's style cannot hold."""
        if not isinstance(node, ScalarNode):
            return self
        tokens = spelling.in_a_line(node.value, 0, len(node.value), self._split, _shell_word)
        line = spelling.with_words(node.value, tokens, wanted)
        start, end = _span(self.texts[path], node)
        return self._edited(path, [(start, end, json.dumps(line.strip(), ensure_ascii=False))])

    def _with_variable(self, name: str, value: str) -> "ComposeFiles":
        own_path, service = next(self._definitions())
        own = _members(service)["environment"] if _is_own(service, "environment") else None
        known = self._variables().get(name)
        if known and not (self.alone and not (own and _holds(own, known[1]))):
            path, node, _ = known
            if node.value in ("", name) and (
                through := self._in_env_file(name, value, self.env_files)
            ):
                # With no value of its own, it is handed on from the project's variables.
                return through
            listed = node.value.partition("=")[0] == name
            return self._set(path, node, f"{name}={value}" if listed else value)
        if not self.alone and (through := self._in_env_file(name, value, self._own_env_files())):
            return through
        # A service's own `environment` adds to one that it extends, but hides one that it merges.
        if (found := _members(service).get("environment")) is None or not found.value:
            return self._add("environment", {name: value})
        path, node, text = own_path, found, self.texts[own_path]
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
        start, end = _span(self.texts[path], node)
        written = self.texts[path][start:end]
        result, new = self._through_variable(written, value) or (self, _yaml_word(value, written))
        return result._edited(path, [(start, end, new)])

    def _through_variable(self, written: str, value: str) -> "tuple[ComposeFiles, str] | None":
        """Where one variable, used nowhere else, can make the text stand for the value."""
        quote = written[0] if written[:1] in ("'", '"') and written[0] == written[-1] else ""
        inner = written[len(quote) : len(written) - len(quote)]
        match = next((m for m in reversed([*REFERENCE.finditer(inner)]) if m[0] != "$$"), None)
        if match is None or self.alone:
            return None
        name = match["bare"] or match["name"]
        head = interpolated(inner[: match.start()], self.values)
        own = re.fullmatch(f"{re.escape(head)}(.+){re.escape(inner[match.end() :])}", value)
        texts = self.texts.values()
        code = "\n".join(re.sub(r"(?m)(^|\s)#.*", "", text) for text in texts)
        if not own or names_in(code).count(name) != 1 or "+" in (match["sign"] or ""):
            return None
        if result := self._in_env_file(name, own[1], self.env_files):
            return result, written
        if "-" not in (match["sign"] or "") or not re.fullmatch(r"[\w./=+-]+", own[1]):
            return None
        start, end = match.span("other")
        return self, f"{quote}{inner[:start]}{own[1]}{inner[end:]}{quote}"

    def _in_env_file(self, name: str, value: str, paths: Iterable[str]) -> "ComposeFiles | None":
        """In the last of these files that sets it."""
        for path in reversed(list(paths)):
            if name in env_values([text := self.texts.get(path, "")]):
                return self._with_text(path, set_keys(text, {name: value}, sourced=True))
        return None

    def _add(self, key: str, value: str | list[str] | dict[str, str]) -> "ComposeFiles":
        if isinstance(value, dict):
            spelt = "".join(f"\n  {name}: {_yaml_word(each)}" for name, each in value.items())
        else:
            spelt = f" {_flow_list(value) if isinstance(value, list) else _yaml_word(value)}"
        return self._add_text(key, spelt)

    def _add_text(self, key: str, spelt: str) -> "ComposeFiles":
        """As the service's first key, where its place cannot be mistaken."""
        path, node = next(self._definitions())
        text, first = self.texts[path], node.value[0][0].start_mark
        if _is_flow(node) or _is_own(node, key):
            raise _refused(f"`{key}` cannot be added to it as it is written")
        gap = newline_of(text) + " " * first.column
        spelt = _without_secrets(key, spelt).replace("\n", gap)
        return self._edited(path, [(first.index, first.index, f"{key}:{spelt}{gap}")])

    def _edited(self, path: str, edits: Sequence[Edit]) -> "ComposeFiles":
        return self._with_text(path, spelling.edited(self.texts[path], edits))

    def _with_text(self, path: str, text: str) -> "ComposeFiles":
        files, env_files, others = (
            {**group, path: text} if path in group else group
            for group in (self.files, self.env_files, self.others)
        )
        return replace(self, files=files, env_files=env_files, others=others)

    def _root(self, path: str) -> dict[str, Node]:
        return _members(_composed(self.texts[path])) if path in self.texts else {}

    def _path(self, named_in: str, node: Node) -> str:
        folder = self.folder if named_in in self.files else posixpath.dirname(named_in)
        return posixpath.normpath(posixpath.join(folder, interpolated(node.value, self.values)))

    def _paths(self, named_in: str, node: Node | None) -> Iterator[str]:
        """Of one path, a list, or a list of mappings that each have `path`."""
        if isinstance(node, ScalarNode) and node.value:
            yield self._path(named_in, node)
        elif isinstance(node, MappingNode):
            yield from self._paths(named_in, _members(node).get("path"))
        for item in node.value if isinstance(node, SequenceNode) else ():
            yield from self._paths(named_in, item)

    def _project(self) -> list[str]:
        """Its files and those that they include. The one that wins comes first."""
        paths = list(reversed(list(self.files)))
        for path in paths:
            included = self._paths(path, self._root(path).get("include"))
            paths += [each for each in reversed([*included]) if each not in paths]
        return paths

    def _definitions(self) -> Iterator[tuple[str, Node]]:
        """The one that wins comes first, and each is followed by those that it extends."""
        for path in self._project():
            name = self.service
            for _ in range(_MOST_EXTENDED):
                node = _members(self._root(path).get("services")).get(name)
                if not (isinstance(node, MappingNode) and node.value):
                    break
                yield path, node
                other, name = self._extended(path, node)
                path = other or path

    def _extended(self, path: str, service: Node) -> tuple[str | None, str]:
        """The file, if it is another, and the service that this one extends."""
        extends = _members(service).get("extends")
        name = extends if isinstance(extends, ScalarNode) else _members(extends).get("service")
        other = next(self._paths(path, _members(extends).get("file")), None)
        return other, str(name.value) if name else ""

    def _own_env_files(self) -> list[str]:
        """Those of `env_file`. The last one wins."""
        named = ((path, _members(n).get("env_file")) for path, n in self._definitions())
        return [each for path, node in reversed([*named]) for each in self._paths(path, node)]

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

    def _tokens(self, text: str, node: Node) -> Iterator[FileToken]:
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


@lru_cache(maxsize=32)
def _composed(text: str) -> Node | None:
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(text)
    except YAMLError as error:
        raise _refused(f"its YAML cannot be read: {getattr(error, 'problem', '')}") from None
    return root


def _is_own(service: Node, key: str) -> bool:
    return any(name.value == key for name, _ in service.value)


def _holds(parent: Node, node: Node) -> bool:
    return any(node is (item[1] if isinstance(item, tuple) else item) for item in parent.value)


def _flow_list(words: Sequence[str]) -> str:
    return "[" + ", ".join(_yaml_word(word, '"') for word in words) + "]"


def _without_secrets(key: str, spelt: str) -> str:
    if PLACEHOLDER.search(spelt):
        raise _refused(f"its `{key}` would have to repeat a secret")
    return spelt


def _item(
    text: str, spans: list[tuple[int, int]], number: int, word: str, *, flow: bool
) -> FileToken:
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
    return FileToken(
        start, end, (word,), cut, after, lambda new: _yaml_word(new, like), lambda _: gap
    )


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
