"""What a window carries to the host, so that any controller can judge it afterwards."""

from pydantic import ValidationError

from fleet.errors import Refused
from fleet.records.census import Census
from fleet.records.probes import ProbeSetup
from fleet.values import Document, Value


class Sharing(Value):
    """What production held of the host while an arm ran beside it."""

    same_device: bool
    others_mib: dict[str, float] = {}
    """For each of production's cards, by name, what is not production's."""
    production_ram_mib: float = 0


class Subject(Value):
    """How one server is measured."""

    setup: ProbeSetup
    gpus: tuple[int, ...] = ()
    """The GPUs whose memory is its own. With none, RAM is measured."""
    on_gpu: bool = False
    """Production's binary sees a GPU, so an arm that runs on the CPU has spilled."""
    sharing: Sharing | None = None
    memory_limit_mib: float | None = None
    """The service's own limit on main memory."""


class CensusManifest(Document):
    census: Census
    """The record as far as it is known before the window."""
    subjects: tuple[Subject, ...]
    """Production, then each arm."""
    control: Subject | None = None
    """Production's own launch, which has the number after the last arm's."""
    control_waits: bool = False
    """The control arm does not run first, and the controller may end the window without it."""
    boot_timeout_s: float
    probe_timeout_s: float
    earlier: Census | None = None
    """In a tune, the record of its earlier windows."""
    points: tuple[dict[str, str] | None, ...] = ()
    """In a tune, each arm's knobs. None for a turn of production's."""


def read_manifest(text: str) -> CensusManifest:
    try:
        return CensusManifest.model_validate_json(text)
    except ValidationError as error:
        raise Refused(
            "The window's manifest cannot be read. Its results are still on the host.",
            "If a newer fleet opened the window, collect it with that one.",
        ) from error
