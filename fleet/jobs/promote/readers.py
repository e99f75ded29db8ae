"""Other services that start from a file that is about to change."""

from collections.abc import Iterator, Sequence

from fleet.host.access import Site
from fleet.host.files import FileChange
from fleet.records.audit import Finding
from fleet.service.findings import caution
from fleet.service.target import Target


def other_readers(site: Site, target: Target, files: Sequence[FileChange]) -> Iterator[Finding]:
    """Those of the inventory, and whatever else systemd has loaded."""
    paths = [file.path for file in files if not file.is_unit]
    sections = target.run("promote/readers.sh", {"FILES": paths}, timeout=90) if paths else {}
    services = site.entry.services
    listed = {(s.unit or "").removesuffix(".service"): name for name, s in services.items()}
    for number, path in enumerate(paths):
        units = (u.removesuffix(".service") for u in sections[f"file {number}"].text.split())
        names = {listed.get(unit, unit) for unit in units}
        names |= {
            name for name, other in services.items() if path in (other.env_file, other.script)
        }
        if others := ", ".join(sorted(names - {target.name})):
            message = f"{path} is also read by {others}, whose next start will change too."
            yield caution("shared-file", message)
