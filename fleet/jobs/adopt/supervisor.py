"""Which program of supervisord a server is."""

import re

from fleet.engines.flags import uses
from fleet.host.base import Host
from fleet.host.scripts import script
from fleet.inventory.schema import SupervisorProgram
from fleet.jobs.adopt.servers import Supervised
from fleet.rendering import Setting

_DEFAULTS = {name: field.default for name, field in SupervisorProgram.model_fields.items()}


def program_of(host: Host, server: Supervised, *, root: bool) -> SupervisorProgram | str:
    """Or why it has none that fleet can control."""
    argv = server.daemon.argv
    own = next(n for n, word in enumerate(argv) if word.endswith("supervisord"))
    given = [value for flag, value in uses(argv[own:]) if re.fullmatch(r"-n?c|--conf\w*", flag)]
    settings: dict[str, Setting] = {
        "DAEMON_PID": server.daemon.pid,
        "DAEMON_PROGRAM": argv[own] if "/" in argv[own] else argv[0],
        "GIVEN_CONFIG": given[-1] if given else None,
    }
    sections = host.run(script("adopt/supervisor.sh", settings), timeout=120, root=root)
    daemon = sections["daemon"].fields
    if "status" not in sections:
        what = "supervisorctl" if daemon["config"] else "configuration"
        return f"supervisord runs it, and its {what} could not be found"
    status = sections["status"].text
    if "Permission denied" in status:
        return "supervisord runs it, and this account may not use its socket, even with sudo"
    programs = re.findall(r"(?m)^(\S+) +RUNNING +pid (\d+)", status)
    programs += re.findall(r"(?m)^(\S+) (\d+)$", sections["starting"].text)
    for name, pid in programs:
        if int(pid) == server.program.pid:
            keys = {key: value for key, value in daemon.items() if value != _DEFAULTS[key]}
            return SupervisorProgram(program=name, **keys)
    return f"supervisord runs it, and `supervisorctl status` says: {' '.join(status.split())[:200]}"
