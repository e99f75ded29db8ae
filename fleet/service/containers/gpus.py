"""Which of the host's GPUs a container is given. Its masks then count only those."""

import re
from collections.abc import Sequence

from fleet.host.gpus import Gpu
from fleet.service.container import Container


def granted(container: Container | None, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    """All of them, unless its options name NVIDIA cards."""
    names = _named(container) if container else []
    given = [gpu for gpu in gpus if str(gpu.index) in names or gpu.uuid in names]
    if len(given) != len(set(names)) or not given:
        return gpus
    ordered = sorted(given, key=lambda gpu: gpu.runtime_index or 0)
    return [gpu.model_copy(update={"runtime_index": n}) for n, gpu in enumerate(ordered)]


def _named(container: Container) -> list[str]:
    devices = (re.fullmatch(r"nvidia\.com/gpu=(.+)", each) for each in container.values("--device"))
    names = [device[1] for device in devices if device]
    for request in container.values("--gpus"):
        if ids := re.search(r'device=([^"]+)', request):
            names += ids[1].split(",")
        else:
            names += map(str, range(int(request))) if re.fullmatch(r"\d{1,3}", request) else ["all"]
    if not names and "nvidia" in container.values("--runtime"):
        names = container.env.get("NVIDIA_VISIBLE_DEVICES", "all").split(",")
    return names
