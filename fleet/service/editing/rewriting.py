"""Making an arm's changes in a definition, each where its owner would make it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet.engines import Engine
from fleet.engines.commandline import FlagEdit
from fleet.engines.flags import is_flag, uses
from fleet.service.definition import Definition
from fleet.service.editing.envfile import set_keys, systemd_value
from fleet.service.editing.programs import program_at
from fleet.service.editing.shell import SECRET
from fleet.service.editing.survey import Start, names_read, starts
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
from fleet.service.editing.tracing import MAX_TRACED, Trace
from fleet.service.launch import Changes, Launch


def rewrite(
    definition: Definition, engine: Engine, changes: Changes, server: Launch | None
) -> Definition:
    """`server`, what the definition comes to today, settles what reading it cannot."""
    editor = _Editor(definition, engine, server)
    for name, value in changes.variables.items():
        editor.set_variable(name, value)
    if (changes.edits or changes.binary or changes.image) and not editor.starts():
        scripts = [use.path for use in Trace(definition).uses if use.interpreter is not None]
        where = (
            f"line of {' or '.join(dict.fromkeys(scripts))}" if scripts else "word of its command"
        )
        raise CannotEdit.because(f"no {where} can be seen to start the server")
    for number in range(len(editor.starts())):
        for edit in changes.edits:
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
    def __init__(self, definition: Definition, engine: Engine, server: Launch | None) -> None:
        self.definition, self._engine, self._server = definition, engine, server
        if (trace := Trace(definition)).traced > MAX_TRACED:
            raise CannotEdit.because(f"its scripts expand to more than {MAX_TRACED:,} characters")
        found = starts(trace, [engine])
        seen = set(server.argv if server else ())
        misfits = [len(seen ^ set(start.call.values[start.program :])) for start in found]
        self._others = {n for n, misfit in enumerate(misfits) if server and misfit > min(misfits)}

    def starts(self) -> list[Start]:
        found = starts(Trace(self.definition), [self._engine])
        return [start for n, start in enumerate(found) if n not in self._others]

    def apply(self, splices: list[Splice]) -> None:
        """A variable that systemd reads from the env file changes there too."""
        before, path = self.definition, self.definition.env_file or ""
        if path in before.files and not before.sourced:
            file = Text(before.files[path], root=path)
            for root, start, end, new in [s for s in splices if s.root.startswith("$")]:
                if (value := systemd_value(file, root[1:])) is None:
                    continue
                if _masked(value.value).rstrip() != _masked(before.environment[root[1:]]).rstrip():
                    raise CannotEdit.because(f"{path} does not show the value that {root} has")
                splices = splices + value.write(start, end, new)
        self.definition = applied(before, splices)

    def set_variable(self, name: str, value: str) -> None:
        found = self.starts()
        referred = name in names_read(self.definition)
        direct = self._engine.commandline.reads_variable(name) or not referred
        if found and all(_has(start, name, value, direct=direct) for start in found):
            return
        splices, settled = [], bool(found)
        for start in found:
            shell = start.call.shell
            own = re.compile(rf"(\$\{{?|\(\(.*\b){name}\b")
            made = [a for a in shell.assignments if a.name == name]
            made = [a for a in made if not own.search(a.value.written)]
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

    def _store(self, name: str, value: str, *, exported: bool) -> None:
        now = self.definition
        files, environment = dict(now.files), dict(now.environment)
        if (path := now.env_file or "") in files:
            keys = [name] if exported else []
            files[path] = set_keys(files[path], {name: value}, sourced=now.sourced, exported=keys)
        if not (path in files and now.sourced):
            environment[name] = value
        self.definition = replace(now, files=files, environment=environment)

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
                self.apply(_in_place(found[certain[-1]], edit))
                kept = certain[-1]
        for place in reversed(range(len(found))):
            if place != kept:
                self.apply(removed(self._uses(self.starts()[number], edit)[place]))
        if kept is None and edit.add:
            self.apply(_added(self.starts()[number], edit))

    def _uses(self, start: Start, edit: FlagEdit) -> list[list[Argument]]:
        """Each use of the flag, with its values."""
        seen = dict(uses(self._server.argv)) if self._server else {}
        found: list[list[Argument]] = []
        owed = 0
        for word in start.call.arguments[(start.image or start.program) + 1 :]:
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


def _added(start: Start, edit: FlagEdit) -> list[Splice]:
    words = start.call.arguments[start.program :]
    for word, following in zip(words, (*words[1:], None), strict=True):
        if word.value == edit.after:
            if following and not is_flag(following.value):
                return following.replaced(edit.add[-1])
            return word.beside(edit.add[-1:])
    assert start.call.end
    return start.call.end.beside(edit.add)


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
