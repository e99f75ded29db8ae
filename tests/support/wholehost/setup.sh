#!/usr/bin/env bash
# Turns a minimal Debian into a host with operators and services. Runs inside it.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin

for account in admin second limited plain llm; do
    useradd --create-home --shell /bin/bash --password '*' "$account"
    chmod 755 "/home/$account"
done
usermod --shell /usr/bin/zsh admin
echo 'echo "Welcome back. 3 updates can be applied."' >/home/admin/.zshenv

cat >/etc/sudoers.d/operators <<'END'
Defaults !fqdn
admin,second ALL=(ALL) NOPASSWD: ALL
limited ALL=(root) NOPASSWD: /usr/bin/systemctl start chat, /usr/bin/systemctl stop chat
END
mkdir -p /var/lib/systemd/linger /etc/systemd/{logind,journald}.conf.d
touch /var/lib/systemd/linger/limited
printf '[Login]\nKillUserProcesses=yes\nUserStopDelaySec=0\n' >/etc/systemd/logind.conf.d/10-host.conf
printf '[Journal]\nStorage=volatile\n' >/etc/systemd/journald.conf.d/10-host.conf
echo whole >/etc/hostname
echo '127.0.0.1 localhost whole' >/etc/hosts

# sshd listens only once the test has given it a loopback address.
rm -f /etc/ssh/ssh_host_* /etc/update-motd.d/*
cat >/etc/ssh/sshd_config <<'END'
Include /etc/ssh/address
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/client_key.pub
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM yes
MaxStartups 100
END
mkdir /etc/systemd/system/ssh.service.d
printf '[Unit]\nConditionPathExists=/etc/ssh/address\n' >/etc/systemd/system/ssh.service.d/address.conf
for unit in ssh.socket console-getty.service {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer \
    e2scrub_reap.service systemd-{sysctl,binfmt,modules-load,pstore,timesyncd}.service; do
    ln -sf /dev/null "/etc/systemd/system/$unit"
done

cat >/etc/systemd/system/chat.service <<'END'
[Unit]
Description=Production

[Service]
User=llm
WorkingDirectory=/home/llm
ExecStart=/home/llm/serve-chat.sh
Restart=on-failure
TimeoutStopSec=20

[Install]
WantedBy=multi-user.target
END
cat >/etc/systemd/system/neighbour.service <<'END'
[Unit]
Description=Somebody else's llama-server

[Service]
User=llm
EnvironmentFile=/etc/default/neighbour
ExecStart=/opt/llama/b9222/bin/llama-server -m ${MODEL} --port ${PORT} -c 256 -np 1 --threads 1

[Install]
WantedBy=multi-user.target
END
cat >/etc/systemd/system/gateway.service <<'END'
[Unit]
Description=Stops whenever production does
Requires=chat.service
After=chat.service

[Service]
ExecStart=/usr/bin/sleep infinity
END
cat >/etc/systemd/system/build@.service <<'END'
[Unit]
Description=A build that a window may pause

[Service]
User=%i
ExecStart=/usr/local/bin/ninja
END
printf '#!/bin/bash\nsleep infinity &\nwait\n' >/usr/local/bin/ninja
chmod 755 /usr/local/bin/ninja
mkdir -p /etc/systemd/system/multi-user.target.wants
ln -s ../chat.service ../neighbour.service /etc/systemd/system/multi-user.target.wants/
