"""A whole host with real Docker, Compose and Podman, in a network namespace of its own.

It has the accounts of any whole host, and `dock`, who is in the docker group and has no sudo.
`plain` lingers, for rootless Podman. Nothing is served until a test starts it.
"""

import json
import shlex

from tests.support.sshd import wait_until
from tests.support.wholehost import MODEL, POWER, WholeHost, container_image

BUILDS = {"localhost/llama.cpp:server": 9222, "localhost/llama.cpp:server-old": 7700}
IMAGE, OTHER_IMAGE = BUILDS
MODEL_INSIDE = MODEL.replace("/opt/models", "/models")

# Below 32 tokens a batch, llama.cpp never calls MKL, which would be three quarters of the image.
_SETTINGS = (
    'ENTRYPOINT ["/app/llama-server"]',
    *("ENV LLAMA_ARG_UBATCH=16", "ENV LLAMA_ARG_THREADS=1", "ENV LD_LIBRARY_PATH=/lib"),
    "ENV PATH=/bin",
)
# Rootless Podman copies the host's default route. Both ends of this link are the host's own.
_LAN = """
ip link add lan type veth peer name lan-end && ip link set lan-end up && ip link set lan up
ip address add 192.0.2.2/24 dev lan && ip route add default via 192.0.2.1
"""
_CLEAR = """
systemctl stop 'fleet-*' chat
rm -rf /etc/systemd/system/{,*.wants/}{chat,fleet-*}.service* /etc/containers/systemd/*
rm -rf /var/lib/fleet /home/*/{stack,.local/state/fleet-host}
systemctl daemon-reload; systemctl reset-failed
docker ps -aq | xargs -r docker rm -fv; docker network prune -f
[[ ! -e /stores/podman ]] || podman rm -afv -t 0
"""
_CLEAR_ROOTLESS = """
systemctl --user stop 'fleet-*' chat; rm -rf .config/containers/systemd .config/systemd/user/fleet-*
systemctl --user daemon-reload; podman rm -afv -t 0
"""


class ContainerHost(WholeHost):
    def __init__(self, folder, binds):
        tars = [f"{container_image.llama_tar(b)}:/opt/images/{b}" for b in BUILDS.values()]
        super().__init__(folder, [*binds, *tars])
        self.port = 8081
        relay = f"{container_image.base()}/usr/bin/busybox nc 127.0.0.1 {self.ssh_port}"
        with self.ssh_config.open("a") as config:
            config.write(f"  ProxyCommand nsenter --net={folder}/net {relay}\n")

    def _power(self):
        stores = self.folder / "stores"
        stores.mkdir()
        mount = 'mount -n -t tmpfs -o mode=1777 stores "$0" && exec "$@"'
        return [
            *("sh", "-c", mount, stores, "env", "SYSTEMD_NSPAWN_API_VFS_WRITABLE=network"),
            *("bash", POWER, self.folder, f"{container_image.layer()}:{container_image.base()}"),
            *("--private-network", "--system-call-filter=@keyring bpf", f"--bind={stores}:/stores"),
        ]

    def await_boot(self):
        self.init = wait_until(self._find_init, "the host's systemd")
        (self.folder / "net").unlink(missing_ok=True)
        (self.folder / "net").symlink_to(f"/proc/{self.init}/ns/net")
        wait_until(lambda: self.is_active("multi-user.target"), "the host to boot", 90)
        self.run(_LAN)

    def shell(self, account, script, check=True):
        """As root, or in that account's own login."""
        return self.run(script, check) if account == "root" else self.login(account, script, check)

    def load_image(self, client="docker", account="root", name=IMAGE):
        settings = " ".join(f"--change {shlex.quote(line)}" for line in _SETTINGS)
        self.shell(
            account,
            f"{client} image inspect {name} >/dev/null 2>&1 || "
            f"{client} import {settings} /opt/images/{BUILDS[name]}/root.tar {name}",
        )

    def ask(self, path, body=None, key=None):
        """Production's reply, or None."""
        options = ["--data", json.dumps(body)] if body else []
        options += ["--header", f"Authorization: Bearer {key}"] if key else []
        url = f"http://127.0.0.1:{self.port}{path}"
        said = self.run(shlex.join(["curl", "-sf", "--max-time", "30", *options, url]), check=False)
        return json.loads(said) if said else None

    def generates(self, key=None):
        reply = self.ask("/completion", {"prompt": "Hi", "n_predict": 1}, key)
        return bool(reply and reply["tokens_predicted"])

    def containers(self, client="docker", account="root"):
        """Every one that exists, by name: its id, state and restart policy."""
        row = "{{.Name}} {{.Id}} {{.State.Status}} {{.HostConfig.RestartPolicy.Name}}"
        script = f"{client} ps -aq | xargs -r {client} container inspect --format '{row}'"
        rows = map(str.split, self.shell(account, script).splitlines())
        return {name.lstrip("/"): tuple(rest) for name, *rest in rows}

    def clear(self):
        """Takes away what a test made, but for the images."""
        self.run(_CLEAR, check=False)
        if any(self.path("/stores").glob("podman-*")):
            self.login("plain", _CLEAR_ROOTLESS, check=False)
