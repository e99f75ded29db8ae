"""Taking a served model away again."""

from pathlib import Path

from fleet.errors import BadInput, Refused
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.inventory.editor import remove_service
from fleet.inventory.names import suggestion
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.host_state import look
from fleet.jobs.serve.options import service_name
from fleet.jobs.serve.unit import ServiceLayout, unit_name
from fleet.progress import SILENT, Progress
from fleet.records.serving import Stopped
from fleet.values import updated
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
    unit = unit_name(service_name(name))
    with open_site(load(inventory), host, progress, any_destination=True) as site:
        listed = site.entry.services.get(name)
        if listed and listed.unit != unit:
            raise BadInput(f"`fleet serve` did not make {name}, so `fleet stop` leaves it alone.")
        account, windows = survey(site.host)
        state = look(site, name, everything=False)
        result = Stopped(host=site.name, name=name, unit=unit, outcome="absent", removed=())
        if old := state.existing:
            if windows.open:
                windows.refuse_if_taken(site.name)
            layout = ServiceLayout(name, old.scope, account)
            layout.require_rights()
            removed = (layout.unit_path, layout.folder)
            result = updated(result, outcome="planned" if dry else "removed", removed=removed)
            if not dry:
                if old.running and not progress.confirm(f"Stop {name} on {site.name} for good?"):
                    raise Refused("Not confirmed.", "Nothing was stopped.")
                progress.step(f"Stopping {name}")
                ServiceControl(site.host, layout).remove()
        elif not listed:
            raise BadInput(f"{site.name} serves no model {name!r}.", suggestion(name, state.others))
        if not dry:
            remove_service(site.inventory_path, site.name, name)
        return result
