"""Finding the owner's own setting for a change to a server that a container's script starts.

Each likely place is tried, and the first that gives the server just that change is taken.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile

from fleet.engines import Engine, flags
from fleet.engines.flags import FlagEdit
from fleet.host.command import Command
from fleet.service.container import ContainerStart
from fleet.service.definition import Definition
from fleet.service.editing.rewriting import rewrite
from fleet.service.editing.text import CannotEdit
from fleet.service.launch import Changes, Launch

_MOST_PLACES = 8


def changes_between(old: Launch, new: Launch) -> Iterator[Changes]:
    """One for each variable, and then one for each flag."""
    for name, value in new.command.env.items():
        if old.command.env.get(name) != value:
            yield Changes({name: value})
    for edit in edits_between(new.engine, old.command, new.command):
        yield Changes(edits=(edit,))


def edits_between(engine: Engine, old: Command, new: Command) -> Iterator[FlagEdit]:
    line, was, will = engine.commandline, [*flags.uses(old.argv)], [*flags.uses(new.argv)]
    made = [line.set_flag(flag, to or "") for flag, to in will if (flag, to) not in was]
    replaced = {*dict(will), *(flag for edit in made for flag in edit.spellings)}
    yield from (replace(line.set_flag(f, ""), add=()) for f in dict(was) if f not in replaced)
    yield from made
    for before, after in zip(_operands(old.argv), _operands(new.argv), strict=False):
        if before != after:
            yield from line.set_role("model", after, old.argv)


def placed(
    engine: Engine,
    start: ContainerStart,
    change: Changes,
    seen: Callable[[ContainerStart], Command | None],
) -> ContainerStart:
    """Without the change, where no place has it. Pre-flight then finds that it does not arrive."""
    wanted = _meaning(engine, flags.edited(start.server.argv, change.edits))
    for candidate in islice(_candidates(engine, start, change), _MOST_PLACES):
        if server := seen(candidate):
            arrived = change.variables.items() <= server.env.items()
            if arrived and (change.variables or _meaning(engine, server.argv) == wanted):
                return replace(candidate, server=server)
    return start


def definition(start: ContainerStart) -> Definition:
    return Definition(
        words=tuple(word.replace("$", "$$") for word in start.argv),
        environment={**start.inherited, **start.variables},
        folder=start.folder,
        files={**{path: script.text for path, script in start.scripts.items()}, **start.edited},
    )


def _candidates(engine: Engine, start: ContainerStart, change: Changes) -> Iterator[ContainerStart]:
    if change.variables:
        [(name, value)] = change.variables.items()
        yield replace(start, variables={**start.variables, name: value})
        yield from _by_variable(start, start.server.env.get(name), value)
        yield from _by_reading(engine, start, change)
        return
    [edit] = change.edits
    yield from _among_its_arguments(engine, start, change)
    if edit.add:
        yield from _by_variable(start, _value(start.server.argv, edit), edit.add[-1])
    yield from _by_reading(engine, start, change)
    if edit.add:
        yield replace(start, argv=(*start.argv, *edit.add))


def _among_its_arguments(
    engine: Engine, start: ContainerStart, change: Changes
) -> Iterator[ContainerStart]:
    """Those of the container's own words that the script hands on."""
    server = start.server.argv
    pairs = zip(reversed(start.argv[1:]), reversed(server[1:]), strict=False)
    shared = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
    head = server[: len(server) - shared]
    with suppress(CannotEdit):
        bare = Definition(tuple(word.replace("$", "$$") for word in server), {}, start.folder)
        new = rewrite(bare, engine, change, None).command.argv
        if new[: len(head)] == head:
            yield replace(start, argv=(*start.argv[: len(start.argv) - shared], *new[len(head) :]))


def _by_variable(start: ContainerStart, old: str | None, new: str) -> Iterator[ContainerStart]:
    """A variable that has the old value or its end, or for which a script has that default."""
    if not old:
        return
    code = "\n".join((*start.argv, *(script.text for script in start.scripts.values())))
    defaults = dict(re.findall(r"""\$\{(\w+):?[-=]["']?([^}"']+)["']?\}""", code))
    values = {
        **defaults,
        **{n: v for n, v in (*start.inherited.items(), *start.variables.items()) if v},
    }
    for name in sorted(values, key=lambda name: (name not in code, -len(values[name]))):
        head = old.removesuffix(values[name])
        if head != old and new.startswith(head) and (not head or head.endswith("/")):
            yield replace(start, variables={**start.variables, name: new.removeprefix(head)})


def _by_reading(engine: Engine, start: ContainerStart, change: Changes) -> Iterator[ContainerStart]:
    """In the words of `sh -c`, or in a script that is mounted from the host."""
    with suppress(CannotEdit):
        old = definition(start)
        new = rewrite(old, engine, change, Launch(engine, start.server))
        edited = {path: text for path, text in new.files.items() if text != old.files[path]}
        variables = {n: v for n, v in new.environment.items() if old.environment.get(n) != v}
        if all(start.scripts[path].on_host for path in edited):
            yield replace(
                start,
                argv=tuple(word.replace("$$", "$") for word in new.words),
                variables={**start.variables, **variables},
                edited={**start.edited, **edited},
            )


def _value(argv: Sequence[str], edit: FlagEdit) -> str | None:
    given = [value for flag, value in flags.uses(argv) if flag in edit.spellings]
    given += argv[argv.index(edit.after) + 1 :][:1] if edit.after in argv and not given else ()
    return given[-1] if given else None


def _meaning(engine: Engine, argv: Sequence[str]) -> tuple[object, ...]:
    """The same for any order and spelling of the flags."""
    line = engine.commandline
    given = {min(line.set_flag(f, "").aliases or [f]): value for f, value in flags.uses(argv)}
    return _operands(argv), given


def _operands(argv: Sequence[str]) -> tuple[str, ...]:
    """The words before the first flag, where vLLM has its model."""
    return tuple(takewhile(lambda word: not flags.is_flag(word), argv))
