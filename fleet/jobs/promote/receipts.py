"""The promotions that a host could undo."""

from dataclasses import dataclass
from pathlib import Path
from posixpath import basename

from pydantic import ValidationError

from fleet.host.files import FileChange
from fleet.host.scripts import Section
from fleet.records.promotion import Receipt
from fleet.records.store import Damaged
from fleet.service.target import Target


@dataclass(frozen=True)
class Kept:
    """A promotion that has not been rolled back."""

    folder: str
    receipt: Receipt
    undo: tuple[FileChange, ...]
    edited: tuple[str, ...]
    """Its files that somebody has changed since."""


def last_promotion(target: Target) -> Kept | None:
    states = dict.fromkeys((target.account.system_state, target.account.user_state))
    sections = target.run("promote/receipts.sh", {"STATES": list(states)}, timeout=90)
    found = (_kept(name.removeprefix("promotion "), said) for name, said in sections.items())
    own = [kept for kept in found if kept and kept.receipt.service == target.name]
    return max(own, key=lambda kept: basename(kept.folder), default=None)


def _kept(folder: str, section: Section) -> Kept | None:
    head, *rows = [*filter(None, section.text.split("\n"))] or [""]
    try:
        receipt = Receipt.model_validate_json(head)
    except ValidationError:
        Damaged(Path(folder, "receipt.json"), "it is no promotion's receipt").warn()
        return None
    undo, edited = [], []
    for number, (path, row) in enumerate(zip(receipt.paths, rows, strict=False)):
        after, now, original = [*row.split(), "", ""][:3]
        copy_of = f"{folder}/original.{number}" if original == "kept" else None
        is_unit = ".service.d/" in path
        undo.append(FileChange(path, None, after, copy_of=copy_of, is_unit=is_unit))
        edited += [path] if now != after else []
    return Kept(folder, receipt, tuple(undo), tuple(edited))
