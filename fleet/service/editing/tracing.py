"""Following a definition through its scripts by reading them. Every branch is taken, in order."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fleet.engines import ENGINES
from fleet.service.definition import Definition
from fleet.service.editing.expansion import arguments, expand, unit_arguments
from fleet.service.editing.programs import INERT, command_string, is_shell, program_at, shebang
from fleet.service.editing.shell import DECLARING, NAME, Statement, Word, skip, statements
from fleet.service.editing.text import UNKNOWN, WORDS, Argument, Text

_ASSIGNMENT = re.compile(rf"({NAME})(\+?)=")
_ARRAY = re.compile(r'"?\$(?:\{(\w+)\[@\]\}|@|\{@\})"?|\$\{(\w+)\[@\]\+"\$\{\2\[@\]\}"\}')
_ONE_VARIABLE = re.compile(rf'"?\$(?:({NAME})|\{{({NAME})(?::?[-=?].*)?\}})"?', re.DOTALL)
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_MAX_DEPTH = 16
MAX_TRACED = 200_000
"""Characters read and expanded, over all scripts."""
_STATEMENT_COST = 20
_MAX_ITEMS = 1000


class Assignment(NamedTuple):
    name: str
    value: Argument
    conditional: bool

    @property
    def place(self) -> str | None:
        """The root in which it is written."""
        return self.value.holder.root


@dataclass
class Shell:
    variables: dict[str, Text]
    exported: set[str]
    assignments: list[Assignment] = field(default_factory=list)
    """Since the env file was read."""
    past: list[Assignment] = field(default_factory=list)
    """All of them, beginning with the variables that the command was given."""
    arrays: dict[str, list[Argument]] = field(default_factory=dict)
    """`@` holds the positional parameters."""
    functions: dict[str, tuple[Text, list[Statement]]] = field(default_factory=dict)
    end: Argument | None = None
    """A word put after this one is added to `"$@"`."""
    exports_all: bool = False

    def copy(self) -> "Shell":
        return Shell(dict(self.variables), set(self.exported), [*self.assignments], [*self.past])

    def set_parameters(self, given: Sequence[Argument], end: Argument | None) -> None:
        self.arrays["@"], self.end = list(given), end
        for number in range(1, 10):
            self.variables.pop(str(number), None)
        self.variables |= {str(n): argument.text for n, argument in enumerate(given[:9], 1)}

    def path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.variables["PWD"].value, name))

    def origin(self, word: str) -> str | None:
        """The variable that decides this whole word, and that an env file or an arm can set."""
        name = _only_variable(word)
        for assignment in reversed(self.assignments):
            if assignment.name == name:
                name = _only_variable(assignment.value.written)
        return name


@dataclass(eq=False)
class Call:
    arguments: list[Argument]
    end: Argument | None
    """A word put after this one is added to the arguments."""
    shell: Shell
    parent: "Call | None" = None
    statement: Statement = field(default_factory=lambda: Statement((), ""))
    outputs: list[Argument] = field(default_factory=list)

    @property
    def values(self) -> tuple[str, ...]:
        return tuple(argument.value for argument in self.arguments)

    @property
    def program(self) -> str:
        """Its name, behind any wrappers."""
        values = self.values
        return posixpath.basename("".join(values[program_at(values) :][:1]))

    @property
    def written_files(self) -> list[Argument]:
        """The words that name a file to which it redirects or tees."""
        teed = self.arguments[program_at(self.values) + 1 :] if self.program == "tee" else []
        return [*self.outputs, *(word for word in teed if not word.value.startswith("-"))]

    @property
    def lineage(self) -> list["Call"]:
        return [self, *(self.parent.lineage if self.parent else ())]


class FileUse(NamedTuple):
    path: str
    call: Call
    place: int
    interpreter: tuple[str, ...] | None
    """What its first line names; empty where the call names a shell, None where it is sourced."""


class Trace:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.calls: list[Call] = []
        self.uses: list[FileUse] = []
        self.sourcings: list[Call] = []
        """Every `source`, whether its file is known or not."""
        self.missing: list[str] = []
        self.traced = 0
        given = {name: Text(v, root=f"${name}") for name, v in definition.environment.items()}
        words = Text("\0".join(definition.words), root=WORDS)
        end = Argument(Text(""), words, len(words.value), len(words.value), "words")
        shell = Shell({**given, "PWD": Text(definition.folder or "/")}, {*given, "PWD"})
        shell.past = [
            Assignment(name, Argument(text, text, 0, len(text.value)), conditional=False)
            for name, text in given.items()
        ]
        self._follow(Call(list(unit_arguments(words, given)), end, shell))

    @property
    def sourced(self) -> set[str]:
        return {use.path for use in self.uses if use.interpreter is None}

    def _follow(self, call: Call) -> None:
        self.calls.append(call)
        values = call.values
        place = program_at(values)
        if place >= len(values) or INERT.fullmatch(call.program):
            return
        for before, word in zip(("", *values), call.arguments[:place], strict=False):
            if match := _ASSIGNMENT.match(word.value):
                call.shell.variables[match[1]] = Text.of(word.text.chars[match.end() :])
                call.shell.exported.add(match[1])
            elif before in ("-C", "--chdir") or word.value.startswith("--chdir="):
                call.shell.variables["PWD"] = Text(call.shell.path(word.value.split("=", 1)[-1]))
        operand, inline = command_string(values, place)
        if inline:
            self._start(call.arguments[operand].text, call, operand + 1)
            return
        # Behind a wrapper that is not known, only its name shows a script.
        named = (n for n in range(operand + 1, len(values)) if values[n].endswith(".sh"))
        is_server = any(engine.commandline.recognises(values[place:]) for engine in ENGINES)
        for at in (operand, *(() if is_server or operand > place else named)):
            if at < len(values) and (path := self._find(values[at], call.shell, operand > place)):
                text = self.definition.files[path]
                interpreter = () if at == operand > place else shebang(text, path)
                if not interpreter or any(map(is_shell, interpreter)):
                    self.uses.append(FileUse(path, call, at, interpreter))
                    self._start(Text(text, root=path), call, at)
                return

    def _find(self, name: str, shell: Shell, by_a_shell: bool) -> str | None:
        folders = [""]
        if "/" not in name:
            search = shell.variables.get("PATH", Text("/usr/local/bin")).value.split(":")
            own = [folder for folder in search if folder not in _SYSTEM_FOLDERS]
            folders = ["", *own] if by_a_shell else own
        paths = [shell.path(posixpath.join(folder, name)) for folder in folders if name]
        known = [path for path in paths if path in self.definition.files]
        self.missing += [] if known else [path for path in paths if UNKNOWN not in path]
        return known[0] if known else None

    def _start(self, text: Text, call: Call, zero: int) -> None:
        shell = call.shell.copy()
        shell.variables = {n: v for n, v in shell.variables.items() if n in shell.exported}
        shell.assignments = [a for a in shell.assignments if a.name in shell.exported]
        name = call.arguments[zero:][:1]
        shell.variables |= {key: Text(a.value) for a in name for key in ("0", "BASH_SOURCE")}
        shell.set_parameters(call.arguments[zero + 1 :], call.end if name else None)
        self._read(text, shell, call)

    def _read(self, text: Text, shell: Shell, parent: Call) -> None:
        self.traced += len(text.value) // 10
        found = statements(text.value) if self.traced <= MAX_TRACED else []
        for name in {statement.function or "" for statement in found} - {""}:
            shell.functions[name] = text, [s for s in found if s.function == name]
        self._run(text, [s for s in found if not s.function], shell, parent)

    def _run(self, text: Text, body: list[Statement], shell: Shell, parent: Call) -> None:
        folders: dict[int, Text] = {}
        for statement in body if len(parent.lineage) < _MAX_DEPTH else ():
            self.traced += _STATEMENT_COST + sum(len(word.text) for word in statement.words)
            if self.traced > MAX_TRACED:
                return
            for block in statement.blocks:
                folders.setdefault(block.start, shell.variables["PWD"])
            if (closed := statement.closes) and closed.closer == ")":
                shell.variables["PWD"] = folders.get(closed.start, shell.variables["PWD"])
            before = dict(shell.variables)
            call = _call(text, statement, shell, parent)
            assigned = (v.value for name, v in shell.variables.items() if before.get(name) is not v)
            self.traced += sum(map(len, (*call.values, *assigned)))
            if not self._builtin(call, shell):
                self._follow(call)

    def _builtin(self, call: Call, shell: Shell) -> bool:
        name, *rest = call.values or ("",)
        if name in shell.functions:
            outer = shell.arrays["@"], shell.end
            shell.set_parameters(call.arguments[1:], call.end)
            self._run(*shell.functions[name], shell, call)
            shell.set_parameters(*outer)
        elif name in (".", "source") and rest:
            self._source(call, shell)
        elif name == "eval" and rest:
            first = call.arguments[1]
            self._read(first.holder if first.quoting == "split" else first.text, shell, call)
        elif name in ("cd", "pushd") and rest:
            shell.variables["PWD"] = Text(shell.path(rest[-1]))
        elif name == "shift":
            count = int(rest[0]) if rest and re.fullmatch("[0-9]", rest[0]) else 1
            end = None if call.statement.conditional else shell.end
            shell.set_parameters(shell.arrays["@"][count:], end)
        elif name == "set" and "--" in rest:
            end = None if call.statement.conditional else call.end
            shell.set_parameters(call.arguments[rest.index("--") + 2 :], end)
        elif name == "set" and (found := re.search(r"([-+])(\w*a|o allexport)", " ".join(rest))):
            shell.exports_all = found[1] == "-"
        elif name in ("for", "read"):
            shell.variables |= {n: Text(UNKNOWN) for n in (rest[:1] if name == "for" else rest)}
        else:
            return False
        return True

    def _source(self, call: Call, shell: Shell) -> None:
        name, files, env_file = call.values[1], self.definition.files, self.definition.env_file
        self.sourcings.append(call)
        path = self._find(name, shell, by_a_shell=True)
        if env_file in files and UNKNOWN in shell.path(name):
            ending = shell.path(name).rpartition(UNKNOWN)[2]
            path = env_file if ending and (env_file or "").endswith(ending) else None
        if path:
            self.uses.append(FileUse(path, call, 1, None))
            outer = shell.variables.get("BASH_SOURCE", Text(""))
            shell.variables["BASH_SOURCE"] = Text(path)
            self._read(Text(files[path], root=path), shell, call)
            shell.variables["BASH_SOURCE"] = outer
            shell.assignments = [] if path == env_file else shell.assignments


def _only_variable(word: str) -> str | None:
    match, bare = _ONE_VARIABLE.fullmatch(word), word.strip('"')
    if not match or (match[2] and skip(bare, 0) < len(bare)):
        return None
    return match[1] or match[2]


def _call(text: Text, statement: Statement, shell: Shell, parent: Call) -> Call:
    """Makes the statement's assignments, and expands the rest."""
    words = statement.words
    declares = bool(words) and words[0].text in DECLARING
    count = next((n for n, w in enumerate(words) if not _ASSIGNMENT.match(w.text)), len(words))
    leading, words = (words, []) if declares else (words[:count], words[count:])
    given = [argument for word in words for argument in _expanded(text, word, shell)]
    own = shell.copy() if words else shell
    exports = words or shell.exports_all or {"export", "-x"} & {word.text for word in leading}
    for word in leading:
        if match := _ASSIGNMENT.match(word.text):
            _assign(text, statement, word, match, own)
        own.exported |= {match[1] if match else word.text} if exports else set()
    end = Argument(Text(""), text, words[-1].end, words[-1].end) if words else None
    if any(word.text in ('"$@"', '"${@}"') for word in words):
        end = shell.end or end
    outputs = [
        Argument(expand(text, word.start, word.end, shell.variables), text, word.start, word.end)
        for word in statement.outputs
    ]
    return Call(given, end, own if words else shell.copy(), parent, statement, outputs)


def _assign(text: Text, statement: Statement, word: Word, at: re.Match[str], shell: Shell) -> None:
    name, adds, unsure = at[1], at[2], statement.conditional

    def marked(value: Text) -> Text:
        return Text.of(c._replace(unsure=c.unsure or (unsure and not c.inner)) for c in value.chars)

    if word in statement.items:
        items = [a for item in statement.items[word] for a in _expanded(text, item, shell)]
        items = [replace(item, text=marked(item.text)) for item in items]
        shell.arrays[name] = ((shell.arrays.get(name, []) if adds else []) + items)[:_MAX_ITEMS]
        shell.variables.pop(name, None)
        return
    start = word.start + at.end()
    value = marked(expand(text, start, word.end, shell.variables))
    if adds:
        earlier = Text(f"${name}")
        value = Text.of(expand(earlier, 0, len(name) + 1, shell.variables).chars + value.chars)
    else:
        shell.assignments.append(Assignment(name, Argument(value, text, start, word.end), unsure))
        shell.past.append(shell.assignments[-1])
    shell.variables[name] = value


def _expanded(text: Text, word: Word, shell: Shell) -> list[Argument]:
    if array := _ARRAY.fullmatch(word.text):
        return shell.arrays.get(array[1] or array[2] or "@", [])
    return arguments(text, word, shell.variables)
