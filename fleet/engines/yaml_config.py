"""The `--config` file of vLLM and SGLang: long flags in YAML, which the command line overrides."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from fleet.engines import flags
from fleet.engines.flags import FlagEdit
from fleet.host.command import Command, Config

FLAG = "--config"
_MOST_ALIASES = 12
"""Aliases of aliases multiply the size of what is read."""


@dataclass(frozen=True)
class YamlConfigFile:
    negates: bool = True
    """`x: false` means `--no-x`. Otherwise it means nothing."""
    may_be_empty: bool = False

    def named(self, argv: Sequence[str]) -> str | None:
        """Both engines accept `--config=FILE` too, and never open that file."""
        return argv[argv.index(FLAG) + 1] if FLAG in argv[:-1] else None

    def read(self, text: str) -> Config:
        try:
            if sum(isinstance(e, yaml.AliasEvent) for e in yaml.parse(text)) > _MOST_ALIASES:
                return Config(problem=f"has more than the limit of {_MOST_ALIASES} YAML aliases")
            settings = yaml.safe_load(text)
            if settings is None and self.may_be_empty:
                return Config()
            if not (isinstance(settings, dict) and all(isinstance(key, str) for key in settings)):
                return Config(problem="is not a mapping of flags to values")
            given = (pair for pair in settings.items() if self.negates or pair[1] is not False)
            return Config(tuple(word for pair in given for word in _words(*pair)))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            return Config(problem=f"is not valid YAML at line {line}: {error.problem}")
        except yaml.YAMLError:
            return Config(problem="is not UTF-8 text, or holds a control character")
        except (ValueError, TypeError, RecursionError):
            return Config(problem="holds a value that no flag can take")

    def edited(self, text: str, edit: FlagEdit) -> str | None:
        """With every other byte as it was. None where the file cannot hold the change."""
        names = (*edit.add[:1], *edit.aliases) if edit.add else ()
        flag = next((name for name in names if name.startswith("--")), None)
        before = self.read(text)
        # A dotted flag sets one field of a value, which only the command line can do.
        if flag is None or "." in flag or flag == FLAG or before.problem:
            return None
        if not isinstance(yaml.compose(text), yaml.MappingNode):
            return None
        result = _with_setting(text, flags.dashed(flag), edit)
        # Whatever style the file is written in, it must now say just what was asked for.
        after = self.read(result)
        own = [value for name, value in flags.uses(after.words) if name in edit.spellings]
        others = (flags.without(one.words, edit.spellings, edit.values) for one in (before, after))
        wanted = _as_read(edit.add[1]) if edit.add[1:] else None
        return result if own == [wanted] and len(set(others)) == 1 else None


def config_problems(command: Command, path: str | None) -> Iterator[str]:
    """Why the engine could not start from the file at `path`, which the command names."""
    if path and not path.endswith((".yaml", ".yml")):
        yield f"{path} must end in .yaml or .yml"
    if command.config and command.config.problem:
        yield f"{path} {command.config.problem}"


def _words(key: str, value: object) -> Iterator[str]:
    if isinstance(value, bool):
        yield f"--{key}" if value else f"--no-{key}"
    elif isinstance(value, list):
        yield from (f"--{key}", *map(str, value)) if value else ()
    else:
        yield from (f"--{key}", json.dumps(value) if isinstance(value, dict) else str(value))


def _with_setting(text: str, flag: str, edit: FlagEdit) -> str:
    """The last use of the flag takes the value, and its earlier uses go."""
    value = _spelt(edit.add[1]) if edit.add[1:] else "true"
    root = yaml.compose(text)
    assert root
    found = [(key, old) for key, old in root.value if f"--{key.value}" in edit.spellings]
    if not found:
        ending = "\r\n" if "\r\n" in text else "\n"
        last = "" if text.endswith("\n") else ending
        return f"{text}{last}{' ' * root.start_mark.column}{flag[2:]}: {value}{ending}"
    key, old = found[-1]
    if f"--{key.value}" not in edit.aliases:
        # Older versions pass over `false`, so a negation is written as its own flag.
        start, value = key.start_mark.index, f"{flag[2:]}: {value}"
    elif old.value and old.start_mark.line == key.end_mark.line:
        start = old.start_mark.index
    else:
        start, value = key.end_mark.index, f": {value}"
    text = text[:start] + value + text[_end(text, old) :]
    for key, old in reversed(found[:-1]):
        line = text.rfind("\n", 0, key.start_mark.index) + 1
        text = text[:line] + text[_end(text, old) :].partition("\n")[2]
    return text


def _end(text: str, node: yaml.Node) -> int:
    """A block's own end lies past the blank lines and comments that follow it."""
    for _ in range(len(text)):
        if not isinstance(node, yaml.CollectionNode) or node.flow_style:
            break
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return len(text[: node.end_mark.index].rstrip())


def _as_read(value: str) -> str:
    try:
        return json.dumps(json.loads(value)) if value.startswith("{") else value
    except ValueError:
        return value


def _spelt(value: str) -> str:
    """Bare, where YAML reads it back as it is."""
    bare = YamlConfigFile().read(f"key: {value}").words == ("--key", _as_read(value))
    return value if bare and "\n" not in value else json.dumps(value, ensure_ascii=False)
