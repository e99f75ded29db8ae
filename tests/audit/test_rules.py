"""Rules whose conditions no test host can be put in, on sections written out here."""

import json

import pytest

from fleet.host.gpus import Gpu, GpuProcess, GpuSurvey
from fleet.host.scripts import Section
from fleet.inventory.schema import AuditPolicy, Service
from fleet.jobs.audit import host_rules
from fleet.jobs.audit.evidence import read_evidence
from fleet.jobs.audit.next_start import differences, next_start
from fleet.jobs.audit.restart_rules import doubts, restart_findings
from fleet.jobs.audit.unit_rules import port_findings, unit_findings

ARGV = ("/bin/llama-server", "-m", "/m/a.gguf", "-c", "4096")
UNIT = {
    **dict.fromkeys(["TriggeredBy", "environment_files", "NeedDaemonReload", "Result"], ""),
    "LoadState": "loaded",
    "UnitFileState": "enabled",
    "folder": "/",
    "user": "llm",
}
CARD = Gpu(index=0, vendor="nvidia", name="H100", free_mib=9000, processes=())


def words(*items):
    return "".join(f"{item}\0" for item in items)


def command(*argv):
    return words("/", len(argv), *argv)


def reply(status, body=None):
    return words("5", f"{json.dumps(body)}\n{status} 0.1 0\n")


def seen(sections=None, unit=None, **service):
    """A server that started at second 900, from files of second 100."""
    texts = {
        **dict.fromkeys(["values", "exec-start", "env-file", "script", "configuration"], ""),
        "state": "active",
        "dependents": "",
        "pids": "7",
        "standing": "sees_all=1",
        "unit": "".join(f"{key}={value}\n" for key, value in {**UNIT, **(unit or {})}.items()),
        "process 7": command(*ARGV),
        "launch": command(*ARGV),
        "ages": "1000.0 20000\n7 10000\n",
        "program 7": "same",
        "times": words("file 100 100 /bin/llama-server", "file 100 100 /m/a.gguf"),
        **(sections or {}),
    }
    given = {
        f"service 0 {name}": text if isinstance(text, Section) else Section(0, text.encode())
        for name, text in texts.items()
    }
    return read_evidence(0, Service(unit="chat", port=8080, **service), given, quick=True)


def found(findings):
    return [each.code for each in findings]


@pytest.mark.parametrize(
    ("address", "status", "standing", "exposed"),
    [
        ("00000000", 200, "", "0.0.0.0"),
        ("0" * 32, 200, "", "::"),
        ("0501A8C0", 200, "", "192.168.1.5"),
        ("0100007F", 200, "", None),
        ("0" * 24 + "01000000", 200, "", None),
        ("0" * 16 + "FFFF00000100007F", 200, "", None),
        ("00000000", 401, "", None),
        ("00000000", 200, "has_key=1", None),
    ],
)
def test_a_port_is_open_only_beyond_loopback_and_without_a_key(address, status, standing, exposed):
    replies = {"reply models": reply(200), "reply props": reply(status)}
    evidence = seen({"listening": address, "standing": standing, **replies})
    messages = [f"Port 8080 is open on {exposed}, and asks for no key."] if exposed else []
    assert [each.message for each in port_findings(evidence)] == messages


@pytest.mark.parametrize(
    ("state", "standing", "starts_at_boot"),
    [
        ("static", "wanted_by=llm.target", True),
        ("static", "", False),
        ("enabled-runtime", "wanted_by=multi-user.target", False),
        ("enabled", "no_linger=1", False),
    ],
)
def test_a_unit_must_come_back_after_a_reboot(state, standing, starts_at_boot):
    evidence = seen({"standing": standing}, {"UnitFileState": state})
    expected = [] if starts_at_boot else ["unit-not-enabled"]
    assert found(unit_findings(evidence, in_window=False)) == expected


def test_restarts_are_forgotten_after_a_day_of_running():
    recent, old = (
        seen({"ages": f"1e9 {now}\n7 100\n"}, {"NRestarts": 3}) for now in (200, 9000000)
    )
    assert [found(unit_findings(e, in_window=False)) for e in (recent, old)] == [["restarts"], []]


def test_a_replaced_library_calls_for_the_engines_own_check():
    evidence = seen({"maps": "/dev/zero (deleted)\n/usr/lib/libcuda.so.1 (deleted)\n"})
    start = next_start(evidence)
    assert doubts(seen(), start) is None
    assert "parse" in (doubted := doubts(evidence, start)).checks
    assert found(restart_findings(evidence, start, doubted, None)) == [
        "incomplete",
        "library-replaced",
    ]


def test_a_log_named_by_the_date_and_the_order_of_flags_are_no_drift():
    evidence = seen(
        {
            "process 7": command(*ARGV, "--log-file", "monday.log"),
            "launch": command(ARGV[0], "--log-file", "tuesday.log", *ARGV[3:], *ARGV[1:3]),
        }
    )
    assert differences(evidence, next_start(evidence).command) == []


@pytest.mark.parametrize(("edited", "drift"), [(950, True), (100, False)])
def test_without_isolation_an_edited_env_file_is_read_by_its_keys(edited, drift):
    sections = {
        "launch": Section(3, b"unshare: Operation not permitted"),
        "values": words("CTX_SIZE=8192", "MODEL=/m/a.gguf"),
        "times": words(f"file {edited} {edited} /chat.env"),
    }
    evidence = seen(sections, env_file="/chat.env")
    start = next_start(evidence)
    assert (
        found(restart_findings(evidence, start, None, None))
        == ["unchecked"] + ["argv-drift"] * drift
    )
    assert ("8192" in start.command.argv, start.command.argv[1:3]) == (drift, ARGV[1:3])


@pytest.mark.parametrize("engine", ["vllm", "apr"])
def test_without_isolation_a_model_that_has_no_flag_is_replaced_where_it_stands(engine):
    sections = {
        "process 7": command(f"/bin/{engine}", "serve", "/m/old"),
        "launch": Section(3, b"unshare: Operation not permitted"),
        "values": words("MODEL=/m/new"),
        "times": words("file 950 950 /chat.env"),
    }
    start = next_start(seen(sections, engine=engine, env_file="/chat.env"))
    assert start.command.argv == (f"/bin/{engine}", "serve", "/m/new")


@pytest.mark.parametrize(
    ("sections", "service", "spill", "falls_back"),
    [
        ({}, {}, None, True),
        ({"maps": "/dev/nvidiactl\n"}, {}, "only 20 of 41 layers are on the GPU", True),
        ({"maps": "/dev/nvidiactl\n"}, {}, None, False),
        ({"process 7": command(*ARGV, "-ngl", "0")}, {}, None, False),
        (
            {"process 7": command("docker", "run", "vllm/vllm-openai")},
            {"engine": "vllm"},
            None,
            False,
        ),
        ({"standing": ""}, {}, None, False),
        ({}, {"gpus": []}, None, False),
    ],
    ids=["silent", "in part", "pid hidden", "asked for", "container", "no rights", "declared"],
)
def test_the_cpu_is_a_fallback_only_on_evidence_and_unasked(sections, service, spill, falls_back):
    findings = host_rules.fallback_finding(seen(sections, **service), GpuSurvey(gpus=[CARD]), spill)
    assert found(findings) == ["cpu-fallback"] * falls_back


def test_a_sister_service_and_a_monitor_are_not_foreign():
    processes = [GpuProcess(pid=pid, used_mib=mib) for pid, mib in ((7, 900), (8, 900), (9, 0))]
    survey = GpuSurvey(gpus=[CARD.model_copy(update={"processes": processes})])
    assert found(host_rules.service_gpu_findings(seen(), survey, {7, 8})) == []
    assert found(host_rules.service_gpu_findings(seen(), survey, {7})) == ["gpu-foreign"]
    assert found(host_rules.service_gpu_findings(seen(gpus=[3]), survey, {7})) == ["gpu-missing"]


def test_a_tool_that_hangs_is_a_failure_and_not_a_missing_card():
    survey = GpuSurvey(problem="nvidia-smi did not answer in time")
    assert found(host_rules.card_findings(survey, AuditPolicy(), had=8)) == ["gpu-failed"]


def test_a_disk_is_low_before_it_is_full():
    findings = host_rules.disk_findings({"/": 5120, "/var": 5119, "/srv": 63}, AuditPolicy())
    assert [(f.code, f.subject) for f in findings] == [("disk-low", "/var"), ("disk-full", "/srv")]
