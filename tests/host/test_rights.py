import pytest

from fleet.host.account import Account, read_sudo_rules
from fleet.inventory.schema import Service
from fleet.service.guard import logout_risk
from fleet.service.runtimes import runtime_of

UNIT = Service(unit="chat", port=1)
COMMANDS = Service(start="a", stop="b", is_active="c", port=1)


def entry(*commands, free=True, users="root"):
    options = "    Options: !authenticate\n" * free
    listed = "".join(f"\t{command}\n" for command in commands)
    return f"\nSudoers entry:\n    RunAsUsers: {users}\n{options}    Commands:\n{listed}"


def account(sudo="", **changes):
    facts = {
        "user": "op",
        "uid": 1000,
        "gid": 1000,
        "home": "/home/op",
        "path": "",
        "umask": "022",
        "systemctl": "/usr/bin/systemctl",
        "page_bytes": 4096,
        "bash": 502,
        "missing": (),
        "system_state": "/s",
        "user_state": "/u",
        "root": False,
        "user_manager": True,
        "lingers": True,
        "logout_kills": False,
        "sudo_rules": tuple(read_sudo_rules(sudo)),
    }
    return Account(**{**facts, **changes})


@pytest.mark.parametrize(
    ("sudo", "spelling"),
    [
        (entry("ALL", users="ALL"), "chat"),
        (entry("/bin/systemctl stop chat.service"), "chat.service"),
        (entry("/usr/bin/systemctl * chat"), "chat"),
        (entry("/usr/bin/systemctl ^(start|stop) chat$"), "chat"),
        ("Matching Defaults entries:\n    !authenticate\n" + entry("ALL", free=False), "chat"),
        (entry("/usr/bin/systemctl stop chat").lstrip(), "chat"),  # sudo-rs prints no Defaults.
        (entry("/usr/bin/systemctl stop chat2"), None),
        (entry("ALL", free=False), None),
        (entry("ALL", users="backup"), None),
        (entry("/usr/bin/systemctl stop chat") + entry("ALL", free=False), None),
        (entry("ALL", "!/usr/bin/systemctl"), None),
    ],
)
def test_sudo_must_allow_the_exact_command_without_a_password(sudo, spelling):
    assert account(sudo).may_systemctl("stop", "chat") == spelling


@pytest.mark.parametrize(
    ("changes", "service", "guard"),
    [
        ({"root": True}, UNIT, "system"),
        ({}, UNIT, "user"),
        ({"lingers": False}, UNIT, "user"),
        ({"lingers": False}, COMMANDS, "process"),
        ({"user_manager": False}, UNIT, "process"),
    ],
)
def test_the_strongest_guard_is_chosen(changes, service, guard):
    assert runtime_of(service).strongest_guard(account(**changes)) == guard


def test_missing_rights_come_with_exactly_the_sudoers_lines_that_are_lacking():
    allowed = account(entry("/usr/bin/systemctl start chat"))
    [concern] = runtime_of(UNIT).missing_rights(allowed, "user", ["gateway.service"])
    assert concern.fix.splitlines()[1:] == [
        "op ALL=(root) NOPASSWD: /usr/bin/systemctl stop chat",
        "op ALL=(root) NOPASSWD: /usr/bin/systemctl start gateway.service",
    ]


def test_a_guard_that_a_logout_would_end_is_a_risk():
    assert logout_risk(account(lingers=False), "user")
    assert logout_risk(account(logout_kills=True), "process")
    assert not logout_risk(account(lingers=False, logout_kills=True), "system")
