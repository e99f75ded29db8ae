"""What a changed launch no longer has, and how long a stop may take."""

import pytest

from fleet.checks.drift import differences
from fleet.checks.losses import lost_flags, lost_protections
from fleet.engines import engine_named
from fleet.host.command import Command
from fleet.inventory.schema import Service
from fleet.jobs.census.timing import stop_findings, worst_downtime_s
from fleet.measure.evidence import as_it_ran
from fleet.measure.forecast import Forecast
from fleet.records.census import Arm
from fleet.service.definition import Definition
from fleet.service.launch import Changes, parse_launch
from fleet.service.runtimes import runtime_of
from fleet.service.state import ServiceState

ENGINE = engine_named("llamacpp")


def launch(flags, **env):
    return parse_launch(ENGINE, Command(("llama-server", *flags.split()), env))


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        (launch("--api-key k"), launch(""), ["its API key"]),
        (launch("--api-key k"), launch("", LLAMA_API_KEY="k"), []),
        (launch("--ssl-key-file k --ssl-cert-file c"), launch(""), ["TLS"]),
        (launch("--ssl-key-file k --ssl-cert-file c"), launch("--ssl-key-file k"), ["TLS"]),
        (
            launch("--ssl-cert-file c", LLAMA_ARG_SSL_KEY_FILE="k"),
            launch("--ssl-cert-file c", LLAMA_ARG_SSL_KEY_FILE=""),
            ["TLS"],
        ),
        (launch("--ssl-key-file k"), launch(""), []),
        (launch(""), launch("--host 0.0.0.0"), ["its loopback address"]),
        (launch("--host 0.0.0.0"), launch("--host 10.0.0.1"), []),
    ],
)
def test_a_key_tls_and_a_loopback_address_are_protections(old, new, lost):
    assert list(lost_protections(old, new)) == lost


@pytest.mark.parametrize(
    ("engine", "command", "tls"),
    [
        ("llamaswap", "llama-swap -listen :80", "-tls-cert-file c -tls-key-file k"),
        ("vllm", "vllm serve m", "--ssl-certfile c --ssl-keyfile k"),
        ("sglang", "sglang serve --model-path m", "--ssl-certfile c --ssl-keyfile k"),
    ],
)
def test_each_engines_own_tls_flags_are_a_protection(engine, command, tls):
    old, new = (
        parse_launch(engine_named(engine), Command(tuple(words.split())))
        for words in (f"{command} {tls}", command)
    )
    assert list(lost_protections(old, new)) == ["TLS"]


def test_a_flag_is_lost_unless_it_is_respelt_or_replaced_by_name():
    old, new = launch("-c 1 --alias a -kvu --port 1"), launch("--ctx-size 2 --no-kv-unified")
    asked = Changes(edits=(ENGINE.commandline.set_flag("--no-kv-unified", ""),))
    assert lost_flags(old, new, asked) == ["--alias"]


def test_the_record_has_the_flags_that_really_ran():
    arm = Arm(name="a", argv=("llama-server", "-c", "1", "--port", "2"))
    assert as_it_ran(ENGINE, arm, ()) == as_it_ran(ENGINE, arm, arm.argv[:3]) == arm
    ran = as_it_ran(ENGINE, arm, ("llama-server", "-c", "9"))
    assert (ran.argv[-1], len(ran.warnings)) == ("9", 1)


@pytest.mark.parametrize(
    ("details", "limit", "stop_s", "worst", "severity"),
    [
        ({}, 900, None, 900, None),
        ({}, 15, None, 95, "warning"),
        ({}, 15, 12, 95, "critical"),
        ({"stop_commands": "1"}, 15, None, 185, "critical"),
        ({"stop_commands": "1"}, 15, 1, 185, "warning"),
        ({"ignores_stop": "1"}, 60, None, 95, "critical"),
    ],
)
def test_a_stop_counts_in_the_worst_case(details, limit, stop_s, worst, severity):
    details = {"TimeoutStopUSec": "1min 30s", **details}
    service, definition = Service(unit="u", port=1), Definition((), {}, "/")
    state = runtime_of(service).described(
        ServiceState(service, "active", definition, details=details)
    )
    expected = Forecast(downtime_s=10, restart_s=5, runs=1, stop_s=stop_s)
    assert worst_downtime_s(state, limit, expected) == worst
    found = [each.severity for each in stop_findings(state, limit, expected)]
    assert found == [severity] * bool(severity)


def test_a_librarys_variable_is_drift_but_no_change_of_the_servers_own_settings():
    old, new = launch("-c 1", A="1"), launch("-c 1", CUDA_HOME="/cuda", LLAMA_ARG_UBATCH="64")
    assert len(differences(old, new)) == 2
    assert differences(old, new, libraries=False) == ["another value of LLAMA_ARG_UBATCH"]


def test_a_relative_program_is_the_same_as_the_path_that_exec_makes_of_it():
    def started(program, folder):
        return parse_launch(engine_named("llamacpp"), Command((program,), {}, folder))

    running = started("./bin/llama-server", "/opt/real")
    assert differences(running, started("/opt/link/bin/llama-server", "/opt/link")) == []
    assert differences(running, started("/opt/other/llama-server", "/opt/link"))
