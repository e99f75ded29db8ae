#!/usr/bin/env bash
# power.sh FOLDER LAYERS NSPAWN_OPTION...: runs the host, again after each reboot.
# It is process 1 of its own namespaces, so every mount here ends with it.
set -eu
cd "$1"
mount -n -t tmpfs -o mode=755 run /run
mount -n -t cgroup2 cgroup /sys/fs/cgroup
mount -n -t tmpfs -o size=300m,mode=755 disk disk
mkdir disk/{upper,work,root}
mount -n -t overlay -o "lowerdir=seed:$2,upperdir=disk/upper,workdir=disk/work" root disk/root
chroot disk/root chown -R llm: /home/llm

while :; do
    systemd-nspawn --boot --quiet --directory=disk/root --machine=whole --register=no --keep-unit \
        --link-journal=no --console=passive --resolv-conf=off --timezone=off "${@:3}" || true
    find /sys/fs/cgroup/payload -depth -type d -delete || true
    [[ -e again ]] || exit
    rm again
done
