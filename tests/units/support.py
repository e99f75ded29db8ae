"""Puts a unit in production's place on a whole host, and reads what really runs there."""

import json
import shlex
from dataclasses import dataclass, field

from tests.support.cli import inv_json
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL

ARM = "a --ctx-size=1024"
NO_SCRIPT = {"script": None, "env_file": None, "env_file_var": None}
OF_ONE_START = {"INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID"}


@dataclass(frozen=True)
class Shape:
    """A way to run llama-server. In each text, <SERVER>, <MODEL> and <PORT> are filled in."""

    service: str
    """The lines under [Service]."""
    files: dict = field(default_factory=dict)
    prepare: str = ""
    """Bash, run as root once the files are there."""
    unit: str = "chat"
    user_scope: bool = False
    key: str = ""
    log: str | None = None
    edited: str | None = None
    """The script that holds the context, where nothing else can change it."""

    @property
    def account(self):
        return "limited" if self.user_scope else "admin"


def install(host, shape):
    """Returns once the shape's server, now the only one on the host, has given a token."""

    def filled(text):
        for name, value in {"<SERVER>": BINARY, "<MODEL>": MODEL, "<PORT>": host.port}.items():
            text = text.replace(name, str(value))
        return text

    host.run(
        "systemctl disable --now --quiet chat neighbour; rm /etc/systemd/system/chat.service; "
        "install -d -o llm -g llm /srv/llm"
    )
    for path, text in shape.files.items():
        host.write(path, filled(text))
    template, at, _ = shape.unit.partition("@")
    folder, target = "/etc/systemd/system", "multi-user"
    if shape.user_scope:
        folder, target = "/home/limited/.config/systemd/user", "default"
    host.write(
        f"{folder}/{template}{at}.service",
        f"[Service]\n{filled(shape.service).strip()}\n\n[Install]\nWantedBy={target}.target\n",
    )
    host.run(f"set -e; chown -R limited: /home/limited\n{filled(shape.prepare)}")
    start = f"enable --now --quiet {shlex.quote(shape.unit)}"
    if shape.user_scope:
        host.login("limited", f"systemctl --user daemon-reload && systemctl --user {start}")
    else:
        host.run(f"systemctl {start}")
    try:
        wait_until(lambda: gives_a_token(host, shape.key), "the unit's server", 30)
    except AssertionError as error:
        error.add_note(host.run("journalctl --no-pager --lines 30"))
        raise


def ask(host, path, key="", body=None):
    argv = ["curl", "-sf", "-H", f"Authorization: Bearer {key}", f"127.0.0.1:{host.port}{path}"]
    argv += ["-d", json.dumps(body)] if body else []
    return json.loads(host.run(shlex.join(argv), check=False) or "{}")


def gives_a_token(host, key=""):
    reply = ask(host, "/completion", key, {"prompt": "Hi", "n_predict": 1})
    return reply.get("tokens_predicted") == 1


def served_context(host, key=""):
    return ask(host, "/props", key)["default_generation_settings"]["n_ctx"]


def server_pid(host):
    [pid] = host.run("pgrep -x llama-server").split()
    return int(pid)


@dataclass(frozen=True)
class Process:
    """The server, as the kernel and systemd describe it."""

    argv: list
    environment: dict
    status: dict
    facts: dict
    unit: dict


LOOK = r"""#!/bin/bash
# Writes down the only llama-server on the host. /run/look-inside runs with its mounts and root.
set -eu
pid=$(pgrep -x llama-server)
mkdir -p /run/seen
cd /run/seen
for name in cmdline environ status; do cat "/proc/$pid/$name" >"$name"; done
{
    echo "folder=$(readlink "/proc/$pid/cwd")"
    echo "nice=$(ps -o ni= -p "$pid" | tr -d ' ')"
    echo "open_files=$(awk '/open files/ {print $4}' "/proc/$pid/limits")"
    [[ ! -e /run/look-inside ]] || nsenter --target "$pid" --mount --root bash -s </run/look-inside
} >facts
unit=$(ps -o unit:200= -p "$pid" | tr -d ' ')
systemctl show --property MemoryMax,DeviceAllow,DevicePolicy -- "$unit" | sort >unit
"""
LOOK_AT_THE_ARM = "sudo /usr/local/bin/look"
"""For the inventory's `command`, which runs while an arm serves. `seen` has the result."""


def look(host):
    """Production's server. Also readies the host for LOOK_AT_THE_ARM."""
    host.write("/usr/local/bin/look", LOOK)
    host.run("look")
    return seen(host)


def seen(host):
    """What the last look found. It is read once, so that a look that never ran is noticed."""

    def items(name, end):
        return host.path(f"/run/seen/{name}").read_bytes().decode().split(end)[:-1]

    def pairs(name, end, between):
        return [item.partition(between)[::2] for item in items(name, end)]

    unit = {}
    for name, value in pairs("unit", "\n", "="):
        unit.setdefault(name, []).append(value)
    process = Process(
        argv=items("cmdline", "\0"),
        environment={k: v for k, v in pairs("environ", "\0", "=") if k not in OF_ONE_START},
        status={name: value.strip() for name, value in pairs("status", "\n", ":")},
        facts=dict(pairs("facts", "\n", "=")),
        unit=unit,
    )
    host.run("rm -r /run/seen")
    return process


def split_context(argv):
    """Each value that the command gives the context, and all its other words."""
    values, others, words = [], [], iter(argv)
    for word in words:
        if word in ("-c", "--ctx-size"):
            values.append(next(words))
        else:
            others.append(word)
    return values, others


def where(host, account="admin", **service):
    return "--host", "whole", "--inventory", host.inventory(account, probes=[], **service)


def census(place):
    """The document of a census in which the arm fitted and production came back."""
    document = inv_json("census", *place, "--arm", ARM)
    [arm] = document["arms"]
    assert arm["verdict"] == "fits", arm["reason"]
    assert document["restore"]["state"] == "restored", document["restore"]
    return document


def assert_sound(audit):
    [host] = audit["hosts"]
    unwanted = ("argv-drift", "unchecked")
    found = [
        (finding["code"], finding["message"])
        for finding in host["findings"]
        if finding["severity"] == "critical" or finding["code"] in unwanted
    ]
    assert not found, found
    [service] = host["services"]
    assert (service["answer"], service["can_start"]) == ("ok", True), host
