"""The files that a promotion changes, and their diff."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from fleet.host.command import masked
from fleet.host.files import FileChange
from fleet.service.definition import Definition
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState
from fleet.service.target import Target


def files_for(target: Target, state: ServiceState, wanted: Definition) -> list[FileChange]:
    """Scripts and env files are edited where they stand. The runtime keeps the rest."""
    now = state.definition
    edited = {path: text for path, text in wanted.files.items() if text != now.files[path]}
    files = [FileChange(path, text, state.digests[path]) for path, text in edited.items()]
    if now.env_file in edited and not now.sourced:
        # The runtime reads the variables from that file.
        wanted = replace(wanted, environment=now.environment)
    if (wanted.words, wanted.environment) != (now.words, now.environment):
        files += runtime_of(state.service).persist(target, state, wanted)
    return files


def diff_of(now: Definition, files: Sequence[FileChange]) -> tuple[str, ...]:
    """The changed lines alone: those around them may hold secrets."""
    lines = (
        line
        for file in files
        for line in _diff(file, file.shown_against or now.files.get(file.path))
    )
    return tuple(masked(line).encode(errors="replace").decode().rstrip() for line in lines)


def _diff(file: FileChange, before: str | None) -> Iterator[str]:
    yield f"--- {file.path}{' (new)' * (before is None)}"
    old, new = (before or "").splitlines(), (file.text or "").splitlines()
    for kind, start, end, new_start, new_end in SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        if kind == "equal":
            continue
        if before is not None:
            yield f"@@ line {start + 1}" if start < len(old) else "@@ at the end"
        yield from (f"-{line}" for line in old[start:end])
        yield from (f"+{line}" for line in new[new_start:new_end])
