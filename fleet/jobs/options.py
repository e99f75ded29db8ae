"""How a job declares its options, and the options that several jobs share.

A job's options are the attributes of one `JobOptions` class. The command's flags, its help, the
reference and the Python API's keywords all derive from that class. `fleet --help` imports every
such class, so a parser imports what it needs only when it is called.
"""

import copy
import functools
import shlex
from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, TypeVar, cast, overload

from fleet.errors import BadInput

if TYPE_CHECKING:
    from fleet.progress import Progress
    from fleet.records.window import Guard

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Options_contra = TypeVar("Options_contra", bound="JobOptions", contravariant=True)
Parser = Callable[[Any, str], T]
"""Takes the given value, and the flag to name in an error."""


class JobOption(Generic[T]):
    """One option. Read from a `JobOptions` object, it is the parsed value."""

    def __init__(
        self,
        help: str,
        parse: Parser[T],
        *,
        default: object = None,
        unset: object = None,
        keyword: str = "",
        flag: str = "",
        required: bool = False,
        dashed: bool = False,
        cli_only: bool = False,
    ) -> None:
        """
        default: Parsed like a given value, and shown in the help.
        unset: The value when the option is not given and has no default.
        keyword: The name in the API. Default: the attribute's name, without a final `_s`.
        flag: The name on the command line. Default: the keyword, with dashes.
        dashed: Its value may start with a dash.
        """
        self.help = f"{help} Default: {default}." if default else help
        self.parse, self.default, self.unset = parse, default, unset
        self.keyword, self._flag = keyword, flag
        self.required, self.dashed, self.cli_only = required, dashed, cli_only

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.keyword = self.keyword or attribute.removesuffix("_s")

    def __get__(self, options: object, owner: type) -> T:
        """Python calls this only for an option that was not given."""
        return cast(T, self.unset) if self.default is None else self.parse(self.default, self.flag)

    @property
    def flag(self) -> str:
        return "--" + (self._flag or self.keyword).replace("_", "-")


class JobOptions:
    """Parses its keyword arguments. A subclass checks combinations in its own `__init__`."""

    declared: ClassVar[dict[str, tuple[str, JobOption[Any]]]] = {}
    """The attribute and the option for each keyword, in the order of the help."""

    def __init_subclass__(cls, without: Sequence[str] = ()) -> None:
        """`without` names inherited keywords that this job does not offer."""
        inherited = (getattr(base, "declared", {}) for base in reversed(cls.__bases__))
        declared = {k: v for each in inherited for k, v in each.items() if k not in without}
        own = {o.keyword: (name, o) for name, o in vars(cls).items() if isinstance(o, JobOption)}
        cls.declared = declared | own

    def __init__(self, *, dry: bool = False, **given: Any) -> None:
        self.dry, self.given = dry, given
        for keyword, raw in given.items():
            if keyword not in self.declared:
                raise TypeError(f"{type(self).__name__} has no option {keyword!r}")
            attribute, option = self.declared[keyword]
            if not self._is_unset(option, raw):
                setattr(self, attribute, option.parse(raw, option.flag))

    def having(self, **attributes: object) -> Self:
        """A copy with other values, which are not parsed."""
        if unknown := [name for name in attributes if not hasattr(self, name)]:
            raise TypeError(f"{type(self).__name__} has no attribute {unknown[0]!r}")
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def as_command(self, name: str, *without: str) -> str:
        """The options that were given, but for some keywords, after the command of that name."""
        return shlex.join(["fleet", name, *self.as_words(*without)])

    def as_words(self, *without: str) -> list[str]:
        words = []
        for keyword, raw in self.given.items():
            flag = self.declared[keyword][1].flag
            if keyword not in without and raw not in (None, False):
                pairs = ((flag, word) for word in strings(raw))
                words += [flag] if raw is True else [word for pair in pairs for word in pair]
        return words

    def _is_unset(self, option: JobOption[Any], raw: object) -> bool:
        return raw is None or (raw == "" and not option.default)


class ApiFunction(Protocol[Options_contra, T_co]):
    def __call__(self, **given: Any) -> T_co: ...

    def with_options(self, options: Options_contra, *, progress: "Progress") -> T_co:
        """The job as it is written, for a caller that has parsed the options."""


def python_api(
    model: type[Options_contra], *, required: str = "", dry: bool = False
) -> Callable[[Callable[..., T]], ApiFunction[Options_contra, T]]:
    """Replace a function's first parameter, its options, with one keyword for each option."""

    def decorate(job: Callable[..., T]) -> ApiFunction[Options_contra, T]:
        defaults = {k: o.default for k, (_, o) in model.declared.items() if not o.cli_only}
        defaults |= {required: Parameter.empty} if required else {}
        defaults |= {"dry": False} if dry else {}
        keywords = [Parameter(k, Parameter.KEYWORD_ONLY, default=v) for k, v in defaults.items()]
        own = signature(job)
        public = own.replace(parameters=[*keywords, *list(own.parameters.values())[1:]])

        @functools.wraps(job)
        def call(**given: Any) -> T:
            public.bind(**given)
            others = {name: given.pop(name) for name in list(given) if name not in defaults}
            return job(model(**given), **others)

        vars(call).update(__signature__=public, with_options=job)
        return cast("ApiFunction[Options_contra, T]", call)

    return decorate


@overload
def value(help: str, parse: Parser[T], *, default: object, **more: Any) -> JobOption[T]: ...
@overload
def value(help: str, parse: Parser[T], *, unset: T, **more: Any) -> JobOption[T]: ...
@overload
def value(help: str, parse: Parser[T], **more: Any) -> JobOption[T | None]: ...
def value(help: str, parse: Parser[Any], **more: Any) -> JobOption[Any]:
    return JobOption(help, parse, **more)


def text(help: str, **more: Any) -> JobOption[str]:
    """Empty when it is not given."""
    return JobOption(help, lambda raw, _: str(raw), unset="", **more)


def switch(help: str, **more: Any) -> JobOption[bool]:
    return JobOption(help, lambda raw, _: bool(raw), default=False, **more)


def repeated(help: str, **more: Any) -> JobOption[tuple[str, ...]]:
    return JobOption(help, strings, default=(), **more)


def strings(raw: object, flag: str = "") -> tuple[str, ...]:
    """The API takes one value in place of a list of one."""
    return tuple(map(str, raw)) if isinstance(raw, list | tuple | set) else (str(raw),)


def quantity(parser: str) -> Parser[Any]:
    """The parser of this name in fleet.quantities."""

    def parse(raw: object, flag: str) -> Any:
        from fleet import quantities

        return getattr(quantities, parser)(str(raw), flag)

    return parse


duration: Parser[float] = quantity("parse_duration")
count: Parser[int] = quantity("parse_count")
tokens: Parser[int] = quantity("parse_tokens")
share: Parser[float] = quantity("parse_share")
mib: Parser[float] = quantity("parse_mib")


def one_of(*choices: T) -> Parser[T]:
    def parse(raw: object, flag: str) -> T:
        for choice in choices:
            if choice == str(raw).lower():
                return choice
        known = ", ".join(map(str, choices))
        raise BadInput(f"{flag} {str(raw)[:60]} is unknown.", f"Use {known}.")

    return parse


MAX_BAKE_S = 24 * 3600


def _bake(raw: object, flag: str) -> float:
    if str(raw).lower() in ("off", "0", "false"):
        return 0.0
    if (seconds := duration(raw, flag)) > MAX_BAKE_S:
        raise BadInput(f"{flag}: The limit is 24h.")
    return seconds


_GUARDS: "tuple[Guard, ...]" = ("system", "user", "process")

HOST = text("The host's name in the inventory.", required=True)
ANY_HOST = text("The host's name in the inventory, or any SSH destination.", required=True)
HOSTS = repeated(
    "A host's name in the inventory. May be repeated. Default: every host but the lab.",
    keyword="host",
)
GROUPS = repeated("A group's name in the inventory. May be repeated.", keyword="group")
SERVICE = text("The service's name, where the host has several.")
INVENTORY = text("Default: $FLEET_INVENTORY, ./inventory.yaml or the one in your config folder.")
YES = switch("Do not ask before stopping production.", cli_only=True)
GUARD = value(
    "system, user or process. Default: the strongest that the host allows.", one_of(*_GUARDS)
)
WAIT_IDLE = value(
    "Wait up to this long, as 5m, until production has no request in flight.", duration, unset=0.0
)
BOOT_TIMEOUT = value(
    "The longest that a server may take to boot. Default: the inventory's.", duration
)
BAKE = value(
    "Have the host watch the change for this long, as 10m, and undo it if users are worse off; "
    "or off. Default: the inventory's.",
    _bake,
)
ALLOW_SLOWER = value(
    "For a bake: how much more time for each token you expect and accept, as 40%.", share, unset=0.0
)
ACCEPT_DRIFT = switch("Go on although production would come back with other flags than it runs.")
ALLOW_OPEN = switch("Go on although production would lose its API key, TLS or loopback address.")


class HostOptions(JobOptions):
    host = HOST
    inventory = INVENTORY


class HistoryOptions(JobOptions):
    host = ANY_HOST
    service = text("List only this service's jobs.")
    since_s = value("List only the jobs of this last time, as 7d.", duration)
    inventory = INVENTORY
