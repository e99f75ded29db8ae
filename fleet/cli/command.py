"""The decorator that makes a function a task, and closes Invoke's traps for it."""

import atexit
import functools
import gc
import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from fleet.errors import BadInput, FleetError, Refused

Body = Callable[..., int | None]

DATA_FORMATS = ("text", "json", "yaml")
REPORT_FORMATS = (*DATA_FORMATS, "markdown")

COMMON_HELP = {
    "host": "The host's name in the inventory.",
    "service": "The service's name, where the host has several.",
    "inventory": "Default: $FLEET_INVENTORY, ./inventory.yaml or the one in your config folder.",
    "yes": "Do not ask before stopping production.",
}


def command(
    help: Mapping[str, str] | None = None,
    *,
    repeated: Sequence[str] = (),
    formats: Sequence[str] = DATA_FORMATS,
    dashed: Sequence[str] = (),
) -> Callable[[Body], Task[Body]]:
    """Make a task whose options are keywords and whose return value is its exit code.

    Options are strings or booleans: parse numbers in the body, where a bad one gets a message.
    Only options named in `dashed` may have a value that starts with a dash.
    """

    def decorate(body: Body) -> Task[Body]:
        options = list(inspect.signature(body).parameters)[1:]
        texts = {**COMMON_HELP, "format": f"One of {', '.join(formats)}.", **(help or {})}

        @functools.wraps(body)
        def run(context: Context, **given: Any) -> None:
            # At its usual pace, the collector is a large part of the CPU that a command costs.
            gc.set_threshold(50_000)
            atexit.register(gc.freeze)
            try:
                _check(given, formats, dashed)
                with warnings.catch_warnings():
                    warnings.showwarning = _warner()
                    code = body(context, **given)
            except (Exception, KeyboardInterrupt) as caught:
                from fleet.cli.output import show_error

                error = _explained(caught)
                with suppress(OSError):
                    show_error(error, given.get("format", "text"))
                code = error.exit_code
            if code:
                raise Exit(code=int(code))

        return Task(
            run,
            positional=[],
            auto_shortflags=False,
            iterable=list(repeated),
            help={option: texts[option] for option in options},
        )

    return decorate


def is_dry(context: Context) -> bool:
    return bool(context.config.run.dry)


def required(option: str, value: str | None) -> str:
    if not value:
        raise BadInput(f"--{option} is required.", "Put --help before the task to see its options.")
    return value


def _warner() -> Callable[..., None]:
    """Shows each of Python's warnings once, as fleet shows its own."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object) -> None:
        from fleet.cli.progress import ConsoleProgress

        if (text := str(message)) not in shown:
            shown.add(text)
            ConsoleProgress(ask=False).warn(text)

    return show


def _explained(error: BaseException) -> FleetError:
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


def _check(given: Mapping[str, Any], formats: Sequence[str], dashed: Sequence[str]) -> None:
    for option, values in given.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str) and value.startswith("-") and option not in dashed:
                flag = f"--{option.replace('_', '-')}"
                raise BadInput(f"{flag} needs a value, but {value!r} looks like an option.")
    if given.get("format", "text") not in formats:
        raise BadInput(f"--format {given['format']} is unknown.", f"Use {', '.join(formats)}.")
