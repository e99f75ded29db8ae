"""Having llama-server check a command itself.

It handles arguments from left to right and `--version` exits at once, so in last place that
checks everything before it and loads no model.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from fleet.engines import flags
from fleet.engines.flags import Gate, ListedDevice
from fleet.engines.llamacpp import config, options
from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.host.command import Command, Outcome

_ONE_PROGRAM = re.compile(r"llama([-_.][bv]?\d[\w.-]*)?")
_NO_SUCH_FLAG = "--fleet-no-such-flag"
_NOWHERE = "/dev/null/fleet"
# Neither path can exist, so this prints the first lines of a boot and exits.
_CANNOT_BOOT = ("--model", f"{_NOWHERE}.gguf", "--host", f"{_NOWHERE}.sock", "--port", "0")
# The log has a thread of its own, and a process that exits so soon may lose all of it.
# A boot asks each GPU for its free memory, which opens a context there, so it is shown none.
_UNTIL_LOGGED = (
    "export CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES= GGML_VK_VISIBLE_DEVICES=; "
    'for _ in {1..12}; do said=$("$@" 2>&1); '
    '[[ $said =~ system.info|verbosity|error: ]] && break; done; printf %s "$said"'
)
# Prints "LOADED<tab>OWN" for a library that the build has, and that would come from elsewhere, and
# "undefined SYMBOL" for what no library has, which a lazily bound build misses only as it boots.
_BORROWED = r"""
program=$(realpath -- "$(type -P -- "$1")") &&
ldd -r "$program" 2>&1 | while read -r name _ path; do
    [[ $name == undefined ]] && echo "undefined ${path%%[[:space:],]*}" && continue
    for own in "${program%/*}"/{,../lib/,../lib64/}"$name"; do
        [[ $name == lib@(llama|ggml|mtmd)* && -e $own ]] || continue
        [[ $own -ef ${path% (*} ]] || printf '%s\t%s\n' "${path% (*}" "$(realpath -- "${own%/*}")"
        break
    done
done"""
_OWN_SYMBOL = re.compile(r"^undefined (\S*(?:llama|ggml|gguf|mtmd|common)_\S*)$", re.MULTILINE)
_VERBOSITY = ("LLAMA_LOG_VERBOSITY", "LLAMA_ARG_LOG_VERBOSITY")
_ACTS_WHEN_PARSED = ("LLAMA_ARG_LOG_FILE", "LLAMA_LOG_FILE", "LLAMA_ARG_RPC")
# The log has a thread of its own, so a warning may share the line.
_VERSION = re.compile(
    r"(?:^|(?=version: \d[\w.+-]* \((?:build \d+, commit )?\w+\)))version: (.+)", re.MULTILINE
)
_DEVICE = re.compile(r"(\S+): (.*) \((\d+) MiB, \d+ MiB free\)")
_REJECTION = re.compile(r"error: (invalid|unknown)|error while handling")


def program_words(argv: Sequence[str]) -> tuple[str, ...]:
    """What comes before the flags: `llama-server`, or `llama serve`."""
    has_verb = len(argv) > 1 and argv[1] in ("serve", "server")
    return tuple(
        argv[: 2 if has_verb and _ONE_PROGRAM.fullmatch(PurePosixPath(argv[0]).name) else 1]
    )


def checks(command: Command) -> dict[str, Command]:
    program, args = program_words(command.argv), _harmless(command)
    env = {name: value for name, value in command.env.items() if name not in _ACTS_WHEN_PARSED}
    plain = {
        name: value
        for name, value in env.items()
        if not name.startswith(("LLAMA_ARG_", "LLAMA_LOG_"))
    }

    def alone(*words: str) -> Command:
        return Command((*program, *words), plain, command.cwd)

    def whole(*words: str) -> Command:
        return Command((*program, *args, *words), env, command.cwd)

    found = {
        # Twice, because a last flag that lacks its value swallows one and the server would start.
        "parse": whole("--version", "--version"),
        "version": alone("--version"),
        "control": alone(_NO_SUCH_FLAG, "--version"),
        "help": alone("--help"),
        "devices": alone("--list-devices"),
        "config": config.listing(alone()),
        "libraries": Command(("bash", "-c", _BORROWED, "-", program[0]), plain, command.cwd),
        "banner": Command(
            ("bash", "-c", _UNTIL_LOGGED, "-", *program, *_CANNOT_BOOT), plain, command.cwd
        ),
    }
    if args and flags.is_flag(args[-1]):
        found["ending"] = whole("--version", _NO_SUCH_FLAG, "--version")
    return found


def judge(command: Command, outcomes: Mapping[str, Outcome]) -> Gate:
    program = command.argv[0]
    if problem := flags.cannot_run(program, outcomes.get("version")):
        return Gate("none", (problem,))
    if symbol := _OWN_SYMBOL.search(_output(outcomes, "libraries")):
        return Gate("none", (f"{program} cannot be run: undefined symbol: {symbol[1]}",))
    if held := re.search(r"^fleet: unchecked: (.+)", outcomes["version"].output, re.MULTILINE):
        return Gate("none", unchecked=held[1])
    version = _version(outcomes["version"])
    help_text = _output(outcomes, "help")
    devices = _devices(outcomes.get("devices"))
    ledger_env = _ledger_env(command, help_text, _output(outcomes, "banner"))
    if version and not _version(outcomes.get("control")):
        return Gate("parsed", _rejections(command, outcomes), version, devices, ledger_env)
    known = _known(help_text)
    if known.isdisjoint(options.MODEL.spellings):
        said = flags.last_output_line(outcomes["version"])
        return Gate("none", (f"{program} gives neither llama-server's version nor help: {said}",))
    problems = flags.missing_from_help(command.argv[1:], known)
    return Gate("help", problems, version, devices, ledger_env)


def configured(outcomes: Mapping[str, Outcome]) -> dict[str, str]:
    """Only a build with a semantic version, or that says so, reads config.ini."""
    reads = re.search(r"version: \d+\.\d+\.|using config file", _output(outcomes, "version"))
    return config.defaults(_output(outcomes, "config")) if reads else {}


def borrowed_libraries(outcomes: Mapping[str, Outcome]) -> str | None:
    """An LD_LIBRARY_PATH that was set for one build makes another run that build's code."""
    found = re.search(r"^(.+)\t(.+)$", _output(outcomes, "libraries"), re.MULTILINE)
    if not found:
        return None
    loaded = "does not find" if found[1] == "not found" else f"loads {found[1]} instead of"
    return f"it {loaded} its own libraries. Give the arm LD_LIBRARY_PATH={found[2]}"


def _harmless(command: Command) -> tuple[str, ...]:
    """Parsing `--log-file` truncates production's log, and parsing `--rpc` dials out."""
    args = command.argv[len(program_words(command.argv)) :]
    dropped = options.LOG.spellings + options.PROMPT_LOG.spellings + options.RPC.spellings
    if flags.Arguments(args, command.env).has(options.RPC):
        # These may name the remote devices, which the check will not have.
        dropped += options.DEVICE.spellings + options.TENSOR_OVERRIDE.spellings
    return flags.without(args, flags.variants(dropped))


def _output(outcomes: Mapping[str, Outcome], name: str) -> str:
    return outcomes[name].output if name in outcomes else ""


def _version(outcome: Outcome | None) -> str | None:
    match = _VERSION.search(outcome.output) if outcome and outcome.status == 0 else None
    return excerpt(match[1]) if match else None


def _rejections(command: Command, outcomes: Mapping[str, Outcome]) -> tuple[str, ...]:
    parse = outcomes.get("parse")
    if problem := flags.cannot_run(command.argv[0], parse):
        return (problem,)
    assert parse is not None
    if _version(parse):
        if _NO_SUCH_FLAG in _output(outcomes, "ending"):
            return (f"{_harmless(command)[-1]} needs a value on this build",)
        return ()
    if parse.status == 0:
        return ("an argument makes the server exit at once instead of serving",)
    lines = lines_of(parse.output)
    reason = next(filter(_REJECTION.search, lines), None) or flags.last_output_line(parse)
    if "--version" in reason:
        return (f"{_harmless(command)[-1]} needs a value on this build",)
    if reason.endswith(options.OLD_LOAD_MODES) and "--load-mode" in _output(outcomes, "help"):
        reason += "; this build takes --load-mode none, mmap, mlock or mmap+mlock"
    # The parser stops at its first complaint; the help can show the rest in the same run.
    known = _known(_output(outcomes, "help"))
    if known.isdisjoint(options.MODEL.spellings):
        return (excerpt(reason, 300),)
    others = flags.missing_from_help(command.argv[1:], known | flags.flags_in_help(reason))
    return (excerpt(reason, 300), *others)


def _entries(help_text: str) -> list[str]:
    return re.split(r"\n(?=-)", help_text)


def _known(help_text: str) -> frozenset[str]:
    """The flags in the help, but for those that it lists in order to say that they are gone."""
    heads = (
        re.split(r"\s{2,}(?!\s|-)|\n", entry)[0]
        for entry in _entries(help_text)
        if "argument has been removed" in " ".join(entry.split())
    )
    return flags.flags_in_help(help_text) - flags.flags_in_help(" ".join(heads))


def _devices(outcome: Outcome | None) -> tuple[ListedDevice, ...] | None:
    if outcome is None or outcome.status != 0 or "Available devices:" not in outcome.output:
        return None
    listed = lines_of(outcome.output.partition("Available devices:")[2])
    return tuple(
        ListedDevice(match[2], int(match[3]))
        for match in filter(None, map(_DEVICE.fullmatch, listed))
        if match[1] not in ("BLAS", "CPU")
    )


def _ledger_env(command: Command, help_text: str, banner: str) -> dict[str, str]:
    """Level 4 is the ledger on builds that hide it, and a flood with every prompt on the rest.

    The first builds to hide it kept the old help, but all of those print a hint as they start.
    """
    has_trace_level = any(
        "--log-verbosity" in entry and "trace" in entry for entry in _entries(help_text)
    )
    hidden = has_trace_level or re.search(r"verbosity = \d+ \(adjust with", banner)
    louder = any(command.env.get(name) == "5" for name in _VERBOSITY)
    return dict.fromkeys(_VERBOSITY, "4") if hidden and not louder else {}
