"""Which of the host's GPUs a container is given, and whether a reload would take them away."""

import re
from collections.abc import Sequence

from fleet.errors import Refused
from fleet.host.account import Account
from fleet.host.base import Host
from fleet.host.gpus import Gpu
from fleet.host.scripts import script
from fleet.service.container import Container
from fleet.values import updated


def granted(container: Container | None, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    """All GPUs, unless its options name NVIDIA cards. Its masks then count only those."""
    names = _named(container) if container else []
    given = [gpu for gpu in gpus if str(gpu.index) in names or gpu.uuid in names]
    if len(given) != len(set(names)) or not given:
        return gpus
    ordered = sorted(given, key=lambda gpu: gpu.runtime_index or 0)
    return [updated(gpu, runtime_index=n) for n, gpu in enumerate(ordered)]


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


def require_safe_reload(host: Host, account: Account, stopping: str = "") -> None:
    """`stopping` names a container that will be gone by then."""
    said = host.run(script("service/reload_hazard.sh"), timeout=90, root=account.root)
    if names := [name for name in said["containers"].text.split() if name != stopping]:
        raise Refused(
            "This needs `systemctl daemon-reload`, which would take the GPUs from "
            f"{', '.join(names[:4])}: systemd does not know what NVIDIA's hook gave them.",
            "Nothing was changed. Give those containers their GPUs through CDI "
            "(`--device nvidia.com/gpu=all`), or add each /dev/nvidia* with `--device`.",
        )
