"""Pre-flight against the lab's real sshd, systemd and llama-server."""

import os
import random
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from fleet.checks.gate import check_launches
from fleet.checks.window import look_at
from fleet.host.access import open_site
from fleet.inventory import load
from fleet.jobs.census.group import check_host
from fleet.jobs.census.options import CensusOptions
from fleet.lab.assets import llama_build, model_gguf
from fleet.progress import SILENT
from fleet.service.capture import SANDBOX_FOLDER, follow
from fleet.service.launch import Changes
from fleet.service.overrides import beside
from fleet.service.target import Target
from tests.support.cli import inv, inv_json
from tests.support.ports import free_port

LAUNCH = 'exec "$LLAMA_BIN" "${flags[@]}"'


needs_isolation = pytest.mark.usefixtures("isolation")


@pytest.fixture
def isolation(lab):
    lab.require_isolation()


def check(*arms, **options):
    with open_site(load(), "lab", SILENT) as site:
        return check_host(site, CensusOptions(arms=arms, **options), SILENT)


def problems(report, arm=None):
    return " ".join(f"{p.message} {p.fix}" for p in report.problems if p.arm == arm)


def binary(build):
    return llama_build(build) / "bin" / "llama-server"


@contextmanager
def undisturbed(lab):
    before, log = lab.main_pid(), (lab.home / "chat.log").read_bytes()
    yield
    assert lab.main_pid() == before
    assert (lab.home / "chat.log").read_bytes().startswith(log)
    assert lab.generates()


@needs_isolation
def test_every_problem_is_reported_at_once_by_arm_with_nothing_stopped(lab, declare, tmp_path):
    declare()
    cut = tmp_path / "cut.gguf"
    with model_gguf().open("rb") as whole:
        cut.write_bytes(whole.read(4_000_000))
    said = {
        "old-build LLAMA_BIN=" + str(binary(5649)): "invalid argument: on",
        "bad-value KV_CACHE_TYPE=q9": "Unsupported cache type",
        "typo CTX_SIZ=1": "Did you mean CTX_SIZE?",
        "no-binary LLAMA_BIN=/nowhere/llama-server": "/nowhere/llama-server",
        "no-model MODEL=/nowhere.gguf": "/nowhere.gguf is missing",
        f"cut-model MODEL={cut}": "truncated",
        "suffix CTX_SIZE=32k": "would be read as 32",
        "own-port PORT=1234": "which the census sets itself",
        "flag --mlok": "--mlok",
    }
    arms = [word for arm in (*said, "good CTX_SIZE=256") for word in ("--arm", arm)]
    with undisturbed(lab):
        report = inv_json("census", "--host", "lab", *arms, code=3)
    for arm, words in said.items():
        own = [
            f"{p['message']} {p['fix']}" for p in report["problems"] if p["arm"] == arm.split()[0]
        ]
        assert words in " ".join(own), arm
    assert [arm["name"] for arm in report["arms"] if arm["ok"]] == ["good"]


@needs_isolation
def test_capturing_a_script_that_kills_truncates_and_writes_disturbs_nothing(
    lab, declare, rewritten
):
    rude = (
        'kill -KILL "$(cat ~/production.pid)" || true\n'
        f"{lab.command('stop')} || true\n"
        ': >"$HOME/chat.log"; echo x >~/litter || true\n'
        f'{LAUNCH} --log-file "$HOME/chat.log"'
    )
    (lab.home / "production.pid").write_text(str(lab.main_pid()))
    declare(script=rewritten("serve-chat.sh", LAUNCH, rude))
    with undisturbed(lab):
        report = check("a CTX_SIZE=256")
    assert report.ok, report.problems
    assert str(lab.home / "chat.log") not in report.arms[0].argv
    assert not (lab.home / "litter").exists()


@needs_isolation
def test_a_binary_whose_path_the_script_builds_is_seen_and_not_left_to_boot(declare, rewritten):
    launch = f'exec "${{BUILD:-{llama_build(9222)}}}/bin/llama-server" "${{flags[@]}}"'
    declare(script=rewritten("serve-chat.sh", LAUNCH, launch))
    [arm] = check(f"older BUILD={llama_build(7700)}").arms
    assert (arm.ok, arm.argv[0]) == (True, str(binary(7700)))


@needs_isolation
def test_values_reach_the_server_as_typed(declare, rewritten, tmp_path):
    declare(script=rewritten("serve-chat.sh", LAUNCH, f'{LAUNCH} --alias "${{ALIAS:-}}"'))
    bits = [
        " ",
        "'",
        '"',
        "\\",
        "\n",
        "%n",
        "$HOME",
        f"$(touch {tmp_path}/ran)",
        "`id`",
        "../",
        "é",
        "*",
        ";",
        "-",
    ]
    choose = random.Random(8)
    values = ["on", "010", *("x" + "".join(choose.choices(bits, k=6)) for _ in range(5))]
    script = load().host("lab").services["chat"].script
    declare(
        script=script, arms={f"../{n} $(x)": {"ALIAS": value} for n, value in enumerate(values)}
    )
    assert [arm.argv[-1] for arm in check().arms] == values
    assert not (tmp_path / "ran").exists()


def test_a_script_that_names_its_env_file_itself_still_takes_an_arms_keys(declare, rewritten):
    script = rewritten("serve-chat.sh", "${LAB_CHAT_ENV_FILE:-$HOME/chat.env}", "$HOME/chat.env")
    declare(script=script, env_file_var=None)
    [arm] = check("a CTX_SIZE=256").arms
    assert (arm.ok, arm.requested.context_per_slot) == (True, 256)


@needs_isolation
def test_a_script_with_a_fixed_port_gives_an_arm_a_spare_one(lab, declare, rewritten):
    declare(script=rewritten("serve-chat.sh", '"$PORT"', str(lab.port)))
    [arm] = check("a").arms
    assert (arm.ok, str(lab.port) in arm.argv) == (True, False)


@needs_isolation
def test_what_the_env_file_derives_from_a_key_follows_it(declare, rewritten):
    derived = "PER_SLOT=512\nPARALLEL=1\nCTX_SIZE=$((PER_SLOT * PARALLEL))"
    env_file = rewritten("chat.env", "CTX_SIZE=512\nPARALLEL=1", derived)
    declare(env_file=env_file, script=rewritten("serve-chat.sh", "$HOME/chat.env", env_file))
    report = check("a PER_SLOT=256 PARALLEL=2 KV_CACHE_TYPE=q8_0", "b CTX_SIZE=512 PARALLEL=2")
    assert report.ok, report.problems
    for arm in report.arms:
        assert (arm.requested.slots, arm.requested.context_per_slot) == (2, 256)


@needs_isolation
def test_a_script_that_cannot_get_by_in_isolation_needs_flags_in_the_inventory(
    lab, declare, rewritten
):
    script = rewritten("serve-chat.sh", "flags=(", f": <>/dev/tcp/127.0.0.1/{lab.port}\nflags=(")
    declare(script=script)
    assert "under `flags`" in problems(check("a"), "a")
    declare(script=script, flags=["-m", "$MODEL", "--port", "$PORT"])
    assert check("a").ok


@needs_isolation
def test_a_script_that_rotates_its_log_is_followed_and_rotates_nothing(lab, declare, rewritten):
    log = lab.home / "chat.log"
    rotation = f"mv {log} {log}.old || exit\nflags=("
    declare(script=rewritten("serve-chat.sh", "flags=(", rotation), log=str(log))
    with undisturbed(lab):
        report = check("a")
    assert (report.ok, Path(f"{log}.old").exists()) == (True, False), report.problems


def test_a_script_that_hands_its_server_to_a_daemon_is_refused(declare, rewritten):
    declare(script=rewritten("serve-chat.sh", "flags=(", "false && docker run x\nflags=("))
    assert "hands its server to docker" in problems(check("a"))


@needs_isolation
def test_each_key_with_no_effect_is_refused_beside_one_that_has_some(declare, rewritten):
    extra = 'THREADS=$((THREADS / THREADS))\necho "${NOTE:-}"\nulimit -n "${FILES:-512}"\nflags=('
    declare(script=rewritten("serve-chat.sh", "flags=(", extra))
    refused = {
        "unread UNHEARD_OF=1": "neither the script nor the server reads UNHEARD_OF",
        "overwritten THREADS=2": "THREADS=2 does not reach the server",
        "printed NOTE=x": "NOTE=x does not reach the server",
        "flagged LLAMA_ARG_THREADS=2": "because the command has --threads",
        "misspelt LLAMA_ARG_UBATCHH=64": "Did you mean LLAMA_ARG_UBATCH?",
    }
    good = "good GGML_NO_PINNED=1 PARALLEL=1 FILES=600"
    report = check(*(f"{arm} CTX_SIZE=256" for arm in (*refused, good)))
    for arm, why in refused.items():
        assert why in problems(report, arm.split()[0])
    assert [arm.name for arm in report.arms if arm.ok] == ["good"]
    assert report.arms[-1].warnings == ("FILES changes nothing in the server's own command",)


@needs_isolation
def test_production_that_could_not_start_again_stops_the_census(declare, rewritten):
    declare(script=rewritten("serve-chat.sh", '"$MODEL"', "/gone.gguf"))
    assert "Production could not start again: /gone.gguf is missing" in problems(check("a"))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("\n", "\r\n", "chat.env:2: it ends in CRLF"),
        ("# Read", "\ufeff# Read", "chat.env:1: it begins with a byte order mark"),
        ("CTX_SIZE=", "CTX_SIZE = ", "chat.env:7: bash runs part of it as a command"),
    ],
)
def test_an_env_file_that_bash_would_misread_is_reported_not_repaired(
    declare, rewritten, old, new, said
):
    path = Path(rewritten("chat.env", old, new))
    before = path.read_bytes()
    declare(env_file=str(path))
    assert said in problems(check("a"))
    assert path.read_bytes() == before


def test_where_the_script_cannot_be_isolated_the_flags_come_from_the_inventory(
    lab, declare, tmp_path
):
    (tmp_path / "unshare").symlink_to(shutil.which("false"))
    declare(flags=["-m", "$MODEL", "--port", "$PORT", "-c", "${CTX_SIZE}", "--no-such-flag"])

    class Confined(Target):
        def run(self, template, settings=None, **limits):
            path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
            return super().run(template, {**path, **(settings or {})}, **limits)

    with open_site(load(), "lab", SILENT) as site:
        target, state = look_at(site, *site.service(), None)
        copy = beside(state, Changes({"CTX_SIZE": "256"}), 23456, SANDBOX_FOLDER)
        [found] = check_launches(target, state, follow(Confined(**vars(target)), state, [copy]))
    assert not found.next.isolated
    assert (found.settings.port, found.argv[3:5]) == (23456, ("-c", "256"))
    assert "--no-such-flag" in found.gate.problems[0]


def test_a_wrong_unit_is_named(lab, declare):
    lab.require_manager()
    declare(unit="nope")
    assert "nope is not-found" in problems(check("a"))


def test_a_wrong_port_is_named(declare):
    declare(port=free_port())
    assert "generates no token" in problems(check("a"))


def test_a_goal_makes_arms_best_first_after_the_operators_own(declare):
    declare()
    report = check("mine CTX_SIZE=8388608", want="2x256")
    assert [(arm.name, arm.generated) for arm in report.arms] == [
        ("mine", False),
        *((f"{kind}-2x256", True) for kind in ("f16", "q8_0", "q4_0")),
    ]
    assert report.arms[2].overrides == {"CTX_SIZE": "512", "PARALLEL": "2", "KV_CACHE_TYPE": "q8_0"}


def test_a_dry_census_shows_what_would_run_and_opens_no_window(lab, declare):
    declare()
    before = list(lab.host_dir.glob("windows/*"))
    with undisturbed(lab):
        shown = inv("--dry", "census", "--host", "lab", "--arm", "a CTX_SIZE=256").stdout
    assert "".join(lab.command("stop").split()) in "".join(shown.split())
    assert "--ctx-size 256" in " ".join(shown.split())
    assert list(lab.host_dir.glob("windows/*")) == before


def test_a_candidate_that_would_run_on_another_builds_libraries_is_refused(declare, tmp_path):
    declare()
    libraries = llama_build(7700) / "lib"
    for file in (binary(7700), libraries / "libllama.so.0"):
        shutil.copy(file, tmp_path)
    report = check(f"a LLAMA_BIN={tmp_path}/llama-server LD_LIBRARY_PATH={libraries}")
    assert f"instead of its own libraries. Give the arm LD_LIBRARY_PATH={tmp_path}" in problems(
        report, "a"
    )
