"""The flag gate, on real builds."""

from functools import cache

import pytest

from fleet.engines import engine_named
from fleet.host.command import Command, Outcome
from tests.support.engines import NEWEST, ON_REQUEST, gate_of, llama_binary, run

LLAMA = engine_named("llamacpp").commandline
BUILDS = (5649, 7700, 9222, NEWEST)
each_build = pytest.mark.parametrize("build", [*BUILDS[:-1], ON_REQUEST])

run_once = cache(lambda argv: run(Command(argv)))


def outcomes_of(command):
    checks = LLAMA.checks(command).items()
    return {name: run(check) if check.env else run_once(check.argv) for name, check in checks}


def gate(build, line, **env):
    command = Command((llama_binary(build), *line.split()), env)
    return LLAMA.gate(command, outcomes_of(command))


@each_build
@pytest.mark.parametrize(
    ("line", "rejected_by", "named"),
    [
        ("-m /absent.gguf -c 4096 --ctx_size 8192 -ctk q8_0", (), ""),
        ("--bogus -c 4096", BUILDS, "--bogus"),
        ("--flash-attn on", (5649,), "on"),
        ("-fa", (7700, 9222, NEWEST), "-fa"),
        ("--fit off", (5649,), "--fit"),
        ("-ngl all", (5649,), "-ngl"),
        ("--draft-max 4", (9222, NEWEST), "--draft-max"),
        ("-ctk q3_k", BUILDS, "q3_k"),
        ("--ctx-size=4096", BUILDS, "--ctx-size=4096"),
        ("--device CUDA0", BUILDS, "CUDA0"),
        ("-c 32k", BUILDS, "write 32768"),
        ("--alias", BUILDS, "--alias needs a value"),
    ],
)
def test_a_build_judges_the_exact_argv(build, line, rejected_by, named):
    said = gate(build, line)
    assert said.method == "parsed"
    assert bool(said.problems) == (build in rejected_by), said.problems
    assert named in " ".join(said.problems) or build not in rejected_by


@each_build
def test_a_build_tells_its_version_and_devices_and_whether_it_hides_its_ledger(build):
    said = gate(build, "")
    assert said.version and said.devices == ()
    assert set(said.ledger_env.values()) == ({"4"} if build in (9222, NEWEST) else set())


def test_a_bad_variable_is_caught_like_a_bad_flag():
    assert "LLAMA_ARG_CACHE_TYPE_K" in gate(9222, "", LLAMA_ARG_CACHE_TYPE_K="q3_k").problems[0]


def test_every_unknown_flag_is_reported_at_once_with_the_nearest():
    first, second = gate(9222, "--bogus --paralel 2").problems
    assert "--bogus" in first and second.endswith("the nearest is --parallel")


@each_build
def test_checking_leaves_the_log_of_production_alone(build, tmp_path):
    log = tmp_path / "server.log"
    log.write_text("production\n")
    names = dict.fromkeys(("LLAMA_LOG_FILE", "LLAMA_ARG_LOG_FILE"), str(log))
    assert gate(build, f"--log-file {log} --log_file {log}", **names).problems == ()
    assert log.read_text() == "production\n"


def test_no_check_names_a_remote_server():
    command = Command(("llama-server", "--rpc", "far:1", "-c", "8"), {"LLAMA_ARG_RPC": "far:1"})
    assert "far:1" not in repr(LLAMA.checks(command))


def test_a_binary_that_cannot_check_an_argv_is_judged_by_its_help():
    command = Command((llama_binary(9222), "--draft-max", "4", "--bogus", "-c", "8"))
    outcomes = outcomes_of(command)
    said = LLAMA.gate(command, {**outcomes, "control": outcomes["version"]})
    assert said.method == "help"
    assert [problem.split()[0] for problem in said.problems] == ["--draft-max", "--bogus"]


@pytest.mark.parametrize(
    ("program", "problem"), [("/absent/llama-server", "cannot be run"), ("/bin/true", "neither")]
)
def test_a_program_that_is_no_server_is_refused(program, problem):
    said = gate_of(LLAMA, Command((program, "-c", "8")))
    assert said.method == "none" and problem in said.problems[0]


@pytest.mark.parametrize(("status", "problem"), [(124, "in time"), (132, "signal 4")])
def test_a_binary_that_hangs_or_crashes_is_refused(status, problem):
    said = LLAMA.gate(Command(("llama-server",)), {"version": Outcome(status, "")})
    assert problem in said.problems[0]


def test_gpus_are_read_from_the_device_list():
    command = Command((llama_binary(9222),))
    listed = "Available devices:\n  Vulkan0: Radeon (RADV GFX1151) (87722 MiB, 8000 MiB free)\n"
    said = LLAMA.gate(command, {**outcomes_of(command), "devices": Outcome(0, listed)})
    assert [tuple(vars(device).values()) for device in said.devices] == [
        ("Radeon (RADV GFX1151)", 87722)
    ]
