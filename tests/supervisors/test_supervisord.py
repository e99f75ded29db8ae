"""Programs of the real supervisord, on a whole host."""

import json

import pytest

from tests.support.cli import inv
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL
from tests.units.support import (
    ARM,
    NO_SCRIPT,
    assert_sound,
    census,
    gives_a_token,
    served_context,
    server_pid,
    where,
)
from tests.units.test_round import Operator, changed, files_of

KEY = "sk-under-supervisord"
FILE = "/etc/supervisor/conf.d/llm.conf"
APP = "[program:app]\ncommand=/bin/sleep 100000\nuser=llm\n"
SERVER = f"{BINARY} -m {MODEL} -t 1 -np 1 -c 512"


def supervise(host, text, key=""):
    host.run("systemctl disable --now --quiet chat neighbour")
    host.write(FILE, text)
    host.run("systemctl enable --now --quiet supervisor")
    wait_until(lambda: gives_a_token(host, key), "the program's server", 40)


def refusal(operator, *words):
    done = inv(*words, "--host", "whole", "--inventory", operator.inventory, code=None)
    assert done.returncode != 0
    return " ".join((done.stdout + done.stderr).split())


def measure(operator, arm=ARM):
    [arm] = operator.run("census", "--arm", arm, "--probes", "none")["arms"]
    assert (arm["verdict"], arm["served"]["context_per_slot"]) == ("fits", 1024), arm["reason"]


def test_a_program_takes_the_round_and_no_other_is_touched(whole_host, private_state):
    host, (folder, _, model) = whole_host, MODEL.rpartition("/")
    text = (
        f"[program:chat]\ncommand={BINARY} -m {model} --port %(ENV_PORT)s ; ours\n"
        f"    -t 1 -np 1 -c 512\ndirectory={folder}\nuser=llm\nautorestart=true\nstartsecs=60\n"
        f'environment=LLAMA_API_KEY="{KEY}",PORT={host.port},OMP_NUM_THREADS="1"\n\n{APP}'
    )
    supervise(host, text, KEY)
    # The other program has an edit that its owner has not applied.
    host.write(FILE, text := text.replace("100000", "200000"))
    app, files = host.run("supervisorctl pid app"), files_of(host)
    operator = Operator(host, "admin", private_state)

    [adopted] = operator.run("adopt")["services"]
    assert (adopted["name"], adopted["entry"]["supervisor"]["program"]) == ("chat", "chat")
    assert operator.run("adopt")["services"][0]["change"] == "unchanged"
    assert [f for f in operator.audit()["hosts"][0]["findings"] if f["service"]] == []
    measure(operator, f"{ARM} OMP_NUM_THREADS=2")
    assert changed(files, files_of(host)) == []

    promotion = operator.run("promote", "--arm", "a")
    assert promotion["state"] == "applied" and KEY not in json.dumps(promotion)
    assert host.path(FILE).read_text() == text.replace("-c 512", "-c 1024").replace('"1"', '"2"')
    assert served_context(host, KEY) == 1024
    assert host.run(f"ps -o user= -p {server_pid(host)}") == "llm"

    assert operator.run("rollback")["state"] == "applied"
    assert (served_context(host, KEY), changed(files, files_of(host))) == (512, [])
    assert host.run("supervisorctl pid app") == app
    assert host.run(f"ps -o args= -p {app}") == "/bin/sleep 100000"
    assert "listening" in json.dumps(operator.run("logs", "--lines", "200"))

    host.write(FILE, text.replace("startsecs=60", "startsecs=5"))
    measure(operator)
    assert "an edit that supervisord has not applied" in refusal(operator, "promote", "--arm", "a")
    host.write(FILE, text.replace("%(ENV_PORT)s", "%(ENV_NONE)s"))
    [finding] = (f for f in operator.audit()["hosts"][0]["findings"] if f["severity"] == "critical")
    assert finding["code"] == "config-unreadable" and "ENV_NONE" in finding["message"]


@pytest.mark.optin
def test_a_member_of_a_group_is_promoted_only_in_its_script(whole_host, private_state):
    """The script does not `exec`, so supervisord's own stop leaves the server running."""
    host, script = whole_host, "/usr/local/bin/serve.sh"
    host.write(script, f"#!/bin/bash\n{SERVER} --port {host.port}\necho ended\n")
    group = "[group:all-ours]\nprograms=chat,app\n"
    logs = "redirect_stderr=true\nstdout_logfile=/var/log/chat.log\n"
    supervise(host, f"{group}[program:chat]\ncommand={script}\nuser=llm\n{logs}{APP}")
    app, operator = (
        host.run("supervisorctl pid all-ours:app"),
        Operator(host, "admin", private_state),
    )

    [adopted] = operator.run("adopt")["services"]
    assert adopted["entry"]["supervisor"]["program"] == "all-ours:chat"
    assert_sound(operator.audit())
    measure(operator)
    assert operator.run("promote", "--arm", "a")["state"] == "applied"
    assert served_context(host) == 1024 and "-c 1024" in host.path(script).read_text()
    measure(operator, "b OMP_NUM_THREADS=2")
    assert "would restart all-ours:app" in refusal(operator, "promote", "--arm", "b")
    assert host.run("supervisorctl pid all-ours:app") == app


@pytest.mark.optin
def test_an_account_needs_the_socket_or_sudo_for_supervisorctl(whole_host, private_state):
    host = whole_host
    supervise(host, f"[program:chat]\ncommand={SERVER} --port {host.port}\nuser=limited\n")
    operator = Operator(host, "limited", private_state)
    assert "may not use its socket" in refusal(operator, "adopt")

    host.write("/etc/sudoers.d/ctl", "limited ALL=(root) NOPASSWD: /usr/bin/supervisorctl\n")
    assert operator.run("adopt")["services"][0]["entry"]["port"] == host.port
    measure(operator)
    host.run("rm /etc/sudoers.d/ctl")
    assert "may not use supervisord's socket" in refusal(operator, "census", "--arm", ARM)


@pytest.mark.optin
def test_with_three_commands_alone_a_census_goes_by_the_running_command(whole_host):
    host = whole_host
    supervise(host, f"[program:chat]\ncommand={SERVER} --port {host.port}\nuser=llm\n")
    commands = {
        "start": "sudo supervisorctl start chat",
        "stop": "sudo supervisorctl stop chat",
        "is_active": "sudo supervisorctl status chat",
    }
    place = where(
        host,
        unit=None,
        command="ps -o user= -C llama-server | grep -x llm",
        **NO_SCRIPT,
        **commands,
    )
    [arm] = census(place)["arms"]
    assert (arm["served"]["context_per_slot"], arm["probes"]["command"]["status"]) == (1024, "pass")
    assert served_context(host) == 512
