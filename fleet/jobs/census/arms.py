"""The arms that an operator writes: on the command line, in the inventory, or as a matrix."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import commonprefix

from fleet.errors import BadInput
from fleet.host.command import SECRET_FLAG, holds_secret
from fleet.inventory.names import MAX_ARMS, MAX_NAME, check_arm, is_flag
from fleet.inventory.schema import Service

BASELINE = "production"

_WORD = re.compile(
    r"""(?P<key>[^\s='"]+=)?(?:(['"])(?P<quoted>.*?)\2(?=\s|\Z)|(?P<bare>\S*))""", re.S
)
_SECRET = re.compile(r"(^|[-_])(api[-_]?keys?|token|secret|password|passwd)$|^-hft$", re.I)
_EXAMPLE = "Write --arm 'NAME KEY=VALUE ...', with quotes around a value that holds a space."


@dataclass(frozen=True)
class Candidate:
    name: str
    overrides: Mapping[str, str]
    generated: bool = False


def written_arms(service: Service, typed: Sequence[str], *, default: bool) -> list[Candidate]:
    """The arms given with --arm. If there are none and `default` is set, the inventory's."""
    listed = [Candidate(name, keys) for name, keys in service.arms.items()]
    listed += crossed(service.matrix)
    arms = [_resolve(text, listed) for text in typed] if typed or not default else listed
    if len(arms) > MAX_ARMS:
        raise BadInput(f"{len(arms)} arms are more than the limit of {MAX_ARMS}.")
    for name, count in Counter(arm.name for arm in arms).items():
        if count > 1:
            raise BadInput(f"Two arms are named {name!r}.", "Give each its own name.")
    for arm in arms:
        if arm.name == BASELINE:
            raise BadInput(f"{BASELINE!r} names the baseline.", "Give the arm another name.")
        refuse_secrets(f"Arm {arm.name!r}", arm.overrides)
    return arms


def refuse_secrets(what: str, keys: Iterable[str]) -> None:
    for key in _secret_keys(keys):
        raise BadInput(
            f"{what} sets {key}, and an arm's values are stored in its record.",
            "Keep secrets in the service's env file. Every arm inherits them from there.",
        )


def _secret_keys(keys: Iterable[str]) -> Iterator[str]:
    """Given a mapping, its values are read too. The path of a file is no secret."""
    for key in keys:
        value = str(keys[key]) if isinstance(keys, Mapping) else ""
        # A name is judged without its value, so that KEY_CACHE_TYPE=bfloat16 passes.
        named = holds_secret(key, "") and not (is_flag(key) or value.startswith("/"))
        if named or holds_secret("", value) or _SECRET.search(key) or SECRET_FLAG.fullmatch(key):
            yield key


def parse_arm(text: str) -> Candidate:
    """Nothing expands. A quote counts only where it wraps a whole name or value."""
    (misplaced, name), *words = list(_words(text)) or [(None, "")]
    if misplaced:
        raise BadInput(f"--arm {text[:60]!r} does not begin with a name.", _EXAMPLE)
    overrides = _overrides(words, f"--arm {name!r}", _EXAMPLE)
    check_arm(name, overrides)
    return Candidate(name, overrides)


def parse_change(text: str, flag: str) -> Candidate:
    """An arm's settings without a name. It is named by its own text."""
    example = f"Write {flag} 'KEY=VALUE --flag=VALUE', with quotes around a value that has a space."
    if not (overrides := _overrides(_words(text), flag, example)):
        raise BadInput(f"{flag} sets nothing.", example)
    check_arm("change", overrides, flag)
    for key in _secret_keys(overrides):
        raise BadInput(
            f"{flag} sets {key}, and its values are kept in records and in the host's history.",
            "Put the secret in a file on the host, and name that, as with --api-key-file=PATH.",
        )
    return Candidate(text.strip(), overrides)


def _overrides(words: Iterable[tuple[str | None, str]], where: str, example: str) -> dict[str, str]:
    overrides: dict[str, str] = {}
    bare_flag = None
    for key, value in words:
        if key is None and re.match(r"--?[A-Za-z]", value):
            key, value, bare_flag = value, "", value
        elif key is None and bare_flag:
            overrides[bare_flag], bare_flag = value, None
            continue
        elif key is None:
            raise BadInput(f"{where}: {value[:60]!r} is not KEY=VALUE.", example)
        else:
            bare_flag = None
        if key in overrides:
            raise BadInput(f"{where} sets {key} twice.", "Keep one.")
        overrides[key] = value
    return overrides


def crossed(matrix: Mapping[str, Sequence[str]]) -> list[Candidate]:
    """Every combination, each named for its values."""
    if not matrix:
        return []
    axes = [zip(_labels(key, values), values, strict=True) for key, values in matrix.items()]
    combinations = list(itertools.product(*axes))
    names = ["-".join(label for label, _ in choice)[: MAX_NAME - 4] for choice in combinations]
    if len(set(names)) < len(names):
        names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
    return [
        Candidate(name, dict(zip(matrix, (value for _, value in choice), strict=True)))
        for name, choice in zip(names, combinations, strict=True)
    ]


def _labels(key: str, values: Sequence[str]) -> list[str]:
    """Paths are told apart by the parts in which they differ."""
    parts = [value.split("/") for value in values]
    head = min(len(commonprefix(parts)), *(len(part) - 1 for part in parts))
    rests = [part[head:] for part in parts]
    tail = min(len(commonprefix([r[::-1] for r in rests])), *(len(rest) - 1 for rest in rests))
    labels = ["_".join(rest[: len(rest) - tail]).removesuffix(".gguf") for rest in rests]
    prefix = key.lstrip("-") if is_flag(key) else ""
    return [re.sub(r"[^\w.+-]+", "_", f"{prefix}{label}").strip("-") or "none" for label in labels]


def _words(text: str) -> Iterator[tuple[str | None, str]]:
    for match in _WORD.finditer(text):
        if match[0]:
            value = match["bare"] if match["quoted"] is None else match["quoted"]
            yield match["key"] and match["key"][:-1], value


def _resolve(text: str, listed: Sequence[Candidate]) -> Candidate:
    """A name alone is the inventory's arm, or else production's own shape."""
    known = {arm.name: arm for arm in listed}
    if text in known:
        return known[text]
    arm = parse_arm(text)
    if arm.overrides:
        return arm
    if arm.name in known:
        return known[arm.name]
    for near in difflib.get_close_matches(arm.name, known, n=1, cutoff=0.75):
        raise BadInput(f"The inventory has no arm {arm.name!r}.", f"Did you mean {near!r}?")
    return arm
