"""Running a changed definition from copies, so that the owner's files and logs stay as they are."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType

from fleet.engines import ENGINES
from fleet.service.definition import Definition
from fleet.service.editing.rewriting import applied
from fleet.service.editing.survey import names_in, starts
from fleet.service.editing.text import CannotEdit, Splice
from fleet.service.editing.tracing import Call, FileUse, Trace

_PORT = re.compile(
    r"(localhost:|127\.0\.0\.1:|0\.0\.0\.0:)(\d+)"
    r"""|((?<![\w-])(?:-p|--publish)[ =\0]*["']?)(\d+)(?=:)"""
)
_OWN_NAME = re.compile(r"\$(?:\{BASH_SOURCE\b(?:\[0\])?(?!\[)|(BASH_SOURCE)\b)")


def private_copy(
    original: Definition,
    changed: Definition,
    own: str,
    *,
    moves: Mapping[str, str] = MappingProxyType({}),
    logs: Collection[str] = (),
) -> Definition:
    """Its `files` are the copies to write in `own`. `moves` gives the arm's port for another."""
    trace, files = Trace(changed), changed.files
    by_a_shell = changed.sourced or changed.env_file_var or changed.env_file in trace.sourced
    env_file = changed.env_file if by_a_shell else None
    names = {path: f"{own}/{n}-{posixpath.basename(path)}" for n, path in enumerate(files, 1)}
    way = {call for start in starts(trace, ENGINES) for call in start.call.lineage}
    splices = list(_logging(trace, way, own, logs))
    edited = {path for path in files if files[path] != original.files.get(path)}
    edited -= set(changed.runtime_files) - trace.sourced - {env_file}
    wanted = edited | {splice.root for splice in splices} | {env_file or ""}
    wanted |= {
        u.path for u in trace.uses if u.call in way or _moved(files[u.path], moves) != files[u.path]
    }
    pointed = {env_file} & set(files) if _has_a_pointer(changed, trace) else set()
    copied: set[str] = set()
    for path in [path for path in files if path in wanted]:
        try:
            reached, leading = _leading_to(path, trace, names, pointed)
        except CannotEdit:
            if path in edited:
                raise
        else:
            copied, splices = copied | reached, splices + leading
    result = applied(changed, splices)
    run = {use.path for use in trace.uses if use.interpreter is not None}
    pointer = {changed.env_file_var or "": names[env_file]} if env_file and pointed else {}
    return replace(
        result,
        words=tuple(_moved("\0".join(result.words), moves).split("\0")),
        environment={**result.environment, **pointer},
        env_file=names[env_file] if env_file and env_file in copied else changed.env_file,
        files={
            names[path]: _renamed(_moved(text, moves), None if path in run else path, number)
            for number, (path, text) in enumerate(result.files.items(), 1)
            if path in copied
        },
    )


def _has_a_pointer(definition: Definition, trace: Trace) -> bool:
    """Whether `env_file_var` decides which file is read. The script may set that name itself."""
    name = definition.env_file_var
    calls = (use.call for use in trace.uses if use.path == definition.env_file)
    own = (a for call in calls for a in call.shell.assignments if a.name == name)
    return bool(name) and all(a.conditional or name in names_in(a.value.written) for a in own)


def _leading_to(
    path: str, trace: Trace, names: Mapping[str, str], pointed: Collection[str | None]
) -> tuple[set[str], list[Splice]]:
    """The files to copy, and the changes to make, for a file's copy to be used in its place."""
    paths, splices = [path], []
    for path in paths:
        uses = [use for use in trace.uses if use.path == path and path not in pointed]
        others = {use.call.statement for use in trace.uses if use.path != path}
        if path not in pointed and (not uses or others & {use.call.statement for use in uses}):
            raise CannotEdit.because(f"no line can be seen to read {path} and no other file")
        splices += [splice for use in uses for splice in _redirected(use, names[path])]
        outer = {call for use in uses for call in use.call.lineage[1:]}
        needed = [s.root for s in splices] + [use.path for use in trace.uses if use.call in outer]
        paths += [root for root in dict.fromkeys(needed) if root in names and root not in paths]
    return set(paths), splices


def _redirected(use: FileUse, copy: str) -> list[Splice]:
    words = use.call.arguments
    word = words[use.place]
    if use.interpreter is None:
        return word.replaced(copy)
    reading = (*use.interpreter, "-c", f". {shlex.quote(copy)}")
    if not use.interpreter and words[use.place - 1].value == "--":
        return words[use.place - 1].replaced("-c") + word.beside(reading[1:], before=True)
    splices = word.beside(reading, before=True)
    # A script that is found on the PATH gets its whole path as $0.
    return (
        splices + word.replaced(use.path) if use.interpreter and "/" not in word.value else splices
    )


def _logging(trace: Trace, way: set[Call], own: str, logs: Collection[str]) -> Iterator[Splice]:
    leading = set(way)
    last: dict[Call | None, Call] = {}
    for call in trace.calls:
        statement, before = call.statement, last.get(call.parent)
        around = any(
            c.parent is call.parent and statement.closes in c.statement.blocks for c in way
        )
        piped = statement.after in ("|", "|&") and before in leading
        if around or piped or (call.values == ("exec",) and call.parent in way):
            leading.add(call)
        last[call.parent] = call
        for word in call.written_files:
            path = call.shell.path(word.value)
            kept = path.startswith(("/dev/", "/proc/", f"{own}/"))
            if not kept and (path in logs or call in leading):
                yield from word.replaced(f"{own}/server.log")


def _moved(text: str, moves: Mapping[str, str]) -> str:
    def move(match: re.Match[str]) -> str:
        port = match[2] or match[4]
        return (match[1] or match[3]) + moves.get(port, port)

    return _PORT.sub(move, text)


def _renamed(text: str, sourced_as: str | None, number: int) -> str:
    """BASH_SOURCE would name the copy."""
    name = f"fleet_source_{number}" if sourced_as else "0"
    renamed = _OWN_NAME.sub(lambda match: f"${{{name}" + ("}" if match[1] else ""), text)
    if sourced_as and renamed != text:
        return f"{name}={shlex.quote(sourced_as)}; {renamed}"
    return renamed
