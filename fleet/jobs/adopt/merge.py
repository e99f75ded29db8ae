"""Setting what was found on a host beside what the inventory already says."""

from collections.abc import Mapping
from typing import Any

from fleet.inventory.names import MAX_NAME
from fleet.inventory.schema import Keys, Service
from fleet.jobs.adopt.document import Adopted
from fleet.service.served import served_name
from fleet.values import updated


def merged(services: Mapping[str, Service], found: Service, unknown: list[str]) -> Adopted:
    """An entry that the inventory already has only gains keys. None of its own is changed."""
    for name, old in services.items():
        if _identity(old) != _identity(found):
            continue
        own_keys = {role: getattr(old.keys, role) for role in old.keys.model_fields_set}
        keys = Keys.model_validate({**found.keys.model_dump(exclude_unset=True), **own_keys})
        compared = found.model_fields_set - {"keys", "unit", "compose", "supervisor"}
        facts = {key: getattr(found, key) for key in compared}
        facts = {key: value for key, value in facts.items() if value is not None}
        gained = {key: value for key, value in facts.items() if key not in old.model_fields_set}
        entry = updated(old, keys=keys, **gained)
        given = {*old.model_fields_set, *(f"keys.{role}" for role in own_keys)}
        return Adopted(
            name=name,
            change="unchanged" if entry.model_dump() == old.model_dump() else "completed",
            entry=entry,
            unknown=tuple(text for text in unknown if text.partition(":")[0] not in given),
            differences=(
                *_differences(facts, entry, ""),
                *_differences(found.keys.model_dump(exclude_unset=True), keys, "keys."),
            ),
        )
    stem = found.compose.service if found.compose else found.container or found.unit or ""
    stem = found.supervisor.program.rpartition(":")[2] if found.supervisor else stem
    stem = (served_name(found) or stem).lstrip("-")[: MAX_NAME - 5]
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(services) + 3)))
    name = next(name for name in names if name not in services)
    return Adopted(name=name, change="added", entry=found, unknown=tuple(unknown))


def _identity(service: Service) -> tuple[object, ...]:
    """A Compose folder has many spellings, but no two services of one name share a port."""
    if service.supervisor:
        return "supervisor", service.supervisor.program, service.port
    if service.compose:
        return service.compose.service, service.port
    return (service.unit or "").removesuffix(".service"), service.scope, service.container


def _differences(found: Mapping[str, Any], kept: object, prefix: str) -> list[str]:
    return [
        f"{prefix}{key}: the inventory says {getattr(kept, key)}, and the host {value}."
        for key, value in sorted(found.items())
        if getattr(kept, key) != value
    ]
