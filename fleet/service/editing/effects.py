"""What a definition does besides starting its server, as far as reading it shows."""

import re
from collections.abc import Collection, Iterator
from itertools import takewhile
from posixpath import basename

from fleet.engines import Engine
from fleet.service.definition import Definition
from fleet.service.editing.programs import INERT, program_at
from fleet.service.editing.shell import tokens
from fleet.service.editing.survey import commands_in, names_in, starts, whole_code
from fleet.service.editing.text import UNKNOWN
from fleet.service.editing.tracing import Call, Trace

_EFFECTS = {
    "takes a lock with": r"(flock|lockfile|lockfile-create|dotlockfile|setlock|run-one)( .*)?",
    "ends or controls processes with": (
        r"(kill|pkill|killall|fuser|start-stop-daemon|daemonize|supervisorctl|service)( .*)?"
        r"|(systemctl) (.* )?(stop|kill|\S*restart|reload)( .*)?"
        r"|(docker|podman)\S* (\S+ ){0,3}?(rm|stop|kill|restart|down|prune|pause)( .*)?"
        r"|(nvidia-smi|amd-smi|rocm-smi) (.* )?(-r|\S*reset)( .*)?"
    ),
    "changes files with": (
        r"(rm|rmdir|unlink|mv|cp|ln|truncate|install|dd|rsync|logrotate|savelog|shred|wget)( .*)?"
        r"|(find) (.* )?-(delete|exec(dir)? (\S*/)?(rm|rmdir|unlink|mv|truncate|shred))( .*)?"
        r"|(sed) (.* )?(-[a-zA-Z]*i|--in-place).*"
    ),
    "sends or fetches data with": r"(curl) (.* )?(-\w*[XdTO]|--(request|data|json|remote-name)).*",
}


def side_effects(definition: Definition, own: str) -> list[str]:
    """Those that could reach another run of the same definition. `own` is this run's folder."""
    return list(dict.fromkeys((*_programs(definition), *_writes(definition, own))))


def acts_beside_the_command(definition: Definition, engine: Engine, name: str) -> bool:
    """Whether a variable may decide a wrapper, a limit, a file's text or another program's work."""
    trace, names = Trace(definition), {name}
    for made in (made for call in trace.calls[-1:] for made in call.shell.past):
        names |= {made.name} if names & names_in(made.value.written) else set()
    servers = {start.call: start.program for start in starts(trace, [engine])}
    leading = {outer for call in servers for outer in call.lineage[1:]}
    wrapped = any({*call.values[:place]} - {"exec"} for call, place in servers.items())
    written = [
        w.text for t in definition.files.values() for kind, w in tokens(t) if kind == "document"
    ]
    written += re.findall(r"\bcase (.+?) in\b", whole_code(definition))
    for call in trace.calls:
        words = [word.text for word in call.statement.words]
        if call in servers or call in leading:
            place = servers.get(call, program_at(call.values))
            program = [word.written for word in call.arguments[place : place + 1]]
            words = words[: words.index(program[0])] if set(program) & set(words) else []
            words += [word.written for word in call.arguments[:place]]
        elif call.program in ("[", "[[", "test"):
            words = words if wrapped or _guards_work(call, trace, servers) else []
        elif call.program in ("", "echo", "printf", "logger", ":") and not call.outputs:
            words = []
        written += words
    return bool(names & names_in(" ".join(written)))


def _guards_work(test: Call, trace: Trace, servers: Collection[Call]) -> bool:
    """Whether another program than the server runs in a branch that this test decides."""
    later = trace.calls[trace.calls.index(test) + 1 :]
    blocks = test.statement.blocks[-1:] if test.statement.conditional else ()
    guarded = [c for c in later if any({*blocks} & {*at.statement.blocks} for at in c.lineage)]
    guarded += takewhile(lambda call: call.statement.after in ("&&", "||"), later)
    programs = {call.program for call in guarded if call not in servers} - {""}
    return any(name in ("ulimit", "umask") or not INERT.fullmatch(name) for name in programs)


def _programs(definition: Definition) -> Iterator[str]:
    code = "\n".join((*definition.files.values(), *definition.words))
    for words in commands_in(definition, outermost=True):
        place = program_at(words)
        if _signals_its_child(words[place:], code):
            continue
        wrappers = [basename(word) for word in words[:place] if "=" not in word]
        line = " ".join((*map(basename, words[place : place + 1]), *words[place + 1 :]))
        for text in (*wrappers, re.sub(r"^xargs( -\S+)* ", "", line)):
            for effect, pattern in _EFFECTS.items():
                if re.fullmatch(pattern, text, re.DOTALL):
                    yield f"{effect} {text.split()[0]}"


def _signals_its_child(words: tuple[str, ...], code: str) -> bool:
    """As in `server & pid=$!; trap 'kill $pid' TERM`."""
    if words[:1] != ("kill",):
        return False
    targets = [word.strip("\"'${}") for word in words[1:] if not word.startswith("-")]
    for target in targets:
        given = re.findall(rf"\b{re.escape(target)}=([^\s;]*)", code)
        values = {value.strip("\"'") for value in given} - {""}
        if target not in ("!", "%1") and values != {"$!"} and UNKNOWN not in target:
            return False
    return bool(targets)


def _writes(definition: Definition, own: str) -> Iterator[str]:
    for call in Trace(definition).calls:
        for word in call.written_files:
            path = call.shell.path(word.value)
            if not path.startswith(("/dev/", "/proc/self/", f"{own}/")):
                yield f"writes {word.written if UNKNOWN in path else path}"
