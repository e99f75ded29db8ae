#!/usr/bin/env bash
# Follows setup.sh on a host with Docker and Podman. Their stores are on a file system of their own,
# because the host's root is an overlay.
set -euo pipefail

rm /etc/systemd/system/multi-user.target.wants/{chat,neighbour}.service /etc/systemd/system/chat.service
useradd --create-home --shell /bin/bash --password '*' --groups docker dock
touch /var/lib/systemd/linger/{dock,plain}
printf '[Login]\nKillUserProcesses=no\n' >/etc/systemd/logind.conf.d/20-containers.conf

mkdir -p /etc/docker /etc/containers
echo '{"data-root": "/stores/docker", "ip6tables": false, "shutdown-timeout": 5}' >/etc/docker/daemon.json
cat >/etc/containers/storage.conf <<'END'
[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/stores/podman"
rootless_storage_path = "/stores/podman-$UID"
END
# No controller is delegated to this host.
printf '[containers]\npids_limit = 0\n' >/etc/containers/containers.conf
# Rootless Podman would wait 90 s for a network that this host never has.
ln -sf /dev/null /etc/systemd/user/podman-user-wait-network-online.service
# udev's usual rule, for the node that nspawn makes for this host.
echo 'z /dev/net/tun 0666 - - -' >/etc/tmpfiles.d/tun.conf

rm -f /etc/systemd/system/multi-user.target.wants/docker-registry.service
cat >/etc/docker/registry/config.yml <<'END'
version: 0.1
storage: {filesystem: {rootdirectory: /stores/registry}}
http: {addr: "127.0.0.1:5000"}
END
