"""Taking a served model away again."""

from pathlib import Path

from fleet.errors import BadInput, Refused
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.inventory.editor import remove_service
from fleet.inventory.names import suggestion
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.host_state import ExistingService, look
from fleet.jobs.serve.leftovers import dismiss, own_windows
from fleet.jobs.serve.listing import find_listed
from fleet.jobs.serve.options import service_name
from fleet.jobs.serve.unit import ServiceLayout
from fleet.progress import SILENT, Progress
from fleet.records.serving import Stopped
from fleet.service.served import unit_name
from fleet.values import updated
from fleet.window.handle import Window
from fleet.window.survey import survey


def stop_model(
    *,
    host: str,
    name: str,
    dry: bool = False,
    inventory: str | Path | None = None,
    progress: Progress = SILENT,
) -> Stopped:
    """Removes the unit, its folder and its inventory entry. The model's files stay."""
    service_name(name)
    with open_site(load(inventory), host, progress, any_destination=True) as site:
        listed = find_listed(site, name, "`fleet stop --keep` stops it, and removes nothing.")
        name = listed.name
        account, windows = survey(site.host)
        state, left = look(site, name, everything=False), own_windows(windows, listed)
        state.refuse_if_elsewhere(name, site.name)
        result = Stopped(
            host=site.name, name=name, unit=unit_name(name), outcome="absent", removed=()
        )
        if old := state.existing:
            if windows.open:
                windows.refuse_if_taken(site.name)
            control = ServiceControl(site.host, ServiceLayout(name, old.scope, account))
            control.layout.require_rights()
            removed = (control.layout.unit_path, *old.promotions, control.layout.folder)
            result = updated(result, outcome="planned", removed=removed, kept=old.drop_ins)
            if not dry:
                saved = _remove(control, old, left, progress)
                result = updated(result, outcome="removed", kept=(*old.drop_ins, *saved))
        elif not (listed.entry or left):
            raise BadInput(f"{site.name} serves no model {name!r}.", suggestion(name, state.others))
        if not dry:
            dismiss(site, left, progress)
            remove_service(site.inventory_path, site.name, listed.key)
        return result


def _remove(
    control: ServiceControl, old: ExistingService, left: list[Window], progress: Progress
) -> list[str]:
    """Returns where the copy of an edited unit is."""
    name = control.layout.name
    if old.running and not progress.confirm(f"Stop {name} on {control.host.name} for good?"):
        raise Refused("Not confirmed.", "Nothing was stopped.")
    saved = [control.save_unit()] if old.has_hand_edit else []
    progress.step(f"Stopping {name}")
    control.remove([window.summary.run_id for window in left])
    return saved
