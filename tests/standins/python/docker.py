"""A stand-in for docker's client. An image is a folder of programs, and a container a process.

As with the real one, a container gets only the variables, folders and devices that it is given.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote, unquote

STATE = Path(os.environ["STANDIN_GPUS"]).parent / "docker"


def image(name):
    folder = STATE / "images" / quote(name, safe="")
    if not folder.is_dir():
        print(f"Error response from daemon: No such image: {name}", file=sys.stderr)
        sys.exit(125)
    return folder


def container(name):
    file = STATE / name
    return (
        int(pid)
        if file.exists() and Path(f"/proc/{(pid := file.read_text())}/exe").exists()
        else None
    )


def run(words):
    parser = argparse.ArgumentParser(prog="docker run", allow_abbrev=False)
    for flag in ("--rm", "--init", "--no-healthcheck"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--name", "--pull", "--network", "--entrypoint", "--shm-size", "--gpus"):
        parser.add_argument(flag)
    for flag in ("--env", "--volume", "--device", "--group-add", "--cap-add", "--security-opt"):
        parser.add_argument(flag, action="append", default=[])
    for flag in ("--ulimit", "--mount", "--label", "--oom-score-adj"):
        parser.add_argument(flag, action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    args = parser.parse_args(words)
    folder, pairs = image(args.image), (entry.partition("=") for entry in args.env)
    env = {name: value if equals else os.environ.get(name, "") for name, equals, value in pairs}
    if not (args.gpus or "/dev/kfd" in args.device):
        env["ROCR_VISIBLE_DEVICES"] = ""
    mounts = [
        folder.resolve(),
        *(mount.split(",")[1].removeprefix("source=") for mount in args.mount),
    ]
    mounts += [volume.split(":")[0] for volume in args.volume]
    for word in (*args.rest, *(part for value in env.values() for part in value.split(":"))):
        path = Path(word)
        inside = [path, *path.iterdir()] if word[:1] == "/" and path.is_dir() else [path]
        for found in (p.resolve() for p in inside if word[:1] == "/"):
            if "--help" not in args.rest and not any(map(found.is_relative_to, mounts)):
                sys.exit(f"FileNotFoundError: {found} is not in the container")
    if args.name and (container(args.name) or args.network != "host"):
        sys.exit("docker: the name is in use, or nothing could reach the container")
    server = subprocess.Popen([folder / "bin" / args.entrypoint, *args.rest], env=env)
    if args.name:
        (STATE / args.name).write_text(str(server.pid))
    # The client stays, hands signals on, and ends as its container does.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: server.send_signal(number))
    status = server.wait()
    sys.exit(status if status >= 0 else 128 - status)


match sys.argv[1:]:
    case ["run", *words]:
        run(words)
    case ["image", "inspect", *_, name]:
        image(name)
    case ["image", "ls", *_]:
        for folder in STATE.glob("images/*"):
            print(unquote(folder.name))
    case ["top", name, *_] if pid := container(name):
        print(f"PID\n{pid}")
    case ["kill", option, name] if pid := container(name):
        os.kill(pid, signal.Signals[option.partition("=")[2]])
    case ["wait", name]:
        while container(name):
            time.sleep(0.02)
    case ["rm", "--force", *_, name]:
        if pid := container(name):
            os.kill(pid, signal.SIGKILL)
        (STATE / name).unlink(missing_ok=True)
    case _:
        sys.exit("Error response from daemon: No such container")
