"""Taking a served model away again, from every host that has a rank of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet.errors import BadInput, FleetError, Refused
from fleet.host.access import Site, open_site
from fleet.host.together import on_all, on_each
from fleet.inventory import load
from fleet.inventory.editor import remove_service
from fleet.inventory.names import suggestion
from fleet.jobs.operate.options import StopOptions
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.deployment import inventory_entry
from fleet.jobs.serve.host_state import HostState, look
from fleet.jobs.serve.listing import Listed, find_listed
from fleet.jobs.serve.node import dismiss, unrestored_windows
from fleet.jobs.serve.options import service_name
from fleet.jobs.serve.unit import ServiceLayout
from fleet.progress import SILENT, Progress
from fleet.records.serving import Stopped
from fleet.records.window import Requests
from fleet.service.http import NO_ENDPOINT
from fleet.service.served import unit_name
from fleet.window.change import Change, Changed
from fleet.window.group import apply_change
from fleet.window.handle import Window
from fleet.window.survey import survey


@dataclass(frozen=True)
class _Part:
    """What one host has of the model."""

    site: Site
    listed: Listed
    state: HostState
    control: ServiceControl | None
    windows: list[Window]

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def hosts(self) -> Sequence[str]:
        if (old := self.state.existing) and old.manifest:
            return old.manifest.hosts
        entry = self.listed.entry
        return (self.name, *entry.workers) if entry and entry.workers else ()

    def runs(self) -> bool:
        if not (self.control and (old := self.state.existing)):
            return False
        return old.running and not self.control.unit_is_foreign()

    @property
    def paths(self) -> tuple[str, ...]:
        if not (self.control and (old := self.state.existing)):
            return ()
        return self.control.layout.unit_path, *old.promotions, self.control.layout.folder


def remove_model(options: StopOptions, progress: Progress) -> Stopped:
    """Removes the unit, its folder and its inventory entry. The model's files stay."""
    name, dry = service_name(options.service_name), options.dry
    with open_site(load(options.inventory), options.host, progress, any_destination=True) as site:
        own = _find(site, name)
        name = own.listed.name
        if not (own.state.existing or own.listed.entry or own.windows):
            hint = suggestion(name, own.state.others)
            raise BadInput(f"{site.name} serves no model {name!r}.", hint)
        with site.others([other for other in own.hosts if other != site.name]) as sites:
            found = on_each(sites, lambda other: _find(other, name))
            # A host may since have been given another model of this name.
            parts = [own, *(p for p in found if isinstance(p, _Part) and p.hosts == own.hosts)]
            stops = [] if dry else _stop(parts, progress)
            saved = [] if dry else _remove(parts, progress)
        missed = [
            (s, why) for s, why in zip(sites, found, strict=True) if isinstance(why, FleetError)
        ]
    if missed:
        done = "" if dry else f"It was removed from {', '.join(part.name for part in parts)}. "
        raise Refused(
            "\n".join(
                f"{other.name} may still have its rank: {why.message}" for other, why in missed
            ),
            f"{done}Run `fleet stop --host {missed[0][0].name} --name {name}` when you can.",
        )
    olds = [part.state.existing for part in parts if part.state.existing]
    return Stopped(
        host=site.name,
        name=name,
        unit=unit_name(name),
        outcome=("planned" if dry else "removed") if olds else "absent",
        removed=tuple(dict.fromkeys(path for part in parts for path in part.paths)),
        kept=(*(path for old in olds for path in old.drop_ins), *saved),
        workers=tuple(part.name for part in parts[1:] if part.state.existing),
        requests=stops[0].requests if stops else Requests(),
        warnings=tuple(warning for stop in stops for warning in stop.warnings),
    )


def _find(site: Site, name: str) -> _Part:
    listed = find_listed(site, name, "`fleet stop --keep` stops it, and removes nothing.")
    account, windows = survey(site.host)
    state, control = look(site, listed.name, everything=False), None
    state.refuse_if_elsewhere(listed.name, site.name)
    if state.existing:
        if windows.open:
            windows.refuse_if_taken(site.name)
        control = ServiceControl(
            site.host, ServiceLayout(listed.name, state.existing.scope, account)
        )
        control.layout.require_rights()
    return _Part(site, listed, state, control, unrestored_windows(windows, listed))


def _stop(parts: Sequence[_Part], progress: Progress) -> list[Changed]:
    """The first rank goes first, since its requests need the others in order to end."""
    name, hosts = parts[0].listed.name, list(parts[0].hosts)
    running = [part for part in parts if part.runs()]
    running.sort(key=lambda part: hosts.index(part.name) if part.name in hosts else 0)
    names = ", ".join(part.name for part in running)
    if running and not progress.confirm(f"Stop {name} on {names} for good?"):
        raise Refused("Not confirmed.", "Nothing was stopped.")
    first = [_stop_part(part, progress) for part in running[:1]]
    return first + on_all(running[1:], lambda part: _stop_part(part, SILENT))


def _stop_part(part: _Part, progress: Progress) -> Changed:
    assert part.control and part.state.existing
    control, old = part.control, part.state.existing.manifest
    target, endpoint = control.target(name=part.listed.key), NO_ENDPOINT
    if old and not old.is_worker:
        service = inventory_entry(old, old.plan, part.listed.entry)
        target, endpoint = replace(target, service=service), control.server(old).endpoint
    changed = apply_change(part.site, target, Change("stop", endpoint, leave="stopped"), progress)
    if not changed.window.first("left-stopped"):
        raise Refused(
            f"{part.listed.name} was not stopped: {changed.reason}.", "Nothing was removed."
        )
    return changed


def _remove(parts: Sequence[_Part], progress: Progress) -> list[str]:
    """Returns where the copies of edited units are."""
    progress.step(f"Removing {parts[0].listed.name}")
    saved = on_all(parts, _erase) if parts[1:] else [_erase(parts[0])]
    for part in parts:
        dismiss(part.site, part.windows, progress)
        remove_service(part.site.inventory_path, part.name, part.listed.key)
    return list(filter(None, saved))


def _erase(part: _Part) -> str | None:
    if not (part.control and (old := part.state.existing)):
        return None
    saved = part.control.save_unit() if old.has_hand_edit else None
    part.control.remove([window.summary.run_id for window in part.windows])
    return saved
