"""The files that define a service, and that its runtime alone understands."""

from dataclasses import replace

from fleet.host.scripts import ScriptRunner
from fleet.service.state import ServiceState


def with_sources(runner: ScriptRunner, state: ServiceState) -> ServiceState:
    """One that cannot be read is left out."""
    paths = list(state.status.source_paths)
    if not paths:
        return state
    sections = runner.run("service/read.sh", {"FILES": paths, "SOURCES": paths}, timeout=120)
    texts, digests = {}, dict(state.digests)
    for number, path in enumerate(paths):
        if (said := sections[f"file {number}"]).ok:
            digests[path], _, texts[path] = said.data.decode(errors="surrogateescape").partition(
                "\n"
            )
    return replace(state, sources=texts, digests=digests)
