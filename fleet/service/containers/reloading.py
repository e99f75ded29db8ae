"""Whether the system manager may be reloaded."""

from fleet.errors import Refused
from fleet.host.account import Account
from fleet.host.base import Host
from fleet.host.scripts import script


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
