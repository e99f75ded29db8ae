"""The ways in which a container is run, each as its owner would set it up. All are synthetic."""

import json
from dataclasses import dataclass, field

from tests.support.sshd import wait_until
from tests.support.wholehost.containers import IMAGE, MODEL_INSIDE

KEY = "sk-of-the-owner&1"
PROJECT = "/home/dock/stack"
SERVER = f"-m {MODEL_INSIDE} --host 0.0.0.0 -c 512 -np 1"
MODELS = "-v /opt/models:/models:ro"
SIDECAR = f"run -d --name sidecar --restart always --init --entrypoint sleep {IMAGE} 9999"

COMPOSE = f"""\
# The owner's stack.
x-usual: &usual
  restart: unless-stopped
  init: true

services:
  chat:
    <<: *usual
    image: {IMAGE}  # pinned
    ports: ["8081:8080", "9090:9090"]
    labels: [traefik.enable=true]
    env_file: chat.env
    volumes:
      - ~/models:/models:ro
    command: >-
      -m {MODEL_INSIDE}
      --host 0.0.0.0
      -c ${{CONTEXT}}
      -np 1

  sidecar:
    <<: *usual
    image: {IMAGE}
    entrypoint: [sleep, "9999"]
    environment:
      DB_PASSWORD: of-another-service
    depends_on:
      chat: {{condition: service_started, restart: true}}
"""


@dataclass
class Running:
    """What a test needs to know of a shape that it has started."""

    account: str
    """The operator's."""
    entry: dict
    name: str = "chat"
    client: str = "docker"
    owner: str = "root"
    """Whose containers they are."""
    files: list = field(default_factory=list)
    """Those that a promotion may change."""
    kept: bool = True
    """A stop keeps its container."""


def compose(host):
    host.load_image()
    host.run(f"ln -sfn /opt/models /home/dock/models; install -d -o dock {PROJECT}")
    host.write(f"{PROJECT}/compose.yaml", COMPOSE, "dock")
    host.write(f"{PROJECT}/.env", "# Sizes\nCONTEXT=512 # tokens\n", "dock")
    host.write(f"{PROJECT}/chat.env", f"LLAMA_API_KEY={KEY}\n", "dock")
    host.login("dock", f"cd {PROJECT} && docker compose up -d")
    entry = {"compose": {"folder": PROJECT, "service": "chat"}}
    return Running("dock", entry, files=[f"{PROJECT}/compose.yaml", f"{PROJECT}/.env"])


def compose_with_sudo(host):
    running = compose(host)
    running.account = "admin"
    return running


def _plain(host, client, owner, account, policy, more=""):
    host.load_image(client, owner)
    host.shell(
        owner,
        f"cd /; {client} run -d --name chat --restart {policy} -p 8081:8080 {MODELS} -v /scratch "
        f"-e 'LLAMA_API_KEY={KEY}' --shm-size 96m --label owner=team {more} {IMAGE} {SERVER}\n"
        f"{client} {SIDECAR}",
    )
    return Running(account, {"container": "chat"}, client=client, owner=owner)


def docker(host):
    host.run("docker network create inner")
    network = "--network inner --network-alias llm"
    return _plain(host, "docker", "root", "dock", "unless-stopped", network)


def podman(host):
    host.run("systemctl enable --quiet podman-restart")
    return _plain(host, "podman", "root", "admin", "always")


def rootless_podman(host):
    host.login("plain", "systemctl --user enable --quiet podman-restart")
    return _plain(host, "podman", "plain", "plain", "always")


def _unit(host, start, more="", client="docker", files=()):
    host.load_image(client)
    host.write("/etc/chat.env", f"LLAMA_API_KEY={KEY}\n")
    host.write(
        "/etc/systemd/system/chat.service",
        f"[Unit]\nAfter=docker.service\n[Service]\n{more}ExecStart={start}\nRestart=on-failure\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )
    host.run(f"systemctl enable --now --quiet chat; {client} {SIDECAR}")
    files = ["/etc/systemd/system/chat.service", *files]
    return Running("admin", {"unit": "chat"}, client=client, files=files, kept=False)


def unit_around_docker(host):
    run = f"run --rm --name chat -p 8081:8080 {MODELS} --env-file /etc/chat.env {IMAGE} {SERVER}"
    return _unit(host, f"/usr/bin/docker {run}", "ExecStartPre=-/usr/bin/docker rm -f chat\n")


def script_around_podman(host):
    path = "/usr/local/bin/serve-chat"
    host.write(
        path,
        "#!/bin/bash\nset -e\npodman rm --force --ignore chat\ncd /etc\n"
        f"exec podman run --name chat -p 8081:8080 {MODELS} --env-file chat.env \\\n"
        f"  {IMAGE} \\\n  {SERVER}\n",
    )
    return _unit(host, path, client="podman", files=[path])


def quadlet(host, owner="root"):
    host.load_image("podman", owner)
    folder = "/etc" if owner == "root" else f"/home/{owner}/.config"
    path, systemctl = f"{folder}/containers/systemd/chat.container", "systemctl"
    systemctl += " --user" * (owner != "root")
    text = (
        f"# The owner's.\n[Container]\nImage={IMAGE}\nPublishPort=8081:8080\n"
        f"Volume=/opt/models:/models:ro\nEnvironment=LLAMA_API_KEY={KEY}\n"
        f"Exec=-m {MODEL_INSIDE} \\\n  --host 0.0.0.0 \\\n  -c 512 \\\n  -np 1\n\n"
        "[Install]\nWantedBy=default.target\n"
    )
    host.shell(
        owner,
        f"mkdir -p {folder}/containers/systemd; cat >{path} <<'END'\n{text}END\n"
        f"cd /; {systemctl} daemon-reload; {systemctl} start chat; podman {SIDECAR}",
    )
    entry = {"unit": "chat", "scope": "system" if owner == "root" else "user"}
    account = "admin" if owner == "root" else owner
    return Running(account, entry, client="podman", owner=owner, files=[path], kept=False)


def rootless_quadlet(host):
    return quadlet(host, "plain")


def start(host, shape):
    running = shape(host)
    wait_until(lambda: host.generates(KEY), "production", 60)
    return running


def inventory(host, running, services=True):
    entry = {"ssh": f"{running.account}@whole"}
    if services:
        entry["services"] = {"chat": {"port": host.port, "probes": [], **running.entry}}
    path = host.folder / "inventory.yaml"
    whole = {"ssh_config": str(host.ssh_config), "audit": {"min_disk": "10MiB"}}
    path.write_text(json.dumps({**whole, "hosts": {"whole": entry}}))
    return path


def containers(host, running):
    return host.containers(running.client, running.owner)


def sidecar_pid(host, running):
    name = next(name for name in containers(host, running) if "sidecar" in name)
    script = f"cd /; {running.client} inspect --format '{{{{.State.Pid}}}}' {name}"
    return host.shell(running.owner, script)


def served(host):
    slots = host.ask("/slots", key=KEY)
    return len(slots), slots[0]["n_ctx"]
