"""System units, other accounts, the journal and a full disk, on a real host. GPUs are stand-ins."""

from datetime import UTC, datetime, timedelta

from fleet.jobs.audit.job import run_audit
from fleet.records.window import WindowSummary
from tests.audit.support import codes, said
from tests.support.sshd import wait_until


def audit(host, account="admin", timeout=90, **service):
    inventory = host.inventory(account, **service)
    (found,) = run_audit(inventory=inventory, quick=True, timeout=timeout).hosts
    # The host's disk is tiny, so what is said of it is set aside.
    disks = [f for f in found.findings if f.code.startswith("disk-")]
    kept = [f for f in found.findings if f not in disks]
    return found.model_copy(update={"findings": kept, "silenced": disks})


def test_another_accounts_unit_is_seen_through_sudo_and_else_left_unjudged(whole_host):
    assert codes(audit(whole_host), "info") == set()
    whole_host.run("chmod 700 /home/llm; echo KV_CACHE_TYPE=q3_k >>/home/llm/chat.env")
    assert codes(audit(whole_host)) == {"argv-drift", "flags-rejected"}
    blind = audit(whole_host, "plain")
    assert codes(blind, "info") == {"unchecked"}
    assert (blind.services[0].answer, blind.services[0].can_start) == ("ready", None)


def test_a_unit_that_starts_the_server_itself_is_held_to_its_environment_file(whole_host):
    neighbour = dict.fromkeys(["script", "env_file", "env_file_var"])
    neighbour |= {"unit": "neighbour", "port": whole_host.neighbour_port}
    assert audit(whole_host, **neighbour).services[0].can_start
    whole_host.run("echo MODEL=/opt/models/gone.gguf >>/etc/default/neighbour")
    assert codes(audit(whole_host, **neighbour)) == {"argv-drift", "model-missing"}
    assert codes(audit(whole_host, unit="caht")) == {"unit-missing"}


def test_an_account_without_sudo_audits_its_own_process_in_full(whole_host):
    whole_host.manage_by_commands("plain")
    assert audit(whole_host, "plain").services[0].can_start
    whole_host.run("echo PARALLEL=2 >>/home/plain/chat.env")
    assert "--parallel 1 -> --parallel 2" in said(audit(whole_host, "plain"), "argv-drift")
    whole_host.run("rm /usr/bin/curl")
    assert "curl is not installed" in said(audit(whole_host, "plain"), "audit-failed")


def test_what_would_not_survive_a_reboot_and_a_full_disk_are_found(whole_host):
    whole_host.run(
        "systemctl disable --quiet chat; echo '# edited' >>/etc/systemd/system/chat.service"
    )
    whole_host.fill_disk()
    found = audit(whole_host)
    assert codes(found) == {"unit-not-enabled", "unit-not-reloaded"}
    assert "On the host: `sudo systemctl enable chat`." in [f.fix for f in found.findings]
    assert [f.message for f in found.silenced if f.code == "disk-full"] == ["/ has 0 MiB free."]


def test_a_kill_for_memory_is_found_in_the_journal(whole_host):
    entry = "MESSAGE=killed\\nMESSAGE_ID=fe6faa94e7774663a0da52717891d8ef\\nUNIT=%s.service\\n"
    for unit in ("chat", "neighbour"):
        whole_host.run(f"printf '{entry}' {unit} | logger --journald; journalctl --sync")
    assert said(audit(whole_host), "oom-kill") == "The kernel has killed it for memory once."


def test_gpus(whole_host):
    gpus, pid = whole_host.gpus("H100", 2), whole_host.main_pid("chat")
    assert codes(audit(whole_host)) == {"cpu-fallback"}

    gpus.add_process(0, pid, 60000, "llama-server")
    gpus.add_process(1, 4001, 81000, "elsewhere")
    found = audit(whole_host)
    assert (codes(found), found.gpus[0].used_mib) == (set(), 60000)

    gpus.add_process(0, 4002, 21000, "train.py")
    gpus.set("temperature.1", 91), gpus.set("errors.1", 2)
    found = audit(whole_host)
    assert codes(found) == {"gpu-foreign", "gpu-headroom", "gpu-hot", "gpu-errors"}
    assert "GPU 0 also holds train.py (pid 4002" in said(found, "gpu-foreign")
    assert "GPU 0 has 80 MiB free" in said(found, "gpu-headroom")

    gpus = whole_host.gpus("H100", 1)
    gpus.add_process(0, pid, 60000, "llama-server")
    assert said(audit(whole_host), "gpu-missing") == "It has 1 of the 2 GPUs that it had."

    gpus.fail("Failed to initialize NVML: Driver/library version mismatch")
    found = audit(whole_host)
    assert (codes(found), found.services[0].can_start) == ({"driver-mismatch"}, False)

    gpus.hang(unkillable=True)
    found = audit(whole_host, timeout=12)
    assert (codes(found) <= {"gpu-failed", "incomplete"}, found.state != "ok") == (True, True)
    assert found.services[0].answer == "ready"


def test_a_window_explains_a_stopped_service_until_it_is_overdue_or_dead(whole_host):
    def summary(age):
        names = {"run_id": "r1", "job": "census", "service": "chat", "guard": "system"}
        when = {"opened_at": datetime.now(UTC) - age, "lifetime_s": 600}
        return WindowSummary(
            **names, **when, operator="ops@desk", account="admin"
        ).model_dump_json()

    lock, folder = "/run/lock/fleet-window", "/var/lib/fleet/windows/r1"
    whole_host.write(f"{lock}/holder.0", summary(timedelta()))
    whole_host.run(f"systemctl stop chat; systemd-run --unit holder flock {lock} sleep 600")
    wait_until(lambda: whole_host.run(f"flock -n {lock} true || echo held"), "the lock")
    found = audit(whole_host)
    assert (codes(found, "info"), "ops@desk" in said(found, "window-open")) == (
        {"window-open"},
        True,
    )

    whole_host.write(f"{lock}/holder.0", summary(timedelta(hours=1)))
    assert codes(audit(whole_host)) == {"window-overdue"}

    whole_host.write(f"{folder}/summary", summary(timedelta(hours=1)))
    whole_host.run(f"systemctl stop holder; touch {folder}/state.down {folder}/events")
    assert codes(audit(whole_host)) == {"window-unrestored", "unit-down"}
