"""What is known of the programs that stand around a server."""

import re
from collections.abc import Sequence
from posixpath import basename

from fleet.engines.flags import uses

INERT = re.compile(
    r"\[\[?|\(\(.*|:|test|echo|printf|exit|return|true|false|case|set|unset|trap|wait|ulimit|umask"
    r"|type|which|hash|sleep|cat|ls|cp|mv|rm|ln|mkdir|touch|ch(mod|own)|tee|e?grep|sed|awk|stat|file"
    r"|ldd|logger|curl|p?kill|killall|pgrep|pidof|systemctl|(dir|base)name|readlink|realpath"
)
"""These may name a server or a script, but start neither."""
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "time", "command", "unbuffer", "setpriv"), ("", 0)),
    **dict.fromkeys(("prlimit", "systemd-inhibit", "dumb-init", "tini"), ("", 0)),
    **dict.fromkeys(("taskset", "chrt", "gosu"), ("", 1)),
    **dict.fromkeys(("sudo", "doas", "runuser"), ("-[ugD]|--(user|group)", 0)),
    **dict.fromkeys(("nice", "ionice", "choom"), ("-[nc]|--(adjustment|class|classdata)", 0)),
    "exec": ("-a", 0),
    "env": ("-[uC]|--(unset|chdir)", 0),
    "stdbuf": ("-[ioe]", 0),
    "systemd-cat": ("-[tp]", 0),
    "numactl": ("-[NmCip]|--(cpunodebind|membind|physcpubind|interleave|preferred)", 0),
    "flock": ("-[wE]|--(timeout|wait)", 1),
    "timeout": ("-[ks]|--(kill-after|signal)", 1),
}
"""The options that take a value, and the number of operands before the command."""


def is_shell(word: str) -> bool:
    return re.fullmatch(r"(ba|da|a|k|z)?sh", basename(word)) is not None


def is_wrapper(word: str) -> bool:
    return basename(word) in _WRAPPERS


def only_launches(argv: Sequence[str]) -> bool:
    """Whether it is a shell, a wrapper or `uv run` and its kin; not a supervisor, cron or sshd."""
    other = basename(argv[0]) in ("fish", "su", "conmon") or "run" in argv[1:3]
    return other or is_shell(argv[0]) or is_wrapper(argv[0])


def passes_flags_on(argv: Sequence[str], server: Sequence[str]) -> bool:
    """Whether a program is given a flag and a value that its server has too, as a launcher is."""
    given = {use for use in uses(argv) if use[1] and use[0].startswith("--")}
    return not given.isdisjoint(uses(server))


def shebang(text: str, path: str) -> tuple[str, ...]:
    if text.startswith("#!"):
        return tuple(text[2:].partition("\n")[0].split()) or ("/bin/sh",)
    return ("python",) if path.endswith(".py") else ("/bin/sh",)


def program_at(words: Sequence[str]) -> int:
    """Where the command begins that any wrappers run."""
    place = 0
    while place < len(words) and (name := basename(words[place])) in _WRAPPERS:
        if name == "command" and words[place + 1 : place + 2] in (("-v",), ("-V",)):
            return len(words)
        if name == "flock" and command_string(words, place)[1]:
            break
        valued, operands = _WRAPPERS[name]
        place += 1
        while place < len(words) and (operands or re.match(r"-|\w+=", words[place])):
            operands -= bool(operands) and not words[place].startswith("-")
            place += 2 if valued and re.fullmatch(valued, words[place]) else 1
    return place


def command_string(words: Sequence[str], place: int) -> tuple[int, bool]:
    """Where a shell's script stands, and whether that is its text. Another program's own place."""
    if basename(words[place]) in ("flock", "su") and words[-2:-1] in (("-c",), ("--command",)):
        options = words[place + 1 : -2]
        if sum(not re.fullmatch(r"-.*|[\d.]+", word) for word in options) <= 1:
            return len(words) - 1, True
    inline = False
    if is_shell(words[place]):
        place += 1
        while place < len(words) and words[place].startswith(("-", "+")):
            inline = inline or re.fullmatch(r"-\w*c\w*", words[place]) is not None
            place += 2 if re.fullmatch(r"[-+]\w*[oO]", words[place]) else 1
    return place, inline and place < len(words)
