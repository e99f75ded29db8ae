"""Has supervisor's own parser say what one program is, as NAME=VALUE words that end in NUL.

It runs under supervisorctl's interpreter, and changes nothing. Arguments: CONFIG PROGRAM PID
[FILE]. PID has the daemon's environment. Standard input is read in place of FILE.
"""

import builtins
import hashlib
import io
import os
import re
import shlex
import sys
from pathlib import Path

from supervisor import options

CONFIG, PROGRAM, DAEMON = sys.argv[1:4]
GROUP, NAME = PROGRAM.split(":")[0], PROGRAM.split(":")[-1]
VARIABLE = re.compile("\1(\\w+)\2")
real_open, real_expand = builtins.open, options.expand
last_command, origins = [], {}


def say(name, value):
    sys.stdout.buffer.write(os.fsencode(f"{name}={value}\0"))


def expand(text, expansions, name):
    if name.endswith(".command"):
        last_command[:] = text, dict(expansions)
    return real_expand(text, expansions, name)


class Options(options.ServerOptions):
    def processes_from_section(self, parser, section, *args, **kwargs):
        found = super().processes_from_section(parser, section, *args, **kwargs)
        origins.update({id(each): (parser, section, *last_command) for each in found})
        return found


def open_on_trial(path, *args, **kwargs):
    if path != sys.argv[4]:
        return real_open(path, *args, **kwargs)
    text = io.StringIO(os.fsdecode(sys.stdin.buffer.read()), newline=None)
    text.name = path
    return text


def join_the_daemon():
    """%(ENV_x)s and relative paths mean what they mean to it."""
    try:
        entries = os.fsdecode(Path(f"/proc/{DAEMON}/environ").read_bytes()).split("\0")
        os.chdir(f"/proc/{DAEMON}/cwd")
    except OSError:
        say("unseen", "supervisord's environment")
        return
    os.environ.clear()
    os.environ.update(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def words_of(command, written, expansions, environment):
    """As in ExecStart=, with a variable in place of each %(ENV_x)s where that comes to the same."""
    names = [name for name, value in environment.items() if expansions.get(f"ENV_{name}") == value]
    marks = {f"ENV_{name}": f"\1{name}\2" for name in names}
    words, meant = [], []
    for word in shlex.split(real_expand(written, {**expansions, **marks}, "command")):
        alone = VARIABLE.fullmatch(word)
        value = VARIABLE.sub(lambda found: environment[found.group(1)], word)
        if alone and len(value.split()) != 1:
            words.append("$" + alone.group(1))
            meant += value.split()
        else:
            words.append(VARIABLE.sub(r"${\1}", word.replace("$", "$$")))
            meant.append(value)
    real = shlex.split(command)
    return words if meant == real else [word.replace("$", "$$") for word in real]


def running_log():
    """Only the daemon knows the name of an AUTO log."""
    client = options.ClientOptions()
    client.realize(["-c", CONFIG, "status"])
    info = client.getServerProxy().supervisor.getProcessInfo(PROGRAM)
    return info["stderr_logfile"] or info["stdout_logfile"]


def describe(group, program):
    parser, section, written, expansions = origins[id(program)]
    environment = {**os.environ, **program.environment}
    if len(group.process_configs) > 1 and "process_num" in written:
        written = program.command.replace("%", "%%")
    log = program.stdout_logfile if program.redirect_stderr else program.stderr_logfile
    own = (sorted(parser.items(section)), program.command, sorted(program.environment.items()))
    say("section", section)
    say("file", parser.section_to_file.get(section, CONFIG))
    say("digest", hashlib.sha256(os.fsencode(repr(own))).hexdigest())
    say("folder", Path.cwd() / (program.directory or "."))
    say("uid", "" if program.uid is None else program.uid)
    say("UMask", "" if program.umask is None else format(program.umask, "03o"))
    say("autostart", program.autostart or "")
    say("stopasgroup", program.stopasgroup or "")
    say("stopwaitsecs", program.stopwaitsecs)
    for word in words_of(program.command, written, expansions, environment):
        say("word", word)
    for name, value in environment.items():
        say("variable", f"{name}={value}")
    if log is options.Automatic:
        say("automatic_log", True)
        try:
            log = running_log()
        except (Exception, SystemExit):
            log = None
    say("log", log or "")


def main():
    join_the_daemon()
    options.expand = expand
    if sys.argv[4:]:
        builtins.open = open_on_trial
    parsed = Options()
    parsed.configfile, parsed.here = CONFIG, str(Path(CONFIG).parent)
    try:
        groups = parsed.read_config(CONFIG).process_group_configs
    except Exception as error:
        # Its messages quote whole values and lines, which may hold a secret.
        quoted = r"""(?<=Format string )(['"]).*?\1(?= for )|(?<=in value )'.*'(?= in section)"""
        quoted += r"""|(?<=\]: )(['"]).*|(?<=\n)(['"]).*"""
        return say("problem", " ".join(re.sub(quoted, "...", str(error)).split()))
    for group in groups:
        for program in group.process_configs:
            if (group.name, program.name) == (GROUP, NAME):
                return describe(group, program)
    return say("problem", f"No section defines {PROGRAM} any more.")


main()
