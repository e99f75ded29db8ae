"""The built-in host comes up on whatever machine it finds, and leaves nothing behind."""

import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from fleet.host.access import open_site
from fleet.inventory import load
from fleet.inventory.editor import put_service
from fleet.lab import Lab, home, keeper, machine, running
from fleet.lab.assets import cache_dir
from fleet.progress import SILENT
from fleet.values import updated
from tests.support import wholehost
from tests.support.cli import INV, ROOT, inv, inv_json
from tests.support.lab import LabHandle, generates, own_lab
from tests.support.sshd import wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can take rights away")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "my läb"
    monkeypatch.setenv("FLEET_LAB_DIR", str(folder))
    yield folder
    (folder / keeper.KEEP).unlink(missing_ok=True)


def processes_of(folder):
    """The keeper names the folder, and all that it starts has a HOME there."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command, environment = (
                (process / name).read_bytes() for name in ("cmdline", "environ")
            )
            if bytes(folder) in command or b"HOME=" + bytes(folder) in environment:
                found.append(command)
    return found


def assert_nothing_is_left(folder):
    """The keeper is the last to go, an instant after it has said so."""
    assert [command for command in processes_of(folder) if b"keeper.py" not in command] == []
    wait_until(lambda: not processes_of(folder), "the keeper", 5)


@pytest.mark.parametrize("manager", ["", "none"])
def test_it_ends_with_its_last_user_and_takes_even_detached_processes(folder, monkeypatch, manager):
    monkeypatch.setenv("FLEET_LAB_MANAGER", manager)
    with own_lab(folder) as lab:
        with running():
            lab.run("setsid nohup sleep 600 >/dev/null 2>&1 &")
        assert lab.generates()
        assert len(processes_of(folder)) >= 4
        runtime = lab.run("echo $XDG_RUNTIME_DIR")
    assert_nothing_is_left(folder)
    assert not Path(runtime).exists()


def test_it_ends_when_its_controller_is_killed(folder):
    hold = "from fleet.lab import running\nwith running(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=ROOT, **pipes) as controller:
        controller.stdout.readline()
        assert LabHandle(Lab(folder)).generates()
        controller.kill()
    wait_until(lambda: not processes_of(folder), "the lab to end")


def test_up_keeps_it_until_down_and_its_files_until_reset(folder):
    assert inv_json("lab", "--up")["up"]
    lab = LabHandle(Lab(folder))
    lab.run("echo '# mine' >>chat.env")
    with running():
        assert "Another command" in inv("lab", "--down", code=3).stderr
        assert lab.generates()
    assert_nothing_is_left(folder)

    with running():
        assert "# mine" in lab.run("cat chat.env")
    assert inv_json("lab", "--reset", "--up")["up"]
    assert "# mine" not in lab.run("cat chat.env")
    assert not inv_json("lab", "--down")["up"]
    assert_nothing_is_left(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("cpus", "managed"), [(1, True), (8, False)])
def test_its_files_outlast_a_start_with_fewer_cpus_or_no_manager(
    tmp_path, monkeypatch, cpus, managed
):
    def start(cpus, managed):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cpus))
        home.furnish(tmp_path, SILENT, managed=managed)
        chat = Lab(tmp_path).entry.services["chat"]
        assert (bool(chat.unit), bool(chat.start)) == (managed, not managed)
        return chat

    promoted = updated(start(8, True), context_per_slot=256)
    put_service(Lab(tmp_path).inventory_path, "lab", "chat", promoted)
    (env_file := tmp_path / "home/chat.env").write_text("# promoted")
    assert start(cpus, managed).context_per_slot == 256
    assert (start(8, True), env_file.read_text()) == (promoted, "# promoted")


def test_a_tilde_in_the_caches_folder_is_the_home(monkeypatch):
    monkeypatch.setenv("FLEET_CACHE_DIR", "~/cache")
    assert cache_dir() == Path.home() / "cache"


def test_a_port_that_was_taken_meanwhile_is_given_up(folder):
    with own_lab(folder) as lab:
        port = lab.port
    with socket.create_server(("127.0.0.1", port)), own_lab(folder) as lab:
        assert lab.port != port
        assert lab.generates()


def test_without_a_manager_it_says_so_and_its_commands_work(folder):
    done = inv("lab", "--up", env={"FLEET_LAB_MANAGER": "none"})
    assert "no systemd manager" in done.stderr
    lab = LabHandle(Lab(folder))
    service = lab.service
    assert lab.run(f"{service.stop} && {service.is_active} || echo stopped") == "stopped"
    assert not lab.generates()
    lab.run(f"{service.start} && {service.is_active}")
    wait_until(lab.generates)


def test_a_machine_without_openssh_gets_conda_forges(folder, monkeypatch):
    which = machine.shutil.which
    monkeypatch.setattr(
        machine.shutil,
        "which",
        lambda name, **where: None if name == "sshd" else which(name, **where),
    )
    with own_lab(folder) as lab:
        assert lab.run("echo $FLEET_HOST_DIR") == str(lab.host_dir)
        assert str(machine.find_programs(SILENT).sshd) in (folder / "boot.sh").read_text()
        assert machine.find_programs(SILENT).sshd.is_relative_to(cache_dir())


@needs_root
@pytest.mark.optin
def test_root_in_an_unprivileged_container_gets_a_lab_without_a_manager(folder):
    argv = ["setpriv", "--bounding-set=-sys_admin", *INV, "lab", "--up", "--format", "json"]
    state = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)
    lab = LabHandle(Lab(folder))
    assert state["manager"] is False
    assert lab.run("/usr/bin/test -r chat.env && touch x && id -un") == "nobody"
    inv("census", "--host", "lab", "--arm", "two PARALLEL=2", "--probes", "none")
    assert inv_json("promote", "--host", "lab", "--arm", "two")["state"] == "applied"
    assert lab.generates()


def test_an_ordinary_login_gets_a_manager_apart_from_its_own(tmp_path):
    if reason := wholehost.unavailable():
        pytest.skip(reason)
    if sys.base_prefix == "/usr":
        pytest.skip("the system's Python cannot be lent to the test host")
    with own_lab(tmp_path / "fills-the-cache"):
        binds = {ROOT, sys.prefix, sys.base_prefix, f"{cache_dir()}/lab:/opt/cache/lab"}
    with wholehost.whole_host(tmp_path / "host", sorted(map(str, binds))) as host:
        host.run("chmod 755 /root")
        host.spare_logouts()
        fleet = f"FLEET_CACHE_DIR=/opt/cache {shlex.join(INV)} lab --format json"
        state = json.loads(host.login("limited", f"{fleet} --up"))
        assert state["manager"]
        assert generates(int(state["urls"]["chat"].rpartition(":")[2]))
        assert (
            host.login("limited", f"{state['ssh']} systemctl --user is-active lab-chat") == "active"
        )
        assert "lab-chat" not in host.login("limited", "systemctl --user list-units --all")
        host.login("limited", f"{fleet} --down")
        wait_until(lambda: len(host.run("ps -o pid= -u limited").split()) <= 3, "only its manager")
        assert "llama" not in host.run("ps -o comm= -u limited")
        assert host.run("find /tmp -path '/tmp/fleet-lab-*'") == ""


@pytest.mark.parametrize(("name", "cause"), [("100%", "misread '%'"), (".", "not empty")])
def test_a_folder_that_it_cannot_use_is_refused(tmp_path, name, cause):
    (tmp_path / "home").mkdir()
    done = inv("lab", "--reset", "--up", env={"FLEET_LAB_DIR": str(tmp_path / name)}, code=2)
    assert cause in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_dry_run_makes_nothing(folder):
    assert "Would start" in inv("--dry", "lab", "--up").stderr
    assert not folder.exists()


def test_the_inventory_adds_its_engines_to_the_labs_own(lab, private_state):
    entry = {"builtin": True, "engines": {"vllm": {"venv": "/opt/vllm"}}}
    (private_state / "inventory.yaml").write_text(json.dumps({"hosts": {"lab": entry}}))
    with open_site(load(private_state / "inventory.yaml"), "lab", SILENT) as site:
        assert set(site.entry.engines) == {"llamacpp", "vllm"}
