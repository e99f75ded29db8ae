"""Stored results: one folder for each run, holding its document and its raw evidence."""

import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import platformdirs
from pydantic import ValidationError

from fleet.errors import BadInput, RecordSkipped, Refused
from fleet.paths import expanded, write_atomically
from fleet.values import Document

D = TypeVar("D", bound=Document)

RECORD = "record.json"
EVIDENCE = "evidence"
MAX_RECORD_BYTES = 256 * 1024**2

_RUN_ID = re.compile(r"[0-9a-z][0-9a-z-]{0,63}")
_SUBJECT = re.compile(rb'\n "host": (".*"),\n "service": (".*"),\n')


@dataclass(frozen=True)
class Damaged:
    path: Path
    reason: str

    def __str__(self) -> str:
        return f"{self.path} cannot be read: {self.reason}"

    def warn(self) -> None:
        """For a reader that goes on without it."""
        warnings.warn(f"{self}. It was left out.", RecordSkipped, stacklevel=1)


def state_dir() -> Path:
    given = os.environ.get("FLEET_STATE_DIR")
    return expanded(given).absolute() if given else platformdirs.user_state_path("fleet")


@contextmanager
def alone(path: Path, busy: Refused) -> Iterator[None]:
    """Holds a lock on a file in the state folder. Raises `busy` if another command has it."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = path.open("a")
    except OSError as error:
        raise Refused(
            f"Cannot keep records in {path.parent}: {error.strerror}.",
            "Set FLEET_STATE_DIR to a folder that you can write.",
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        yield


def new_run_id() -> str:
    """The time in UTC, so that ids sort by age, and a random tail."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}"


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def run_dir(kind: str, run_id: str) -> Path:
    if not is_run_id(run_id):
        raise BadInput(f"{run_id!r} is not a run id.", "`fleet runs` lists them.")
    return state_dir() / kind / run_id


def run_ids(kind: str) -> list[str]:
    """Newest first. A folder counts once its record is there, and the record is written last."""
    records = (state_dir() / kind).glob(f"*/{RECORD}")
    return sorted(r.parent.name for r in records if _RUN_ID.fullmatch(r.parent.name))[::-1]


def save_run(kind: str, run_id: str, document: Document, evidence: Mapping[str, bytes]) -> Path:
    """Store a run, or store it again. Returns its folder."""
    folder = run_dir(kind, run_id)
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, data in evidence.items():
            write_atomically(folder / EVIDENCE / _inside(name), data)
        write_atomically(folder / RECORD, _encode(document))
    except OSError as error:
        raise Refused(
            f"Cannot store the record in {folder}: {error.strerror}.",
            "Make room there, or set FLEET_STATE_DIR to a folder that you can write.",
        ) from error
    return folder


def load_run(kind: str, run_id: str | None, model: type[D]) -> D:
    """The run with this id or unique part of one; without one, the newest."""
    found = read_run(kind, _find(kind, run_id), model)
    if isinstance(found, Damaged):
        raise BadInput(f"{found}.", "Choose another with --run; `fleet runs` lists them.")
    return found


def readable_runs(
    kind: str,
    model: type[D],
    most: int | None = None,
    *,
    hosts: Collection[str] | None = None,
    service: str | None = None,
    newest_only: bool = False,
    on_damaged: Callable[[Damaged], None] = Damaged.warn,
) -> Iterator[D]:
    """Newest first, each read only when it is asked for. `most` counts those that are read.

    `newest_only` gives one run for each host and service. Of a record that is not wanted, only the
    beginning is read. By default, each damaged record is skipped with a warning.
    """
    done: set[tuple[object, object]] = set()

    def is_wanted(host: object, name: object) -> bool:
        is_asked = (hosts is None or host in hosts) and service in (None, name)
        return is_asked and (host, name) not in done

    def may_be_wanted(run_id: str) -> bool:
        subject = _subject_of(run_dir(kind, run_id) / RECORD)
        return subject is None or is_wanted(*subject)

    narrowed = hosts is not None or service is not None or newest_only
    for run_id in islice(filter(may_be_wanted if narrowed else None, run_ids(kind)), most):
        if isinstance(found := read_run(kind, run_id, model), Damaged):
            on_damaged(found)
            continue
        subject = getattr(found, "host", None), getattr(found, "service", None)
        if is_wanted(*subject):
            if newest_only:
                done.add(subject)
            yield found


def _subject_of(record: Path) -> tuple[str, str] | None:
    """Its host and its service, where its first lines have them as `_encode` writes them."""
    try:
        with record.open("rb") as file:
            match = _SUBJECT.search(file.read(1024))
        return (json.loads(match[1]), json.loads(match[2])) if match else None
    except (OSError, ValueError):
        return None


def read_run(kind: str, run_id: str, model: type[D]) -> D | Damaged:
    return read_document(run_dir(kind, run_id) / RECORD, model)


def read_document(path: Path, model: type[D]) -> D | Damaged:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            return Damaged(path, f"it is over the limit of {MAX_RECORD_BYTES // 1024**2} MiB")
        return parse_document(path.read_bytes(), path, model)
    except OSError as error:
        return Damaged(path, str(error.strerror))


def read_or_empty(
    path: Path, model: type[D], on_damaged: Callable[[Damaged], None] = Damaged.warn
) -> D:
    """A document that is missing or damaged has the model's defaults."""
    found = read_document(path, model) if path.exists() else model()
    if isinstance(found, Damaged):
        on_damaged(found)
        return model()
    return found


def parse_document(text: bytes, path: Path, model: type[D]) -> D | Damaged:
    """`path` says where the text came from."""
    try:
        data = json.loads(text)
        version = data.get("schema") if isinstance(data, dict) else None
        if not isinstance(version, int):
            return Damaged(path, "it has no schema number")
        if version > model.model_fields["schema_version"].default:
            return Damaged(path, f"a newer fleet wrote it (schema {version})")
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        return Damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
    except (ValueError, RecursionError):
        return Damaged(path, "it is not whole JSON")


def prune_runs(kind: str, keep: int) -> None:
    """Remove all but the newest runs."""
    for run_id in run_ids(kind)[keep:]:
        shutil.rmtree(run_dir(kind, run_id), ignore_errors=True)


def _find(kind: str, wanted: str | None) -> str:
    known = run_ids(kind)
    if not known:
        raise BadInput(f"No {kind} is stored in {state_dir()}.", f"Run `fleet {kind}` first.")
    if not wanted or wanted in known:
        return wanted or known[0]
    matches = [run_id for run_id in known if run_id.startswith(wanted)]
    matches = matches or [run_id for run_id in known if wanted in run_id]
    if not matches:
        raise BadInput(f"No stored {kind} has the id {wanted!r}.", f"The newest is {known[0]}.")
    if len(matches) > 1:
        raise BadInput(
            f"{len(matches)} runs have {wanted!r} in their ids.",
            f"Give more of the id: {', '.join(matches[:5])}.",
        )
    return matches[0]


def _encode(document: Document) -> str:
    return json.dumps(document.model_dump(mode="json"), indent=1) + "\n"


def _inside(name: str) -> Path:
    """A relative path that cannot leave its folder, whatever a host called the file."""
    return Path(*(_file_name(part) for part in name.split("/")))


def _file_name(part: str) -> str:
    name = quote(part, errors="backslashreplace")
    if name in ("", ".", ".."):
        return name.replace(".", "%2E") or "%"
    if len(name) > 200:
        return f"{name[:180]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name
