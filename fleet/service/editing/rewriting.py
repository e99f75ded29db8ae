"""Making an arm's changes in a definition, each where its owner would make it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from fleet.engines import Engine
from fleet.engines.flags import FlagEdit, is_flag, uses
from fleet.service.definition import Definition
from fleet.service.editing.envfile import set_keys, systemd_value
from fleet.service.editing.programs import INERT, passes_flags_on, program_at
from fleet.service.editing.settings import names_behind_unknowns, ways_to_set
from fleet.service.editing.shell import SECRET
from fleet.service.editing.survey import Start, names_in, names_read, starts, whole_code
from fleet.service.editing.text import (
    UNKNOWN,
    WORDS,
    Argument,
    CannotEdit,
    Splice,
    Text,
    removed,
    spliced,
)
from fleet.service.editing.tracing import MAX_TRACED, Assignment, Trace
from fleet.service.launch import Changes, Launch


def rewrite(
    definition: Definition, engine: Engine, changes: Changes, server: Launch | None
) -> Definition:
    """`server`, what the definition comes to today, settles what reading it cannot."""
    editor = _Editor(definition, engine, server, changes)
    for name in sorted(changes.variables, key=editor.rank):
        editor.set_variable(name, changes.variables[name])
    if (changes.edits or changes.binary or changes.image) and not editor.starts():
        scripts = [use.path for use in Trace(definition).uses if use.interpreter is not None]
        where = (
            f"line of {' or '.join(dict.fromkeys(scripts))}" if scripts else "word of its command"
        )
        raise CannotEdit.because(f"no {where} can be seen to start the server")
    edits = [edit for edit in changes.edits if not editor.switch_on(edit)]
    for number in range(len(editor.starts())):
        for edit in edits:
            editor.edit_flag(number, edit)
    if changes.binary:
        editor.apply([s for start in editor.starts() for s in _binary(start, changes.binary)])
    for start in editor.starts() if changes.image else ():
        if start.image and (word := start.call.arguments[start.image]).value != changes.image:
            editor.apply(word.replaced(changes.image or ""))
    return editor.definition


def applied(definition: Definition, splices: Sequence[Splice]) -> Definition:
    def edited(root: str, text: str) -> str:
        return spliced(text, (splice for splice in splices if splice.root == root))

    return replace(
        definition,
        words=tuple(edited(WORDS, "\0".join(definition.words)).split("\0")),
        environment={name: edited(f"${name}", v) for name, v in definition.environment.items()},
        files={path: edited(path, text) for path, text in definition.files.items()},
    )


class _Editor:
    def __init__(
        self, definition: Definition, engine: Engine, server: Launch | None, changes: Changes
    ) -> None:
        self.definition, self._engine, self._server = definition, engine, server
        self._changes = changes
        self._asked = {
            (flag, edit.add[1])
            for edit in changes.edits
            for flag in edit.aliases
            if len(edit.add) == 2 and edit not in changes.aside
        }
        if (trace := Trace(definition)).traced > MAX_TRACED:
            raise CannotEdit.because(f"its scripts expand to more than {MAX_TRACED:,} characters")
        found = starts(trace, [engine])
        calls = trace.calls if server and not found else []
        launchers = [c for c in calls if server and passes_flags_on(c.values, server.argv)]
        self._launcher = [call.program for call in launchers if not INERT.fullmatch(call.program)][
            -1:
        ]
        """A program that cannot be read, and that today's server shows to pass its flags on."""
        self._at_first = {use for start in found for use in uses(start.call.values)}
        seen = set(server.argv if server else ())
        misfits = [len(seen ^ set(start.call.values[start.program :])) for start in found]
        self._others = {n for n, misfit in enumerate(misfits) if server and misfit > min(misfits)}

    def starts(self, definition: Definition | None = None) -> list[Start]:
        trace = Trace(definition or self.definition)
        if self._launcher:
            calls = [
                c
                for c in trace.calls
                if c.program in self._launcher and any(map(is_flag, c.values))
            ]
            return [Start(call, None) for call in calls[-1:]]
        found = starts(trace, [self._engine])
        return [start for n, start in enumerate(found) if n not in self._others]

    def apply(self, splices: list[Splice]) -> None:
        """A variable that the runtime reads from an env file changes there too."""
        before = self.definition
        for root, start, end, new in [s for s in splices if s.root.startswith("$")]:
            if not (path := _file_that_sets(before, root[1:])):
                continue
            value = systemd_value(Text(before.files[path], root=path), root[1:]) or Text("")
            if _masked(value.value).rstrip() != _masked(before.environment[root[1:]]).rstrip():
                raise CannotEdit.because(f"{path} does not show the value that {root} has")
            splices = splices + value.write(start, end, new)
        self.definition = applied(before, splices)

    def rank(self, name: str) -> int:
        """A variable is set after those from which it may derive."""
        pasts = (enumerate(start.call.shell.past) for start in self.starts()[:1])
        return max((n for past in pasts for n, a in past if a.name == name), default=0)

    def set_variable(self, name: str, value: str) -> None:
        found, before = self.starts(), self.definition
        self._assign(name, value)
        text = found[0].call.shell.variables.get(name) if len(found) == 1 else None
        last = [a for start in found for a in start.call.shell.past if a.name == name][-1:]
        is_default = any(name in names_in(a.value.written) for a in last)
        if text and not (text.unsure or is_default) and self.definition != before:
            self._prefer_its_source(before, found[0], text, value)

    def _assign(self, name: str, value: str) -> None:
        found = self.starts()
        referred = name in names_read(self.definition)
        direct = self._engine.commandline.reads_variable(name) or not referred
        if found and all(_has(start, name, value, direct=direct) for start in found):
            return
        splices, settled = [], bool(found)
        for start in found:
            shell = start.call.shell
            own = re.compile(rf"(\$\{{?|\(\(.*\b){name}\b")
            made = [
                a
                for a in self._outside_the_env_file(start, name)
                if not own.search(a.value.written)
            ]
            splices += [splice for a in made for splice in a.value.replaced(value)]
            stated = list(_stated(start, name))
            for word, keep in stated:
                splices += [] if own.search(word.written) else word.replaced(value, keep)
            passed = _passing(start, name, value) if direct and not stated else []
            splices += passed
            overwritten = any(not a.conditional for a in made)
            settled &= (overwritten and (not direct or name in shell.exported)) or (
                bool(stated or passed) and not referred
            )
        self.definition = applied(self.definition, splices)
        if not settled:
            self._store(name, value, exported=direct)

    def _outside_the_env_file(self, start: Start, name: str) -> list[Assignment]:
        """Its assignments that the env file does not override, but for a script's own defaults."""
        shell, path = start.call.shell, self.definition.env_file
        made = [a for a in shell.past if a.name == name and a.place != f"${name}"]
        if own := [n for n, a in enumerate(made) if a.place == path]:
            return made[own[-1] + 1 :]
        sourced = Trace(self.definition).sourced if made else set()
        return [a for a in made if a in shell.assignments or a.place in sourced]

    def _store(self, name: str, value: str, *, exported: bool) -> None:
        """In the env file or the unit that has it, else in the env file if there is one."""
        now, trace = self.definition, Trace(self.definition)
        files, environment = dict(now.files), dict(now.environment)
        assigned = (a.place for call in trace.calls for a in call.shell.past if a.name == name)
        path = now.env_file or ""
        if path not in assigned:
            path = _file_that_sets(now, name) or ("" if name in now.declared else path)
        by_a_shell = path in trace.sourced or (now.sourced and path == now.env_file)
        if path in files:
            keys = [name] if exported and path not in now.runtime_files else []
            files[path] = set_keys(files[path], {name: value}, sourced=by_a_shell, exported=keys)
        if path not in files or path in now.runtime_files:
            environment[name] = value
        self.definition = replace(now, files=files, environment=environment)

    def _prefer_its_source(
        self, before: Definition, start: Start, text: Text, new: str, actual: str | None = None
    ) -> None:
        """`text` was just made a literal. Set its variables instead, if that does the same."""
        literal = self.definition
        others = [word.text for word in start.call.arguments if not _shares(word.text, text)]
        fixed = {*self._changes.variables, *names_behind_unknowns(others, start.call.shell)}
        was, wanted = self._outcome(before), self._outcome(literal)
        traced = UNKNOWN not in text.value and actual in (None, text.value)
        for splices in ways_to_set(text, new, start.call.shell, fixed, actual):
            self.definition = before
            with suppress(CannotEdit):
                self.apply(splices)
                got = self._outcome(self.definition)
                if len(got) == len(wanted) == len(was) and all(
                    one in (good, *self._asked) or _carries(one, new) or (one == old and not traced)
                    for one, good, old in zip(got, wanted, was, strict=True)
                ):
                    return
        self.definition = literal

    def _outcome(self, definition: Definition) -> list[tuple[str, str]]:
        """Each word that the server gets, after the word before it, and the engine's variables."""
        found: list[tuple[str, str]] = []
        for start in self.starts(definition):
            values, env = start.call.values, start.launch.command.env if start.launch else {}
            for before, word in zip(("", *values), values, strict=False):
                flag, equals, value = word.partition("=")
                lead = before if is_flag(before) else ""
                found.append((flag, value) if equals and is_flag(word) else (lead, word))
            found += sorted(v for v in env.items() if self._engine.commandline.reads_variable(v[0]))
        return found

    def switch_on(self, edit: FlagEdit) -> bool:
        """Sets the variable of a flag that the script passes only when that variable is set."""
        if not self._server or not any(
            (flag, *edit.add[1:]) in self._asked for flag in edit.aliases
        ):
            return False
        if any(flag in edit.spellings for flag, _ in uses(self._server.argv)):
            return False
        code = whole_code(self.definition)
        passed = re.findall(
            r"""(?<![\w-])(--?\w[\w-]*)["']?[ =]+"?\$\{?(\w+)\}?(?![\w:/.])""", code
        )
        for name in {name for flag, name in passed if flag in edit.aliases}:
            guarded = re.search(rf'-n +"?\$\{{?{name}\b|\$\{{{name}:?\+', code)
            flags = {flag for flag, other in passed if other == name} - {"-n", "-z"}
            if guarded and all((flag, edit.add[1]) in self._asked for flag in flags):
                origins = {start.call.shell.origin(f"${name}") for start in self.starts()}
                self._assign(next(iter(origins - {None}), None) or name, edit.add[1])
                return True
        return False

    def edit_flag(self, number: int, edit: FlagEdit) -> None:
        start = self.starts()[number]
        found = self._uses(start, edit)
        positional = edit.after in start.call.values[start.program :]
        seen = list(uses(self._server.argv)) if self._server else []
        hidden = [flag for flag, _ in seen if flag in edit.spellings]
        if hidden and not (found or edit.add) and UNKNOWN in start.call.values:
            raise CannotEdit.because(f"no line can be seen to give the server {hidden[0]}")
        certain = [
            place
            for place, use in enumerate(found)
            if not use[0].text.unsure or next(uses([word.value for word in use])) in seen
        ]
        kept = None
        if certain and edit.add and not positional:
            with suppress(CannotEdit):
                self._replace(start, found[certain[-1]], edit)
                kept = certain[-1]
        for place in reversed(range(len(found))):
            if place != kept:
                self.apply(removed(self._uses(self.starts()[number], edit)[place]))
        if kept is None and edit.add:
            before, start = self.definition, self.starts()[number]
            self.apply(_added(start, edit))
            if word := _positional(start, edit):
                self._prefer_its_source(before, start, word.text, edit.add[-1])

    def _replace(self, start: Start, use: list[Argument], edit: FlagEdit) -> None:
        before, (flag, equals, _) = self.definition, use[0].value.partition("=")
        self.apply(_in_place(use, edit))
        if (flag, *edit.add[1:]) not in self._asked or len(use) != (1 if equals else 2):
            return
        text = Text.of(use[0].text.chars[len(flag) + 1 :]) if equals else use[1].text
        # What today's server was given says nothing of a word that a key of this arm has changed.
        untouched = (flag, text.value) in self._at_first
        actual = dict(uses(self._server.argv)).get(flag) if self._server and untouched else None
        if self.definition != before:
            self._prefer_its_source(before, start, text, edit.add[1], actual)

    def _uses(self, start: Start, edit: FlagEdit) -> list[list[Argument]]:
        """Each use of the flag, with its values."""
        seen = dict(uses(self._server.argv)) if self._server else {}
        found: list[list[Argument]] = []
        owed = 0
        for word in start.arguments:
            if word.value.partition("=")[0] in edit.spellings:
                found.append([word])
                owed = 0 if "=" in word.value else edit.values
                continue
            if owed and set(word.value) == {UNKNOWN}:
                # It may as well be further flags, or nothing.
                flag, likely = found[-1][0].value, len(edit.add) > 1 or '"' in word.written
                valued = seen[flag] is not None if flag in seen else likely
                owed = int(valued and len(found[-1]) == 1)
            owed = 0 if is_flag(word.value) else owed
            if owed:
                found[-1].append(word)
                owed -= 1
        return found


def _in_place(use: list[Argument], edit: FlagEdit) -> list[Splice]:
    first, *old = use
    flag, equals, value = first.value.partition("=")
    name, *new = edit.add
    name = flag if flag in edit.aliases else name
    if equals and len(new) == 1:
        if name != flag:
            return first.replaced(f"{name}={new[0]}")
        return [] if value == new[0] else first.replaced(new[0], keep=f"{flag}=")
    splices = removed(old[len(new) :]) + use[-1].beside(new[len(old) :])
    for word, wanted in zip(use, (name, *new), strict=False):
        splices += [] if word.value == wanted and not word.text.unsure else word.replaced(wanted)
    return splices


def _positional(start: Start, edit: FlagEdit) -> Argument | None:
    pairs = pairwise(start.call.arguments[start.program :])
    return next((b for a, b in pairs if a.value == edit.after and not is_flag(b.value)), None)


def _added(start: Start, edit: FlagEdit) -> list[Splice]:
    if word := _positional(start, edit):
        return word.replaced(edit.add[-1])
    for word in start.call.arguments[start.program :]:
        if word.value == edit.after:
            return word.beside(edit.add[-1:])
    assert start.call.end
    return start.call.end.beside(edit.add)


def _carries(given: tuple[str, str], value: str) -> bool:
    """A script's own variable may be named like one of the engine's: VLLM_MAX_MODEL_LEN."""
    return given[0].isidentifier() and given[1] in value


def _shares(word: Text, text: Text) -> bool:
    """Whether the word is the text, or holds it."""
    inner = [word]
    while inner and not any(each.chars and each.chars[-1:] == text.chars[-1:] for each in inner):
        inner = list({char.inner for each in inner for char in each.chars if char.inner})
    return bool(inner)


def _file_that_sets(definition: Definition, name: str) -> str | None:
    """Of those that the runtime reads, the one that wins."""
    files = definition.files
    setting = (p for p in definition.runtime_files if systemd_value(Text(files[p]), name))
    return [None, *setting][-1]


def _binary(start: Start, binary: str) -> list[Splice]:
    words, launch = start.call.arguments, start.launch
    if start.image is None:
        return words[start.program].replaced(binary)
    if not (launch and launch.implied):
        return words[start.image + 1].replaced(binary)
    image = words[start.image]
    rest = launch.command.argv[1 : launch.implied]
    return image.beside([f"--entrypoint={binary}"], before=True) + image.beside(rest)


def _has(start: Start, name: str, value: str, *, direct: bool) -> bool:
    text = start.call.shell.variables.get(name)
    if text and text.unsure:
        return False
    if direct and start.launch:
        arrives = not _passing(start, name, value) or any(_stated(start, name))
        return arrives and start.launch.command.env.get(name) == value
    return text is not None and text.value == value and not direct


def _stated(start: Start, name: str) -> Iterator[tuple[Argument, str]]:
    """The words by which a wrapper or a container's client sets it, and how each begins."""
    for call in start.call.lineage:
        end = (start.image or start.program) if call is start.call else program_at(call.values)
        for word in call.arguments[:end]:
            if match := re.match(rf"(--env=)?{name}=", word.value):
                yield word, match[0]


def _passing(start: Start, name: str, value: str) -> list[Splice]:
    """Takes a variable into a container, or past a wrapper that would drop it."""
    if not (launch := start.launch):
        return []
    words, wanted = start.call.arguments, launch.with_changes(Changes({name: value}))
    splices = words[start.program].beside(wanted.wrappers[start.program :], before=True)
    if start.image and launch.container and not launch.container.passes(name):
        splices += words[start.image].beside([f"--env={name}={value}"], before=True)
    return splices


def _masked(text: str) -> str:
    """One secret has a placeholder for each way in which it is quoted."""
    return re.sub(SECRET, "<secret:00000000>", text)
