"""Where a served model's files are on its host, and its unit, in which text stays text."""

import posixpath
import re
from dataclasses import dataclass
from difflib import unified_diff

from fleet.errors import BadInput, Refused
from fleet.host.account import Account
from fleet.host.command import Command
from fleet.host.gpus.masks import MASKS
from fleet.records.serving import Scope, Serving
from fleet.rendering import TEMPLATES, render
from fleet.service.served import unit_name
from fleet.service.unit_words import command_line, quoted

MANIFEST = "service.json"


@dataclass(frozen=True)
class ServiceLayout:
    name: str
    scope: Scope
    account: Account

    def require_rights(self) -> None:
        account = self.account
        if account.missing:
            raise Refused(f"The host lacks {', '.join(account.missing)}.", "Install them.")
        if account.old_systemd:
            raise Refused(
                "The host's systemd lacks `Type=exec` or `StandardOutput=append:`.",
                "A served model needs systemd 240, or RHEL 8's 239.",
            )
        if self.scope == "system" and not account.root:
            raise Refused(f"A system service needs {account.user} to have sudo without a password.")
        if self.scope == "user" and not account.user_manager:
            raise Refused(
                f"{account.user} has no systemd user manager on the host, "
                "to run the model as a unit.",
                f"If the host runs systemd: sudo loginctl enable-linger {account.user}",
            )

    @property
    def unit(self) -> str:
        return unit_name(self.name)

    @property
    def container(self) -> str:
        return self.unit.removesuffix(".service")

    @property
    def unit_path(self) -> str:
        root = "/etc" if self.scope == "system" else f"{self.account.home}/.config"
        return f"{root}/systemd/{self.scope}/{self.unit}"

    @property
    def state(self) -> str:
        return self.account.system_state if self.scope == "system" else self.account.user_state

    @property
    def folder(self) -> str:
        return f"{self.state}/services/{self.name}"

    def trial_path(self, runtime_dir: str) -> str:
        """A unit here wins over the one at `unit_path`, and no reboot keeps it."""
        root = "/run" if self.scope == "system" else runtime_dir
        return f"{root}/systemd/{self.scope}.control/{self.unit}"

    @property
    def log(self) -> str:
        return f"{self.folder}/log/server.log"


def trim_units(layout: ServiceLayout) -> dict[str, str]:
    """By path, the timer that bounds the log. It is apart from the server, which no trim stops."""
    script = (TEMPLATES / "serve/trim_log.sh").read_text()
    code = "; ".join(line for line in script.splitlines() if line and not line.startswith("#"))
    stem = f"{posixpath.dirname(layout.unit_path)}/fleet-trim-{layout.name}"
    start = command_line(("/bin/sh", "-c", code, "trim", layout.log))
    return {
        f"{stem}.service": render("serve/trim.service.j2", name=layout.name, start=start),
        f"{stem}.timer": render("serve/trim.timer.j2", name=layout.name),
    }


def unit_text(
    layout: ServiceLayout,
    command: Command,
    *,
    stop_signal: str,
    secrets: str | None,
    runtime: str | None,
    watch: str | None = None,
) -> str:
    """`secrets` and `watch` are files' names, and `runtime` the program that runs the container."""
    if odd := re.search(r"""["'\\$\x00-\x1f\x7f]""", command.argv[0]):
        raise BadInput(
            f"systemd cannot start {command.argv[0]!r}: the path holds {odd[0]!r}.",
            "Link the program to a plainer path, and name that in the inventory.",
        )
    if not layout.folder.isprintable():
        raise Refused(f"A unit cannot name the folder {layout.folder!r}.")
    container = (layout.container,)
    # Under SELinux, PID 1 may not execute a file in a home folder, but its child may.
    through = ("/usr/bin/env",) if layout.account.selinux and layout.scope == "system" else ()
    return render(
        "serve/unit.service.j2",
        name=layout.name,
        user=layout.account.user.replace("%", "%%") if layout.scope == "system" else None,
        environment=[quoted(f"{name}={value}") for name, value in command.env.items()],
        unset=" ".join(mask for mask in MASKS if mask not in command.env),
        secrets=secrets and f"{layout.folder}/{secrets}".replace("%", "%%"),
        log=layout.log.replace("%", "%%"),
        rotate=command_line(("/bin/mv", "-f", layout.log, f"{layout.log}.1")),
        start=command_line((*through, *command.argv)),
        watch=watch and command_line(("/usr/bin/env", "bash", f"{layout.folder}/{watch}")),
        stop=runtime and command_line((runtime, "kill", f"--signal={stop_signal}", *container)),
        wait=runtime and command_line((runtime, "wait", *container)),
        remove=runtime and command_line((runtime, "rm", "--force", *container)),
        stop_signal=stop_signal,
    )


def unit_diff(before: str, plan: Serving) -> list[str]:
    lines = unified_diff(before.splitlines(), plan.unit_text.splitlines(), n=0, lineterm="")
    changed = [line for line in list(lines)[2:] if not line.startswith("@@")]
    return [f"--- {plan.unit}", *changed] if changed else []
