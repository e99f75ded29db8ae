"""The decorator that makes a function an Invoke task."""

import atexit
import gc
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from fleet.cli.terminal import Terminal, new_progress
from fleet.errors import BadInput, FleetError, Refused
from fleet.jobs.options import JobOption, JobOptions

Body = Callable[..., int | None]

DATA_FORMATS = ("text", "json", "yaml")
REPORT_FORMATS = (*DATA_FORMATS, "markdown")
CENSUS_FORMATS = (*REPORT_FORMATS, "html")


class Topic(Enum):
    """The headings under which the help lists commands, in its order."""

    SET_UP = "Set up"
    MEASURE = "Find better settings"
    RESULTS = "Read stored results"
    CHANGE = "Change production"
    LAUNCH = "Serve a new model"
    OPERATE = "Operate a service"
    WATCH = "Watch the fleet"
    REPAIR = "Follow or repair a job"
    DEVELOP = "Develop fleet"


class _DefaultText(str):
    """Invoke passes a default as if it had been typed. The class tells them apart."""


class JobTask(Task[Body]):
    """A task made from `body(options)` or `body(options, terminal)`.

    The body returns the exit code. The annotation of `options` is the `JobOptions` class that
    declares the flags.
    """

    def __init__(self, body: Body, formats: Sequence[str], topic: Topic) -> None:
        super().__init__(body, positional=[])
        self.topic = topic
        parameters = inspect.signature(body).parameters
        self.model: type[JobOptions] = parameters["options"].annotation
        self.formats = formats if "terminal" in parameters else ()

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        arguments = [_argument(option) for _, option in self.model.declared.values()]
        if self.formats:
            choices = f"One of {', '.join(self.formats)}."
            arguments.append(Argument("format", default="text", help=choices))
            arguments.append(Argument("verbose", kind=bool, default=False, help="Show all detail."))
        return arguments

    def __call__(self, context: Context, /, **arguments: Any) -> None:  # type: ignore[override]
        # At its usual pace, the collector is a large part of the CPU that a command costs.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # So is the interruption of one thread for another, where each host has two.
        sys.setswitchinterval(0.05)
        format, verbose = arguments.pop("format", "text"), arguments.pop("verbose", False)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _warning_printer()
                if self.formats and format not in self.formats:
                    known = ", ".join(self.formats)
                    raise BadInput(f"--format {format} is unknown.", f"Use {known}.")
                options = self.model(dry=bool(context.config.run.dry), **self._typed(arguments))
                terminal = Terminal(format, ask=not options.given.get("yes"), verbose=verbose)
                try:
                    code = self.body(options, terminal) if self.formats else self.body(options)
                finally:
                    terminal.end_progress()
        except (Exception, KeyboardInterrupt) as caught:
            from fleet.cli.output import show_error

            error = _as_fleet_error(caught)
            with suppress(OSError):
                show_error(error, format)
            code = error.exit_code
        if code:
            raise Exit(code=int(code))

    def _typed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that were typed, by keyword."""
        typed = {}
        for keyword, (_, option) in self.model.declared.items():
            raw = arguments.get(_parameter(option))
            if option.required:
                required(option.flag, raw)
            if raw in (None, False, []) or isinstance(raw, _DefaultText):
                continue
            for word in raw if isinstance(raw, list) else [raw]:
                if str(word).startswith("-") and not option.dashed:
                    raise BadInput(
                        f"{option.flag} needs a value, but {word!r} looks like an option."
                    )
            typed[keyword] = raw
        return typed


def command(
    formats: Sequence[str] = REPORT_FORMATS, *, topic: Topic = Topic.DEVELOP
) -> Callable[[Body], JobTask]:
    return lambda body: JobTask(body, formats, topic)


def _argument(option: JobOption[Any]) -> Argument:
    """Values stay text here, so that the option's own parser reports a bad one."""
    kind = bool if option.default is False else list if option.default == () else str
    default = _DefaultText(option.default) if option.default else False if kind is bool else None
    name = option.flag.removeprefix("--")
    alias = _parameter(option) if "-" in name else None
    return Argument(name, kind=kind, default=default, help=option.help, attr_name=alias)


def _parameter(option: JobOption[Any]) -> str:
    """Invoke's own help turns this back into the flag."""
    return option.flag.removeprefix("--").replace("-", "_")


def required(flag: str, value: str | None) -> str:
    if not value:
        raise BadInput(f"{flag} is required.", "Put --help before the task to see its options.")
    return value


def _warning_printer() -> Callable[..., None]:
    """Shows each of Python's warnings once, as fleet shows its own."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object) -> None:
        if (text := str(message)) not in shown:
            shown.add(text)
            new_progress(ask=False).warn(text)

    return show


def _as_fleet_error(error: BaseException) -> FleetError:
    if isinstance(error, FleetError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Refused("Interrupted.")
    if os.environ.get("FLEET_TRACEBACK"):
        raise error
    if isinstance(error, OSError) and error.filename:
        return FleetError(f"Cannot use {error.filename}: {error.strerror}.")
    return FleetError(
        f"fleet failed unexpectedly: {type(error).__name__}: {error}",
        "This is a bug. FLEET_TRACEBACK=1 shows where it happened.",
    )
