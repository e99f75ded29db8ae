"""Changing one service in the inventory, with its comments, order and spelling kept."""

import fcntl
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from fleet.errors import BadInput, Refused
from fleet.inventory.comments import lift_comments, restore_comments
from fleet.inventory.reader import read_inventory, read_text
from fleet.inventory.schema import HostEntry, Inventory, Service
from fleet.inventory.tree import normalised
from fleet.paths import write_atomically
from fleet.values import updated


def put_service(
    path: Path, host: str, name: str, service: Service, *, ssh: str | None = None
) -> None:
    """Add or replace a service. `ssh` is used only where the host is new."""
    _edit(path, host, name, service, ssh)


def remove_service(path: Path, host: str, name: str) -> None:
    """The host stays, and a service that is not there is no fault."""
    _edit(path, host, name, None, None)


def service_yaml(host: str, name: str, service: Service, *, ssh: str | None = None) -> str:
    """The entry as put_service would write it into an empty inventory."""
    entry = {**({"ssh": ssh} if ssh and ssh != host else {}), "services": {name: _fields(service)}}
    return _dump(_yaml(""), _styled({"hosts": {host: entry}}))


def _edit(path: Path, host: str, name: str, service: Service | None, ssh: str | None) -> None:
    with _locked(path):
        text = read_text(path) if path.exists() else ""
        before = read_inventory(text, path)
        new_host = HostEntry(ssh=ssh if ssh != host else None)
        entry = before.hosts.get(host, new_host)
        old = entry.services.get(name)
        if not (old or service):
            return

        def change(document: CommentedMap) -> None:
            section = _own(_own(document, "hosts"), host)
            if entry is new_host and entry.ssh:
                section["ssh"] = entry.ssh
            if service:
                _update(_own(_own(section, "services"), name), old, service)
            else:
                del _own(section, "services")[name]

        services = {key: each for key, each in {**entry.services, name: service}.items() if each}
        hosts = {**before.hosts, host: updated(entry, services=services)}
        _rewrite(path, text, change, updated(before, hosts=hosts))


def _rewrite(
    path: Path, text: str, change: Callable[[CommentedMap], None], wanted: Inventory
) -> None:
    """Nothing is written unless the new text reads back as exactly what was wanted."""
    source, comments = lift_comments(normalised(text))
    yaml = _yaml(source)
    try:
        document = yaml.load(source)
        if document:
            change(document)
            edited: str | None = restore_comments(_dump(yaml, document), comments)
        else:
            change(document := CommentedMap())
            preamble = "".join(re.findall(r"(?m)^ *#.*\n?", normalised(text) + "\n"))
            edited = preamble + _dump(yaml, document)
    except (YAMLError, KeyError):
        edited = None
    if edited is None or read_inventory(edited, path).model_dump() != wanted.model_dump():
        raise BadInput(
            f"{path} was not changed: through an anchor, the change would reach other entries.",
            "Edit the entry by hand, or write it out without the anchor and try again.",
        )
    write_atomically(path, edited.replace("\n", "\r\n") if "\r\n" in text else edited)


def _own(parent: CommentedMap, key: str) -> CommentedMap:
    """The mapping under a key, which can be changed without changing what it was taken from."""
    child = parent.get(key)
    if not isinstance(child, CommentedMap) or not child:
        parent[key] = CommentedMap()
    elif key not in dict(parent.non_merged_items()) or _is_alias(parent, key):
        parent[key] = _copied(child)
    mapping: CommentedMap = parent[key]
    return mapping


def _copied(mapping: CommentedMap) -> CommentedMap:
    return CommentedMap(
        (key, _copied(value) if isinstance(value, CommentedMap) else value)
        for key, value in mapping.items()
    )


def _is_alias(parent: CommentedMap, key: str) -> bool:
    child = parent[key]
    if not child.anchor.value:
        return False
    return key not in (parent.lc.data or ()) or bool(child.lc.line < parent.lc.key(key)[0])


def _update(section: CommentedMap, old: Service | None, new: Service) -> None:
    """Only what differs is touched, so the rest keeps its spelling and comments."""
    was, now, wanted = old.model_dump() if old else {}, new.model_dump(), _fields(new)
    inherited = {key for source in section.merge for key in source}
    for key, value in now.items():
        if was.get(key) == value and key in was:
            continue
        if key in wanted or key in inherited:
            section[key] = _styled(wanted.get(key, value), key)
        elif key in section:
            del section[key]


def _fields(service: Service) -> dict[str, Any]:
    return {"engine": service.engine, **service.model_dump(mode="json", exclude_defaults=True)}


def _styled(value: Any, key: str = "") -> Any:
    """Lists and arms go on one line, and every scalar is text."""
    if isinstance(value, dict):
        mapping = CommentedMap((_styled(k), _styled(v, k)) for k, v in value.items())
        for arm in mapping.values() if key == "arms" else ():
            if isinstance(arm, CommentedMap):
                arm.fa.set_flow_style()
        return mapping
    if isinstance(value, (list, tuple)):
        items = CommentedSeq(map(_styled, value))
        items.fa.set_flow_style()
        return items
    if value is None:
        return None
    if not isinstance(value, str):
        return str(value).lower().removesuffix(".0")
    is_plain = re.fullmatch(r"[\w/.~@+=-]+", value) and value.lower() not in ("~", "null")
    return value if is_plain else DoubleQuotedScalarString(value)


class _AsTyped(VersionedResolver):
    """Gives no type to `010` or `1.10`, so they are written back as they were."""

    def add_version_implicit_resolver(self, version: Any, tag: Any, *rest: Any) -> None:
        if tag.endswith((":merge", ":null")):
            super().add_version_implicit_resolver(version, tag, *rest)


def _yaml(source: str) -> YAML:
    yaml = YAML()
    yaml.Resolver = _AsTyped
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    yaml.explicit_start = bool(re.search(r"(?m)^---", source))
    first = re.search(r"(?m)^( +)[^\s#-]", source)
    step = len(first[1]) if first else 2
    dash = re.search(r"(?m)^( *)[^\s#].*:\n\1( *)- ", source)
    offset = len(dash[2]) if dash else step
    yaml.indent(mapping=step, sequence=offset + 2, offset=offset)
    return yaml


def _dump(yaml: YAML, document: CommentedMap) -> str:
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock is on the folder, because the file itself is replaced."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
    except OSError as error:
        raise Refused(f"Cannot write the inventory {path}: {error.strerror}.") from error
