"""Rules whose conditions no test host can be put in, on sections written out here."""

import json
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet.checks.drift import differences
from fleet.checks.gate import CheckedLaunch, check_launches
from fleet.checks.restart import may_lose_gpu, needed_check, restart_findings
from fleet.checks.service import service_findings
from fleet.host.gpus import Gpu, GpuProcess, GpuSurvey
from fleet.host.scripts import Section
from fleet.inventory.schema import AuditPolicy, Service
from fleet.jobs.audit import host_rules
from fleet.service.capture import with_next_launch
from fleet.service.host_facts import HostFacts
from fleet.service.report import read_state

ARGV = ("/bin/llama-server", "-m", "/m/a.gguf", "-c", "4096")
UNIT = {
    **dict.fromkeys(["TriggeredBy", "NeedDaemonReload", "Result"], ""),
    "LoadState": "loaded",
    "UnitFileState": "enabled",
}
ABOUT = {"folder": "/", "user": "llm", "same_rights": 1} | dict.fromkeys(
    ["configuration", "unseen", "as_root", "has_key"], ""
)
CARD = Gpu(index=0, vendor="nvidia", name="H100", free_mib=9000, processes=())


def words(*items):
    return "".join(f"{item}\0" for item in items)


def command(*argv):
    return words("/", len(argv), *argv)


def reply(status, body=None):
    return words("5", f"{json.dumps(body)}\n{status} 0.1 0\n")


def fields(values):
    return "".join(f"{key}={value}\n" for key, value in values.items())


def seen(sections=None, unit=None, about=None, survey=None, **service):
    """A script's server that started at second 900, from files of second 100."""
    texts = {
        **dict.fromkeys(["values", "env-file", "end"], ""),
        "state": "active",
        "words": words("/run.sh"),
        "pids": "7",
        "about": fields({**ABOUT, **(about or {})}),
        "details": fields({**UNIT, **(unit or {})}),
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
    host = HostFacts(gpus=survey or GpuSurvey())
    state = read_state(Service(unit="chat", port=8080, **service), host, given)
    sandbox = SimpleNamespace(run=lambda *_, **__: {"launch 0": given["service 0 launch"]})
    return with_next_launch(sandbox, state)


def found(findings):
    return [each.code for each in findings]


@pytest.mark.parametrize(
    ("address", "status", "key", "exposed"),
    [
        ("00000000", 200, "", "0.0.0.0"),
        ("0" * 32, 200, "", "::"),
        ("0501A8C0", 200, "", "192.168.1.5"),
        ("0100007F", 200, "", None),
        ("0" * 24 + "01000000", 200, "", None),
        ("0" * 16 + "FFFF00000100007F", 200, "", None),
        ("00000000", 401, "", None),
        ("00000000", 200, "1", None),
    ],
)
def test_a_port_is_open_only_beyond_loopback_and_without_a_key(address, status, key, exposed):
    replies = {"reply models": reply(200), "reply props": reply(status)}
    evidence = seen({"listening": address, **replies}, about={"has_key": key})
    messages = [f"Port 8080 is open on {exposed}, and asks for no key."] if exposed else []
    assert [each.message for each in service_findings(evidence)] == messages


@pytest.mark.parametrize(
    ("state", "more", "starts_at_boot"),
    [
        ("static", {"WantedBy": "llm.target"}, True),
        ("static", {}, False),
        ("enabled-runtime", {"WantedBy": "multi-user.target"}, False),
        ("enabled", {"no_linger": 1}, False),
    ],
)
def test_a_unit_must_come_back_after_a_reboot(state, more, starts_at_boot):
    evidence = seen({}, {"UnitFileState": state, **more})
    expected = [] if starts_at_boot else ["unit-not-enabled"]
    assert found(service_findings(evidence)) == expected


def test_restarts_are_forgotten_after_a_day_of_running():
    recent, old = (
        seen({"ages": f"1e9 {now}\n7 100\n"}, {"NRestarts": 3}) for now in (200, 9000000)
    )
    assert [found(service_findings(e)) for e in (recent, old)] == [["restarts"], []]


def test_a_replaced_library_calls_for_the_engines_own_check():
    evidence = seen({"maps": "/dev/zero (deleted)\n/usr/lib/libcuda.so.1 (deleted)\n"})
    assert (needed_check(seen()), needed_check(evidence)) == (None, "gate")
    assert found(restart_findings(evidence, None)) == [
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
    assert differences(evidence.running, evidence.next.launch) == []


@pytest.mark.parametrize(("edited", "drift"), [(950, True), (100, False)])
def test_without_isolation_an_edited_env_file_is_read_by_its_keys(edited, drift):
    sections = {
        "launch": Section(3, b"unshare: Operation not permitted"),
        "values": words("CTX_SIZE=8192", "MODEL=/m/a.gguf"),
        "times": words(f"file {edited} {edited} /chat.env"),
    }
    evidence = seen(sections, env_file="/chat.env")
    start = evidence.next.launch
    assert (
        found(restart_findings(evidence, CheckedLaunch(evidence.next)))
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
    start = seen(sections, engine=engine, env_file="/chat.env").next.launch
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
        ({}, {"about": {"unseen": "/etc/chat.env"}}, None, False),
        ({}, {"gpus": []}, None, False),
    ],
    ids=["silent", "in part", "pid hidden", "asked for", "container", "no rights", "declared"],
)
def test_the_cpu_is_a_fallback_only_on_evidence_and_unasked(sections, service, spill, falls_back):
    findings = host_rules.fallback_finding(
        seen(sections, survey=GpuSurvey(gpus=[CARD]), **service), spill
    )
    assert found(findings) == ["cpu-fallback"] * falls_back


def test_a_sister_service_and_a_monitor_are_not_foreign():
    processes = [GpuProcess(pid=pid, used_mib=mib) for pid, mib in ((7, 900), (8, 900), (9, 0))]
    survey = GpuSurvey(gpus=[CARD.model_copy(update={"processes": processes})])
    assert found(host_rules.service_gpu_findings(seen(survey=survey), {7, 8})) == []
    assert found(host_rules.service_gpu_findings(seen(survey=survey), {7})) == ["gpu-foreign"]
    assert found(host_rules.service_gpu_findings(seen(survey=survey, gpus=[3]), {7})) == [
        "gpu-missing"
    ]


def test_a_tool_that_hangs_is_a_failure_and_not_a_missing_card():
    survey = GpuSurvey(problem="nvidia-smi did not answer in time")
    assert found(host_rules.card_findings(survey, AuditPolicy(), had=8)) == ["gpu-failed"]


def test_a_disk_is_low_before_it_is_full():
    findings = host_rules.disk_findings({"/": 5120, "/var": 5119, "/srv": 63}, AuditPolicy())
    assert [(f.code, f.subject) for f in findings] == [("disk-low", "/var"), ("disk-full", "/srv")]


@pytest.mark.parametrize(
    ("obstacles", "said"),
    [
        ("gone EnvironmentFile=/etc/a b", "Its EnvironmentFile= /etc/a b does not exist."),
        ("gone User=x\ncopy LoadState=loaded Result=exit-code ExecMainStatus=217", "Its User= x"),
        ("copy LoadState=loaded Result=exit-code ExecMainStatus=209", "its StandardOutput="),
        ("copy LoadState=loaded Result=exit-code ExecMainStatus=228", "status 228"),
        ("copy LoadState=bad-setting Result=success", "load the unit"),
        ("unmet ConditionPathExists=/data", "ConditionPathExists= /data is not met"),
        ("copy LoadState=loaded Result=exit-code ExecMainStatus=203", None),
        ("copy LoadState=not-found Result=success", None),
        ("copy ", None),
    ],
)
def test_only_evidence_says_that_systemd_could_not_start_it(obstacles, said):
    findings = list(service_findings(seen({"obstacles": obstacles})))
    assert [(each.code, said in each.message) for each in findings] == [
        ("cannot-start", True)
    ] * bool(said)


ON_A_GPU = "/dev/nvidiactl\n"
NEW_DRIVER = {"maps": f"{ON_A_GPU}/usr/lib/libcuda.so.1 (deleted)\n"}


def audited(sections, **card):
    """The codes found, and whether a build that sees no GPU was asked to list its devices."""
    state = seen(
        sections, survey=GpuSurvey(gpus=[CARD.model_copy(update={"runtime_index": 0, **card})])
    )
    asked = []

    def run(_, settings, **__):
        answers = defaultdict(lambda: Section(1, b""))
        for number in range(settings["CHECKS"]):
            asked.extend(check := settings[f"CHECK_{number}"])
            said = b"Available devices:\n" if "--list-devices" in check else b"version: 1 (a)\n"
            answers[f"check {number}"] = Section(int("--fleet-no-such-flag" in check), said)
        return answers

    runner = SimpleNamespace(run=run)
    [checked] = check_launches(runner, state, [state.next], devices=may_lose_gpu(state))
    codes = found(restart_findings(state, replace(checked, missing=())))
    return codes, "--list-devices" in asked


@pytest.mark.parametrize(
    ("sections", "opens"),
    [
        ({"maps": ON_A_GPU, "launch": command(*ARGV, "-np", "2")}, False),
        ({"maps": "/usr/lib/libc.so.6 (deleted)\n"}, False),
        (NEW_DRIVER, True),
        ({"maps": ON_A_GPU, "program 7": "other"}, True),
        ({"maps": ON_A_GPU, "launch": command("/new/llama-server", *ARGV[1:])}, True),
        ({"maps": ON_A_GPU, "launch": command(*ARGV) + words("LD_LIBRARY_PATH=/new")}, True),
    ],
    ids=["flags", "on the CPU", "driver", "rebuilt", "another binary", "libraries"],
)
def test_an_audit_opens_a_gpu_only_for_another_binary_library_or_driver(sections, opens):
    codes, opened = audited(sections)
    assert (opened, "cpu-fallback" in codes, "unchecked" in codes) == (opens, opens, False)


@pytest.mark.parametrize(
    "card",
    [
        {"free_mib": 350},
        {"free_mib": None},
        {"compute_mode": "Exclusive_Process", "processes": (GpuProcess(pid=7),)},
    ],
)
def test_a_card_with_no_room_to_spare_is_left_alone_and_unchecked(card):
    assert audited(NEW_DRIVER, **card) == (["unchecked", "library-replaced"], False)


def test_a_mask_that_hides_every_card_is_found_without_opening_one():
    launch = command(*ARGV) + words("CUDA_VISIBLE_DEVICES=4")
    assert audited({"maps": ON_A_GPU, "launch": launch}) == (["cpu-fallback"], False)
