"""Changing one model in llama-swap's configuration, and no other model and no other byte."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from fleet.engines import flags
from fleet.engines.flags import FlagEdit
from fleet.engines.llamaswap import config
from fleet.engines.llamaswap.config import ENV_MACRO, MACRO, SwapModel
from fleet.engines.model_commands import ModelsFile
from fleet.errors import BadInput

_WORD = re.compile(
    r"""^[ \t]*#.*|\\[ \t\r]*$|((?:[^\s"'\\]|\\\S|\\ (?!\s*$)|"(?:[^"\\]|\\.)*"|'[^']*')+)""",
    re.MULTILINE,
)
_BEFORE_THE_VALUE = re.compile(r"""(?:[&!]\S*\s+)*(?:[|>].*\n|["'])?""")
_BY_HAND = "Write this model's `cmd` and `env` out under its own name, with no YAML anchor."


class CommandWord(NamedTuple):
    text: str
    start: int
    end: int
    style: str | None
    """That of the YAML scalar in which it stands."""


def _models(file: ModelsFile, name: str) -> dict[str, SwapModel]:
    if name not in (models := config.read_models(file)):
        raise BadInput(f"the file has no model {name}")
    return models


def with_flag(file: ModelsFile, name: str, edit: FlagEdit) -> ModelsFile:
    before = _models(file, name)
    source = _Source(file, name, before[name]).showing(edit.spellings)
    uses = [use for words in source.holders() for use in _uses(words, edit)]
    splices = [_removal(source.text, use) for use in (uses[:-1] if edit.add else uses)]
    if edit.add:
        splices.append(source.replacement(uses[-1], edit) if uses else source.addition(edit))
    changed = source.spliced(splices).file
    after = _changed_model(before, changed, name)
    rest = [flags.without(m.argv, edit.spellings, edit.values) for m in (before[name], after)]
    given = [value for flag, value in flags.uses(after.argv) if flag in edit.spellings]
    if rest[0] != rest[1] or given != [value for _, value in flags.uses(edit.add)]:
        raise BadInput(f"{edit.spellings[0]} cannot be written into the cmd of {name}", _BY_HAND)
    return changed


def with_program(file: ModelsFile, name: str, program: str) -> ModelsFile:
    before = _models(file, name)
    source = _Source(file, name, before[name]).showing(before[name].argv[:1])
    holders = source.holders()
    word = next(w for w, *_ in filter(None, holders) if source.own_macro(w) is None)
    changed = source.spliced([(word.start, word.end, _spelt(program, word.style))]).file
    if _changed_model(before, changed, name).argv != (program, *before[name].argv[1:]):
        raise BadInput(f"another program cannot be written into the cmd of {name}", _BY_HAND)
    return changed


def with_variable(file: ModelsFile, name: str, variable: str, value: str) -> ModelsFile:
    before = _models(file, name)
    source = _Source(file, name, before[name])
    changed = source.spliced([source.setting(variable, value)]).file
    if _changed_model(before, changed, name).env != {**before[name].env, variable: value}:
        raise BadInput(f"{variable} cannot be written into the env of {name}", _BY_HAND)
    return changed


def _changed_model(before: Mapping[str, SwapModel], file: ModelsFile, name: str) -> SwapModel:
    try:
        after = config.read_models(file)
    except BadInput as error:
        raise BadInput(f"llama-swap would reject this change: {error.message}") from error
    for other, model in before.items():
        if other != name and (model.argv, model.env) != (after[other].argv, after[other].env):
            raise BadInput(f"this change to {name} would change {other} too", _BY_HAND)
    return after[name]


class _Source:
    """Where one model's words are written: in its `cmd`, and in macros that nothing else uses."""

    def __init__(self, file: ModelsFile, name: str, model: SwapModel) -> None:
        self.file, self.text, self.name, self.model = file, file.text, name, model
        blanked = ENV_MACRO.sub(lambda found: "x" * len(found[0]), file.text)
        self.root = YAML(typ="safe", pure=True).compose(blanked)
        self.entry = _child(_child(self.root, "models"), name)
        if not isinstance(self.entry, MappingNode):
            raise BadInput(f"{name} has no entry of its own", _BY_HAND)

    def spliced(self, splices: list[tuple[int, int, str]]) -> "_Source":
        text = self.text
        for start, end, new in sorted(splices, reverse=True):
            text = text[:start] + new + text[end:]
        return _Source(replace(self.file, text=text), self.name, self.model)

    def showing(self, wanted: tuple[str, ...]) -> "_Source":
        """With a macro that other models share written out, if one of these words is in it."""
        for word in (word for words in self.holders() for word in words):
            macro = MACRO.fullmatch(word.text)
            if not macro or self.own_macro(word) or macro[1] not in self.model.macros:
                continue
            meant = config.split_command(config.expanded(word.text, self.model.macros))
            node = self._declared(macro[1])
            if node and any(each.partition("=")[0] in wanted for each in meant):
                written = " ".join(each.text for each in self._words(node))
                return self.spliced([(word.start, word.end, written)]).showing(wanted)
        return self

    def holders(self) -> list[list[CommandWord]]:
        command = _child(self.entry, "cmd")
        if not (isinstance(command, ScalarNode) and self._words(command)):
            raise BadInput(f"{self.name} has no cmd of its own", _BY_HAND)
        found = [self._words(command)]
        for words in found:
            found += [self._words(node) for node in map(self.own_macro, words) if node]
        return found

    def own_macro(self, word: CommandWord) -> Any:
        """The value of the macro that this word is, if nothing else uses that."""
        if not (macro := MACRO.fullmatch(word.text)):
            return None
        local = _child(_child(self.entry, "macros"), macro[1])
        code = self.text
        if local:
            shared = _child(self.root, "macros")
            code = "".join(self._written(node) for node in (self.entry, shared) if node)
        once = config.without_comments(code).count(word.text) == 1
        return self._declared(macro[1]) if once else None

    def replacement(self, use: list[CommandWord], edit: FlagEdit) -> tuple[int, int, str]:
        flag, equals, _ = use[0].text.partition("=")
        name, *values = edit.add
        name, style = flag if flag in edit.aliases else name, use[0].style
        if name == flag and len(use) == 2 and len(values) == 1:
            macro = self.own_macro(use[1])
            [place, *more] = (macro and self._words(macro)) or use[1:]
            place = use[1] if more else place
            return place.start, place.end, _spelt(values[0], place.style)
        words = " ".join(_spelt(value, style) for value in values)
        return use[0].start, use[-1].end, f"{name}{equals or ' '}{words}" if values else name

    def addition(self, edit: FlagEdit) -> tuple[int, int, str]:
        """On a line of its own, where the command has several."""
        words = self.holders()[0]
        last, gap = words[-1], " "
        lines = self.text[words[0].start : last.end]
        if last.style == "|" and (breaks := re.findall(r"(?: \\)?\r?\n[ \t]*", lines)):
            gap = breaks[-1]
        return last.end, last.end, gap + " ".join(_spelt(word, last.style) for word in edit.add)

    def setting(self, variable: str, value: str) -> tuple[int, int, str]:
        item, env = _string(f"{variable}={value}"), _child(self.entry, "env")
        keys = {key.value: key for key, _ in self.entry.value}
        whole = {**self.model.env, variable: value}
        listed = f"[{', '.join(_string(f'{k}={v}') for k, v in whole.items())}]"
        if env is None:
            key = keys.get("cmd") or self.entry.value[0][0]
            gap = ", " if self.entry.flow_style else self._next_line(key)
            return key.start_mark.index, key.start_mark.index, f"env: {listed}{gap}"
        after_key = keys["env"].end_mark.index
        if unlisted := re.match(r"\s*:\s*(\*[^\s,}]+|\[\s*\])", self.text[after_key:]):
            return after_key, after_key + unlisted.end(), f": {listed}"
        if not isinstance(env, SequenceNode):
            raise BadInput(f"the env of {self.name} is empty", "Take that key out.")
        for old in reversed(env.value):
            if old.value.startswith(f"{variable}="):
                return old.start_mark.index, old.end_mark.index, item
        first = env.value[0]
        gap = ", " if env.flow_style else self._next_line(first)
        return first.start_mark.index, first.start_mark.index, item + gap

    def _next_line(self, node: Any) -> str:
        """A line break, and what stands before this node on its line."""
        start = node.start_mark.index
        ending = "\r\n" if "\r\n" in self.text else "\n"
        return ending + self.text[start - node.start_mark.column : start]

    def _declared(self, macro: str) -> Any:
        nodes = (_child(_child(holder, "macros"), macro) for holder in (self.entry, self.root))
        return next(filter(None, nodes), None)

    def _written(self, node: Any) -> str:
        return self.text[node.start_mark.index : node.end_mark.index]

    def _words(self, node: Any) -> list[CommandWord]:
        head = _BEFORE_THE_VALUE.match(self._written(node))
        start = node.start_mark.index + (head.end() if head else 0)
        inside = self.text[start : node.end_mark.index - (node.style in ("'", '"'))]
        return [
            CommandWord(found[1], start + found.start(), start + found.end(), node.style)
            for found in _WORD.finditer(inside)
            if found[1]
        ]


def _child(node: Any, key: str) -> Any:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _uses(words: list[CommandWord], edit: FlagEdit) -> Iterator[list[CommandWord]]:
    for place, word in enumerate(words):
        if word.text.partition("=")[0] in edit.spellings:
            following = words[place + 1 : place + 1 + (0 if "=" in word.text else edit.values)]
            end = next((n for n, w in enumerate(following) if flags.is_flag(w.text)), None)
            yield [word, *following[:end]]


def _removal(text: str, use: list[CommandWord]) -> tuple[int, int, str]:
    """With its line, if it has that to itself."""
    start, end = use[0].start, use[-1].end
    head = text[:start].rstrip(" \t")
    if not head.endswith("\n"):
        return len(head) if len(head) < start and head[-1] != ":" else start, end, ""
    if rest := re.match(r"[ \t]*\\?\r?\n", text[end:]):
        return len(head), end + rest.end(), ""
    return start, len(text) - len(text[end:].lstrip(" \t")), ""


def _spelt(word: str, style: str | None) -> str:
    quoted = shlex.quote(word)
    if style == '"':
        return _string(quoted)[1:-1]
    return quoted.replace("'", "''") if style == "'" else quoted


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
