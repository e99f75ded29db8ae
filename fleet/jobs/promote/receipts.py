"""The promotions that a host could undo."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import basename

from pydantic import ValidationError

from fleet.errors import Refused
from fleet.host.account import Account
from fleet.host.base import Host
from fleet.host.files import FileChange
from fleet.host.other_account import as_account
from fleet.host.scripts import Section, Sections, script
from fleet.records.promotion import Receipt
from fleet.records.store import Damaged

_NAME = re.compile(r"\d{8}-\d{6}")
"""A run id begins with its time."""
_TEMPLATE = "promote/receipts.sh"


@dataclass(frozen=True)
class LivePromotion:
    """A promotion that has not been rolled back."""

    folder: str
    receipt: Receipt
    undo: tuple[FileChange, ...]
    edited: tuple[str, ...]
    """Its files that somebody has changed since."""
    owner: str | None = None
    """The account in whose home it is kept, where that is another's."""


def last_promotion(host: Host, account: Account, *services: str) -> LivePromotion | None:
    kept = reversed(promotions(host, account))
    return next((each for each in kept if each.receipt.service in services), None)


def promotions(host: Host, account: Account) -> list[LivePromotion]:
    """Oldest first, of any account that this one may act for."""
    settings = {"STATES": [account.system_state, account.user_state]}
    found = list(_listed(host.run(script(_TEMPLATE, settings), timeout=90, root=account.root)))
    for user in account.others:
        with suppress(Refused):
            theirs = as_account(host, user).run(script(_TEMPLATE, {"STATES": ()}), timeout=90)
            found += (replace(kept, owner=user) for kept in _listed(theirs))
    return sorted(found, key=lambda kept: basename(kept.folder))


def _listed(sections: Sections) -> Iterator[LivePromotion]:
    folders = {name.removeprefix("promotion "): said for name, said in sections.items()}
    found = (
        _read_promotion(path, said) for path, said in folders.items() if _NAME.match(basename(path))
    )
    return filter(None, found)


def _read_promotion(folder: str, section: Section) -> LivePromotion | None:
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
    return LivePromotion(folder, receipt, tuple(undo), tuple(edited))
