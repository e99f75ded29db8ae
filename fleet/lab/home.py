"""The lab's production service: a script, an env file, a unit and an inventory entry.

They outlast the lab's processes, as a host's files outlast a reboot.
"""

import json
import os
import random
import re
import shutil
import socket
from pathlib import Path

from fleet.lab.assets import llama_build, model_gguf
from fleet.progress import Progress
from fleet.rendering import assignments, render

PRODUCTION_BUILD = 9222

_UNITS = "home/.config/systemd/user"
_BY_UNIT = "unit: lab-chat\n        scope: user"
_BY_COMMANDS = "\n        ".join(
    ("start: ~/chatctl start", "stop: ~/chatctl stop", "is_active: ~/chatctl is-active")
)
_RUNTIME = f"{_BY_UNIT}|{_BY_COMMANDS}"


def free_port() -> int:
    """From below the range that the kernel hands to outgoing connections."""
    while not is_free(port := random.SystemRandom().randrange(20000, 32000)):
        pass
    return port


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def furnish(folder: Path, progress: Progress, *, managed: bool) -> int:
    """Write the files, unless those of an earlier start still apply. Returns the service's port."""
    stamp = folder / "furnished.json"
    try:
        port, written = json.loads(stamp.read_text())
    except (OSError, ValueError):
        port, written = free_port(), {}
    files = _files(folder, port, progress)
    if _lasting(files) != _lasting(written) or not all((folder / name).exists() for name in files):
        _write(folder, files)
    inventory, runtime = folder / "inventory.yaml", _BY_UNIT if managed else _BY_COMMANDS
    inventory.write_text(re.sub(_RUNTIME, runtime, inventory.read_text()))
    if not is_free(port):
        old, port = port, free_port()
        _move_port(folder, old, port)
    stamp.write_text(json.dumps([port, _files(folder, port, progress)]))
    _forget_unfinished_windows(folder)
    return int(port)


def erase(folder: Path) -> None:
    (folder / "furnished.json").unlink(missing_ok=True)
    for name in ("home", "host"):
        shutil.rmtree(folder / name, ignore_errors=True)


def _files(folder: Path, port: int, progress: Progress) -> dict[str, str]:
    binary = llama_build(PRODUCTION_BUILD, progress) / "bin/llama-server"
    paths = {
        "binary": binary,
        "script": folder / "home/serve-chat.sh",
        "env_file": folder / "home/chat.env",
    }
    quoted = {name: json.dumps(str(path), ensure_ascii=False) for name, path in paths.items()}
    variables = assignments({"LLAMA_BIN": str(binary), "MODEL": str(model_gguf(progress))})
    # With a thread on every core, any other load slows llama.cpp twentyfold.
    threads = min(4, max(1, len(os.sched_getaffinity(0)) // 2))
    return {
        "inventory.yaml": render("lab/inventory.yaml.j2", port=port, runtime=_BY_UNIT, **quoted),
        "home/chat.env": render("lab/chat.env.j2", port=port, paths=variables, threads=threads),
        "home/serve-chat.sh": render("lab/serve-chat.sh.j2"),
        "home/chatctl": render("lab/chatctl.sh.j2"),
        f"{_UNITS}/lab-chat.service": render("lab/lab-chat.service.j2"),
        # The lab's manager reads none of the machine's units, so it starts none of the user's.
        **{
            f"{_UNITS}/{name}.target": "[Unit]\nDefaultDependencies=no\n"
            for name in ("default", "basic", "shutdown", "timers")
        },
    }


def _lasting(files: dict[str, str]) -> dict[str, str]:
    """Without what differs from one start to the next, which is no reason to erase the lab."""
    return {name: re.sub(rf"THREADS=\d+|{_RUNTIME}", "", text) for name, text in files.items()}


def _write(folder: Path, files: dict[str, str]) -> None:
    erase(folder)
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    wanted = folder / _UNITS / "default.target.wants"
    wanted.mkdir()
    (wanted / "lab-chat.service").symlink_to("../lab-chat.service")
    (folder / "host").mkdir()


def _move_port(folder: Path, old: int, new: int) -> None:
    for path in (folder / "inventory.yaml", folder / "home/chat.env"):
        path.write_text(re.sub(rf"(?i)(port[=:] ?){old}\b", rf"\g<1>{new}", path.read_text()))


def _forget_unfinished_windows(folder: Path) -> None:
    """The lab went down under them, and its production starts afresh."""
    for state in ("new", "down"):
        for marker in list(folder.glob(f"host/windows/*/state.{state}")):
            shutil.rmtree(marker.parent, ignore_errors=True)
