"""The fault tests mean something only if their host is what it claims to be."""

import socket

from tests.support.sshd import wait_until


def test_accounts_have_the_rights_that_their_names_say(whole_host):
    def may(account, command):
        return whole_host.login(account, f"sudo -n {command} && echo yes", False).endswith("yes")

    assert whole_host.login("admin", "echo $SHELL").splitlines() == [
        "Welcome back. 3 updates can be applied.",
        "/usr/bin/zsh",
    ]
    assert may("admin", "true")
    assert may("limited", "systemctl start chat")
    assert not may("limited", "systemctl start chat.service")
    assert not may("plain", "systemctl start chat")


def test_a_logout_kills_what_the_session_left_and_the_disk_fills_and_survives_a_cut(whole_host):
    pid = whole_host.login("plain", "setsid sleep 600 >/dev/null 2>&1 & echo $!")
    wait_until(lambda: not whole_host.path(f"/proc/{pid}").exists(), "logind")

    whole_host.write("/var/lib/kept", "kept")
    whole_host.fill_disk()
    assert whole_host.run("echo more >/var/lib/more || echo full") == "full"
    whole_host.free_disk()

    boot = whole_host.run("cat /proc/sys/kernel/random/boot_id")
    whole_host.reboot(power_cut=True)
    assert whole_host.run("cat /proc/sys/kernel/random/boot_id") != boot
    assert whole_host.run("cat /var/lib/kept") == "kept"
    assert whole_host.generates()


def test_an_isolated_host_has_its_own_firewall_and_supervisor_but_no_python(isolated_host):
    host = isolated_host
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert host.generates()
    host.run(
        "nft add table inet test; "
        "nft 'add chain inet test in { type filter hook input priority 0; }'; "
        f"nft add rule inet test in tcp dport {host.port} reject with tcp reset"
    )
    assert not host.generates()

    assert not host.is_active("supervisor")
    host.run("systemctl start supervisor")
    wait_until(lambda: host.run("supervisorctl pid", check=False).isdigit(), "supervisord")
    assert host.run("command -v python3 python", check=False) == ""
