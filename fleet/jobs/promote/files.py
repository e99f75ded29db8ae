"""The files that a promotion changes, and those that earlier ones kept on the host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from posixpath import basename

from pydantic import ValidationError

from fleet.errors import Refused
from fleet.host.scripts import Section
from fleet.jobs.census.production import Scene
from fleet.jobs.promote.dropin import drop_in
from fleet.jobs.promote.envfile import set_keys
from fleet.records.promotion import Receipt
from fleet.service.target import Target
from fleet.window.change import ABSENT, Copy, FileChange, Word


@dataclass(frozen=True)
class Kept:
    """A promotion that has not been rolled back."""

    folder: str
    receipt: Receipt
    undo: tuple[FileChange, ...]
    edited: tuple[str, ...]
    """Its files that somebody has changed since."""


@dataclass(frozen=True)
class OnHost:
    env_text: str | None
    """Without its secrets."""
    env_digest: str | None
    last: Kept | None


@dataclass(frozen=True)
class Edits:
    files: tuple[FileChange, ...]
    diff: tuple[str, ...]


def read_files(target: Target) -> OnHost:
    states = dict.fromkeys((target.account.system_state, target.account.user_state))
    sections = target.run("promote/files.sh", {"STATES": list(states)}, timeout=90)
    found = (
        _kept(name.removeprefix("promotion "), said)
        for name, said in sections.items()
        if name.startswith("promotion ")
    )
    own = [kept for kept in found if kept and kept.receipt.service == target.name]
    readable = "env-file" in sections
    return OnHost(
        env_text=sections["env-file"].text if readable else None,
        env_digest=sections["digest"].text.strip() if readable else None,
        last=max(own, key=lambda kept: basename(kept.folder), default=None),
    )


def edits_for(scene: Scene, overrides: Mapping[str, str], on_host: OnHost) -> Edits:
    """Variables go to the env file where there is one. The rest goes to a drop-in."""
    recipe, service, facts = scene.recipe, scene.target.service, scene.around.service
    changes = recipe.changes(overrides)
    variables = {k: v for k, v in changes.variables.items() if facts.values.get(k) != v}
    files: list[FileChange] = []
    diff: list[str] = []
    if variables and service.env_file and on_host.env_text is not None:
        reads = recipe.engine.commandline.reads_variable
        exported = [key for key in variables if reads(key) or key not in facts.names_read]
        sourced = bool(facts.unit["sourced"])
        edit = set_keys(on_host.env_text, variables, sourced=sourced, exported=exported)
        files.append(FileChange(service.env_file, edit.pieces, on_host.env_digest))
        diff += (f"--- {service.env_file}", *edit.diff)
        variables = {}
    if variables or changes.edits or changes.binary:
        if problem := next(_no_drop_in(scene, variables), None):
            raise Refused(*problem)
        path = _drop_in_path(scene.target)
        edit = drop_in(facts.exec_start, variables, changes.edits, changes.binary, recipe.wrapper)
        secret = any(isinstance(piece, Word) for piece in edit.pieces)
        files.append(FileChange(path, edit.pieces, ABSENT, "600" if secret else "644"))
        diff += (f"--- {path} (new)", *edit.diff)
    return Edits(tuple(files), tuple(diff))


def _no_drop_in(scene: Scene, variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    target, facts = scene.target, scene.around.service
    if not target.service.unit:
        yield (
            "There is no unit or env file that could hold this arm.",
            "Set `env_file`, and use variables.",
        )
    if target.service.scope == "system" and not (target.as_root or target.account.uid == 0):
        yield (
            f"This arm needs a drop-in for {target.service.unit}, which only root can write.",
            "Use an account that can have the system guard.",
        )
    if facts.unit["environment_files"] and variables.keys() & facts.values.keys():
        yield (
            f"The unit reads {facts.unit['environment_files']}, which would win over a drop-in.",
            "Name that file as `env_file` in the inventory.",
        )


def _drop_in_path(target: Target) -> str:
    """Drop-ins apply in the order of their names, so the newest promotion wins."""
    unit = (target.service.unit or "").removesuffix(".service")
    user = target.service.scope == "user"
    folder = f"{target.account.home}/.config/systemd/user" if user else "/etc/systemd/system"
    return f"{folder}/{unit}.service.d/zz-fleet-{datetime.now(UTC):%Y%m%d-%H%M%S}.conf"


def _kept(folder: str, section: Section) -> Kept | None:
    head, *rows = filter(None, section.text.split("\n"))
    try:
        receipt = Receipt.model_validate_json(head)
    except ValidationError:
        return None
    undo, edited = [], []
    for number, (path, row) in enumerate(zip(receipt.paths, rows, strict=False)):
        after, now, original = [*row.split(), "", ""][:3]
        pieces = [Copy(f"{folder}/original.{number}")] if original == "kept" else None
        undo.append(FileChange(path, pieces, after))
        edited += [path] if now != after else []
    return Kept(folder, receipt, tuple(undo), tuple(edited))
