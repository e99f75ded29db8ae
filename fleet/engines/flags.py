"""What every engine's command line has in common: finding, replacing and vetting flags."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from typing import Literal, Self

from fleet.engines.logtext import last_match, lines_of
from fleet.engines.replies import excerpt
from fleet.host.command import Command, Outcome

TORCH_VARIABLES = (
    "TORCH",
    "PYTORCH_",
    "PYTHON",
    "TRITON_",
    "AITER_",
    "TRANSFORMERS_",
    "TOKENIZERS_",
)
"""How the variables begin that every engine built on PyTorch reads."""

_ALL_VALUES = 1000
_FLAG = re.compile(r"--?[A-Za-z]")
_FLAG_IN_HELP = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")


@dataclass(frozen=True)
class Option:
    """One setting under all its names."""

    spellings: tuple[str, ...]
    variable: str | None = None
    former_variable: str | None = None
    """The one that older builds read."""

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.variable, self.former_variable)))


@dataclass(frozen=True)
class FlagEdit:
    """Drop every use of `spellings`, each with up to `values` arguments, then append `add`.

    `--flag=value` is a use too. A word that begins like a flag is never a value, because one
    flag can be bare on one build and take a value on the next.
    """

    spellings: tuple[str, ...]
    values: int
    add: tuple[str, ...]
    after: str | None = None
    """For a positional argument: `add` instead replaces the value that follows this word."""
    aliases: tuple[str, ...] = ()
    """Those of `spellings` that mean just what the flag in `add` means, itself among them."""
    variable: str | None = None
    """The variable from which the engine takes this setting where no flag gives it."""


@dataclass(frozen=True)
class ListedDevice:
    description: str
    total_mib: int | None = None


@dataclass(frozen=True)
class Gate:
    """What the engine said about a command, with no model loaded."""

    method: Literal["parsed", "help", "none"]
    """`parsed`: the engine parsed the exact argv. `help`: flag names were found in its help."""
    problems: tuple[str, ...] = ()
    """Those of `Settings.problems` too."""
    version: str | None = None
    devices: tuple[ListedDevice, ...] | None = None
    """The GPUs that this binary can use; None where it cannot say."""
    ledger_env: Mapping[str, str] = field(default_factory=dict)
    """Variables that make this build print its memory ledger, and change nothing else."""
    borrowed: str | None = None
    """Why it would not run on the libraries in its own folder."""
    unchecked: str | None = None
    """Why the engine was not asked at all."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """What the engine's own configuration files set, as variables."""
    empties: str | None = None
    """A log that those files name, which every start empties whatever its flags say."""
    variables: frozenset[str] = frozenset()
    """Those that its help names."""
    usage: str = field(default="", repr=False, compare=False)
    """Its help, where that was read."""


def is_flag(word: str) -> bool:
    return _FLAG.match(word) is not None


def dashed(flag: str) -> str:
    """Most engines read `--ctx_size` as `--ctx-size`."""
    return flag.replace("_", "-") if flag.startswith("--") else flag


def variants(spellings: Iterable[str]) -> tuple[str, ...]:
    forms = (
        form
        for flag in spellings
        for form in (flag, dashed(flag), flag[:2] + flag[2:].replace("-", "_"))
    )
    return tuple(dict.fromkeys(forms))


def paths(*models: str | None) -> tuple[str, ...]:
    """Those that are paths, not names on the hub."""
    return tuple(name for name in models if name and name.startswith(("/", "./", "../")))


def uses(args: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag as typed, with the value that follows it, if one does."""
    for word, following in zip(args, (*args[1:], None), strict=False):
        if is_flag(word):
            flag, equals, value = word.partition("=")
            if equals:
                yield flag, value
            else:
                yield flag, None if following is None or is_flag(following) else following


class Arguments:
    """Settings by precedence: the last flag, else a config file's, else the variable."""

    def __init__(
        self, args: Sequence[str], env: Mapping[str, str], configured: Sequence[str] = ()
    ) -> None:
        self._uses = [(dashed(flag), value) for flag, value in (*uses(configured), *uses(args))]
        self._env = env

    @classmethod
    def of(cls, command: Command) -> Self:
        return cls(command.argv[1:], command.env, command.configured)

    def every(self, option: Option) -> list[str | None]:
        spellings = {dashed(flag) for flag in option.spellings}
        found = [value for flag, value in self._uses if flag in spellings]
        given = (self._env[name] for name in option.variables if name in self._env)
        return found or [*islice(given, 1)]

    def has(self, option: Option) -> bool:
        return bool(self.every(option))

    def text(self, option: Option) -> str | None:
        found = self.every(option)
        return (found[-1] or None) if found else None

    def integer(self, option: Option) -> int | None:
        text = (self.text(option) or "").strip()
        return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else None

    def positive(self, option: Option) -> int | None:
        value = self.integer(option)
        return value if value is not None and value > 0 else None

    def last_of(self, spellings: Collection[str]) -> str | None:
        return next((flag for flag, _ in reversed(self._uses) if flag in spellings), None)


def replacement(
    flag: str,
    value: str,
    synonyms: Iterable[Sequence[str]],
    rivals: Iterable[Sequence[str]] = (),
    lists: Collection[str] = (),
) -> FlagEdit:
    """Set a flag in place of its synonyms, its rivals and its negation.

    `lists` are the flags that take several values.
    """
    same, family = (
        next((names for names in groups if dashed(flag) in map(dashed, names)), ())
        for groups in (synonyms, rivals)
    )
    if not (same or family) and flag.startswith("--"):
        stem = flag[2:].removeprefix("no-")
        family = (f"--{stem}", f"--no-{stem}")
    return FlagEdit(
        variants((flag, *same, *family)),
        _ALL_VALUES if dashed(flag) in lists else 1,
        (flag, value) if value else (flag,),
        aliases=variants((flag, *same)),
    )


def without(args: Sequence[str], spellings: Collection[str], values: int = 1) -> tuple[str, ...]:
    kept, owed = [], 0
    for word in args:
        if word.partition("=")[0] in spellings:
            owed = 0 if "=" in word else values
        elif owed and not is_flag(word):
            owed -= 1
        else:
            owed = 0
            kept.append(word)
    return tuple(kept)


def edited(argv: Sequence[str], edits: Iterable[FlagEdit]) -> tuple[str, ...]:
    words = tuple(argv)
    for edit in edits:
        words = without(words, edit.spellings, edit.values)
        if edit.after not in words:
            words += edit.add
            continue
        place = words.index(edit.after) + 1
        taken = place < len(words) and not is_flag(words[place])
        words = (*words[:place], *edit.add[-1:], *words[place + taken :])
    return words


def flags_in_help(text: str) -> frozenset[str]:
    return frozenset(_FLAG_IN_HELP.findall(text))


def missing_from_help(
    args: Sequence[str], known: Collection[str], spelt: Callable[[str], str] = dashed
) -> tuple[str, ...]:
    """`spelt` gives a flag as the engine's parser would look it up."""
    problems = []
    for flag in dict.fromkeys(flag for flag, _ in uses(args)):
        if flag not in known and spelt(flag) not in known:
            nearest = get_close_matches(flag, sorted(known), n=1, cutoff=0.75)
            hint = f"; the nearest is {nearest[0]}" if nearest else ""
            problems.append(f"{flag} is not in this build's help{hint}")
    return tuple(problems)


def gate_by_help(
    program: str, args: Sequence[str], outcome: Outcome | None, spelt: Callable[[str], str] = str
) -> Gate:
    """Judges `PROGRAM ARGS --help`, for a parser that checks each value on its way to the help."""
    if problem := cannot_run(program, outcome):
        return Gate("none", (problem,))
    assert outcome is not None
    if outcome.status != 0:
        if complaint := usage_error(outcome):
            return Gate("help", (complaint,))
        return Gate("none", (f"{program} cannot print its help: {last_output_line(outcome)}",))
    known = flags_in_help(outcome.output)
    if "--help" not in known:
        return Gate("none", (f"{program} printed no help: {last_output_line(outcome)}",))
    return Gate("help", missing_from_help(args, known, spelt))


def usage_error(outcome: Outcome) -> str | None:
    """What argparse or clap complained of."""
    match = last_match(lines_of(outcome.output), r"(?:^|: )(error: .*)")
    return excerpt(match[1], 300) if match and outcome.status == 2 else None


def cannot_run(program: str, outcome: Outcome | None) -> str | None:
    """The problem, where a check did not get as far as reading its arguments."""
    if outcome is None:
        return f"{program} was not checked"
    if outcome.status in (124, 137):
        return f"{program} did not answer in time"
    if outcome.status in (125, 126, 127):  # 125: the container did not start.
        return f"{program} cannot be run: {last_output_line(outcome)}"
    if outcome.status > 128:
        return f"{program} was ended by signal {outcome.status - 128}: {last_output_line(outcome)}"
    return None


def last_output_line(outcome: Outcome) -> str:
    lines = lines_of(outcome.output)
    return excerpt(lines[-1], 300) if lines else f"exit {outcome.status} with no output"
