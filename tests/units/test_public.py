"""The round on setups from public repositories, one after another on one host."""

import json
import shlex
import sys

import pytest

from fleet.lab.assets import conda_packages
from tests.standins.engines import BINDS
from tests.support import wholehost
from tests.support.sshd import wait_until
from tests.support.weights import write_checkpoint
from tests.support.wholehost import BINARY, MODEL, network
from tests.units.public import APP, SETUPS
from tests.units.test_round import Operator

pytestmark = pytest.mark.optin

ARMS = {"llamacpp": "--ctx-size=1024", "vllm": "--max-model-len=1024", "ollama": "CTX_SIZE=1024"}
TRUE_OF_THE_SETUP = ("open-port", "disk-low")
UNITS = ("/etc/systemd/system", "/home/limited/.config/systemd/user")
SITE = f"/opt/venv/lib/python3.{sys.version_info.minor}/site-packages"
EQUIP = f"""set -e
systemctl disable --now --quiet chat neighbour; rm /etc/systemd/system/{{chat,neighbour}}.service
ln -s {BINARY} /opt/ollama/bin/ollama /usr/local/bin
ln -s /opt/python/bin/python3 /opt/venv/bin/python3; ln -s python3 /opt/venv/bin/python
echo /opt/python/lib >/etc/ld.so.conf.d/python.conf; ldconfig
systemctl set-environment LLAMA_ARG_THREADS=1
mkdir /opt/store; mount -t tmpfs -o uid=llm store /opt/store; ln -s /opt/store /home/llm/.ollama
"""
CLEAR = f"""
systemctl disable --now --quiet public; systemctl --user -M limited@ disable --now --quiet public
rm -rf {APP} {{{",".join(UNITS)}}}/public.* /var/lib/fleet /home/limited/.local/state/fleet-host
systemctl daemon-reload; systemctl reset-failed
"""


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    if reason := wholehost.unavailable():
        pytest.skip(reason)
    ollama = conda_packages("ollama-0.24.0", ["ollama ==0.24.0 cpu*"])
    binds = (*BINDS, f"{ollama}:/opt/ollama")
    with network.isolated_host(tmp_path_factory.mktemp("whole"), binds) as host:
        gpus = "import os; os.environ['STANDIN_GPUS'] = '/usr/local/bin/gpus'"
        host.write(f"{SITE}/standins.pth", f"/opt/standins\n{gpus}\n")
        host.write("/opt/venv/pyvenv.cfg", "home = /opt/python/bin\n")
        main = "import runpy\nrunpy.run_module('vllm.entrypoints.cli.main', run_name='__main__')\n"
        host.write("/opt/venv/bin/vllm", f"#!/opt/venv/bin/python\n{main}")
        host.path("/opt/tiny").mkdir()
        write_checkpoint(host.path("/opt/tiny"))
        host.write("/opt/Modelfile", f"FROM {MODEL}\nPARAMETER num_thread 1\n")
        host.run(EQUIP)
        yield host


@pytest.fixture
def host(booted):
    yield booted
    booted.run(CLEAR, check=False)


def install(host, setup, port):
    cards = host.gpus("H100", 2)
    # As the real tool does, it must list the processes of other accounts too.
    host.run("cd /usr/local/bin; chmod 1777 gpus; sed -i 's,$pid/exe,$pid,' cards.sh")
    if setup.engine != "vllm":
        cards.remove()
    target = "default" if setup.user_scope else "multi-user"
    unit = f"[Service]\n{setup.service.strip()}\n\n[Install]\nWantedBy={target}.target\n"
    files = {**setup.files, f"{UNITS[setup.user_scope]}/public.service": unit}
    for path, text in files.items():
        host.write(path, text.replace("<PORT>", str(port)))
    host.run(
        f"set -e; mkdir -p {APP}; cd {APP}; ln -s /opt/llama/b9222 build; ln -s {MODEL} chat.gguf\n"
        f"ln -s /opt/tiny tiny\n{setup.prepare}\nchown -R limited: /home/limited\n"
        f"chown -hR {'limited' if setup.user_scope else 'llm'}: {APP}"
    )
    systemctl = "systemctl --user -M limited@" if setup.user_scope else "systemctl"
    host.run(f"{systemctl} daemon-reload; {systemctl} enable --now --quiet public")
    if setup.engine == "ollama":
        wait_until(lambda: ask(host, setup, port, "/api/version"), "Ollama")
        host.run(
            f"export HOME=/root OLLAMA_HOST=127.0.0.1:{port}\n"
            "ollama list | grep -q small || ollama create small -f /opt/Modelfile"
        )
        ask(host, setup, port, "/api/generate", {"model": "small", "keep_alive": "1h"})
    wait_until(lambda: context(host, setup, port), "the setup's server", 40)


def ask(host, setup, port, path, body=None):
    argv = ["curl", "-sf", "-H", f"Authorization: Bearer {setup.key}", f"127.0.0.1:{port}{path}"]
    argv += ["-d", json.dumps(body)] if body else []
    return json.loads(host.run(shlex.join(argv), check=False) or "{}")


def context(host, setup, port):
    """As the server itself reports it."""
    if setup.engine == "llamacpp":
        said = ask(host, setup, port, "/props").get("default_generation_settings", {})
        return said.get("n_ctx", 0) * setup.slots
    if setup.engine == "vllm":
        return ask(host, setup, port, "/v1/models").get("data", [{}])[0].get("max_model_len")
    return (ask(host, setup, port, "/api/ps").get("models") or [{}])[0].get("context_length")


def texts(host, setup):
    units = host.run(f"find {' '.join(UNITS)} -type f -path '*/public.*'", check=False).split()
    return {path: host.path(path).read_text() for path in (*setup.files, *units)}


def assert_no_finding(audit):
    [host] = audit["hosts"]
    found = [f for f in host["findings"] if f["code"] not in (*TRUE_OF_THE_SETUP, "slow")]
    assert [(f["code"], f["message"]) for f in found] == []
    [service] = host["services"]
    # Ollama is given no work, which would restart a model's keep-alive.
    answer = "ready" if service["engine"] == "ollama" else "ok"
    assert (service["answer"], service["can_start"]) == (answer, True), service


@pytest.mark.parametrize("name", SETUPS)
def test_a_public_setup_takes_the_whole_round(host, private_state, name):
    setup, port = SETUPS[name], 9000 + list(SETUPS).index(name)
    install(host, setup, port)
    files, before = texts(host, setup), context(host, setup, port)
    operator = Operator(host, "limited" if setup.user_scope else "admin", private_state)

    adoption = operator.run("adopt")
    assert [one["entry"]["port"] for one in adoption["services"]] == [port], adoption
    assert_no_finding(operator.audit())

    [arm] = operator.run("census", "--arm", f"a {ARMS[setup.engine]}", "--probes", "none")["arms"]
    assert arm["verdict"] == "fits", arm["reason"]
    assert arm["served"]["context_per_slot"] == 1024 // setup.slots
    assert (texts(host, setup), context(host, setup, port)) == (files, before)

    assert operator.run("promote", "--arm", "a")["state"] == "applied"
    assert context(host, setup, port) == 1024
    assert setup.setting in "\n".join(texts(host, setup).values())

    assert operator.run("rollback")["state"] == "applied"
    assert (texts(host, setup), context(host, setup, port)) == (files, before)
