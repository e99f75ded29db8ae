"""Synthetic definitions, and the exact text that each edit gives."""

import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.engines import engine_named
from fleet.host.command import Command
from fleet.service.definition import Definition
from fleet.service.editing.copies import private_copy
from fleet.service.editing.envfile import set_keys
from fleet.service.editing.killers import without_killers
from fleet.service.editing.rewriting import rewrite
from fleet.service.editing.survey import names_read, programs_called, wanted_files
from fleet.service.editing.text import CannotEdit
from fleet.service.launch import Changes, parse_launch

LLAMA = engine_named("llamacpp")
KEY = "<secret:0a1b2c3d>"
RUN, ENV = "/s/run.sh", "/s/env"


def script(text, env=None, **more):
    files = {RUN: text} if env is None else {RUN: text, ENV: env}
    sourcing = {} if env is None else {"env_file": ENV, "sourced": True}
    return Definition((RUN,), {}, "/s", files=files, **sourcing, **more)


def unit(line, **environment):
    return Definition(tuple(line.split()), environment, "/s")


def edited(definition, arm, server=None, engine=LLAMA):
    """`arm` is such as `--ctx-size=9 NAME=value --dropped!`."""
    pairs = [word.partition("=")[::2] for word in (arm.split() if isinstance(arm, str) else arm)]
    edits = [(f, engine.commandline.set_flag(f.rstrip("!"), v)) for f, v in pairs if f[0] == "-"]
    changes = Changes(
        {name: value for name, value in pairs if name[0] != "-"},
        tuple(replace(edit, add=()) if flag.endswith("!") else edit for flag, edit in edits),
    )
    launch = server and parse_launch(engine, Command(tuple(server.split())))
    return rewrite(definition, engine, changes, launch)


@pytest.mark.parametrize(
    ("before", "arm", "after"),
    [
        ("S -c '1' # -c 1", "--ctx-size=9", "S -c '9' # -c 1"),
        ('S --ctx-size="1"', "-c=9", 'S --ctx-size="9"'),
        ('S "--ctx-size=1"', "-c=9", 'S "--ctx-size=9"'),
        ('N=1\nS -c "$N" -b $N', "-c=9", 'N=1\nS -c "9" -b $N'),
        ('N=1 # why\nS -c "$N"', "-c=9", 'N=9 # why\nS -c "$N"'),
        ('N=1\nS -c "$N" -b $N', "-c=9 -b=9", 'N=9\nS -c "$N" -b $N'),
        ("N=1; B=$((N / 2)); S -c $N -b $B", "-c=9", "N=1; B=$((N / 2)); S -c 9 -b $B"),
        ('A=1; N="${B:-$A}"; S --ctx-size=$N', "-c=9", 'A=9; N="${B:-$A}"; S --ctx-size=$N'),
        ('S -c "${N:-1}"', "-c=9", 'S -c "${N:-9}"'),
        ('N=1; F="-c $N -t 1"; S $F', "-c=9", 'N=9; F="-c $N -t 1"; S $F'),
        ("D=/m; N=a; S -m $D/$N.gguf", "-m=/m/b.gguf", "D=/m; N=b; S -m $D/$N.gguf"),
        ("D=/m; N=a; S -m $D/$N.gguf", "-m=/o/b.gguf", "D=/o; N=b; S -m $D/$N.gguf"),
        ("N=a; S -m /m/$N -a $N", "-m=/m/b", "N=a; S -m /m/b -a $N"),
        ("P=2; N=3; S -np $P -c $((P * N))", "-c=8", "P=2; N=4; S -np $P -c $((P * N))"),
        ("P=2; N=3; C=$((P*N)); S -np $P -c $C", "C=8 P=4", "P=4; N=2; C=$((P*N)); S -np $P -c $C"),
        ("A=1; export LLAMA_ARG_X=$A; S", "LLAMA_ARG_X=9", "A=9; export LLAMA_ARG_X=$A; S"),
        ("export GGML_N=1; S -c $GGML_N", "-c=9", "export GGML_N=9; S -c $GGML_N"),
        ("S -c $((2 * N)) -t $(nproc)", "-c=9", "S -c 9 -t $(nproc)"),
        ("S -c 1 -t 1 --ctx-size 2", "-c=9", "S -t 1 --ctx-size 9"),
        ("S --no-mmap -t 1", "--mmap", "S --mmap -t 1"),
        ("S -fa -t 1", "--flash-attn=on", "S -fa on -t 1"),
        ("S --jinja $MORE", "--jinja", "S --jinja $MORE"),
        ("S --jinja $A$B -t 1", "--jinja", "S --jinja $A$B -t 1"),
        ("S -t 1 2>&1 | tee x &", "-c=9", "S -t 1 -c 9 2>&1 | tee x &"),
        ("S -t 1 > >(tee x) 2>&1", "-c=9", "S -t 1 -c 9 > >(tee x) 2>&1"),
        ("S \\\r\n -t 1\r\n# \udcff\r\n", "-c=9", "S \\\r\n -t 1 -c 9\r\n# \udcff\r\n"),
        ("S \\\n  -c 1 \\\n  -t 1\nx", "-c!", "S \\\n  -t 1\nx"),
        ("S \\\n  -c 1 \\\n  -t 1\nx", "-t!", "S \\\n  -c 1\nx"),
        ("S \\\n  -c 1 \\\n  -t 1 -b 2\nx", "-t!", "S \\\n  -c 1 \\\n  -b 2\nx"),
        ('f=(\n -c 1\n -t 1\n)\nS "${f[@]}"', "-c!", 'f=(\n -t 1\n)\nS "${f[@]}"'),
        ('f=(-c 1 -t 1)\nS "${f[@]}"', "-c!", 'f=(-t 1)\nS "${f[@]}"'),
        ('local -a f=(-c 1)\nS "${f[@]}"', "-c=9", 'local -a f=(-c 9)\nS "${f[@]}"'),
        ('F="-t 1"\nF+=" -c 1"\nS $F', "-c=9", 'F="-t 1"\nF+=" -c 9"\nS $F'),
        ('F="-t 1 \\\n  -c 1"\nS $F', "-c=9", 'F="-t 1 \\\n  -c 9"\nS $F'),
        ('F="-a x"\nS $F', ["-a=y z"], "F=\"\"\nS $F -a 'y z'"),
        ('S ${N:+-c "$N"} -t 1', "-c=9", 'S ${N:+-c "$N"} -t 1 -c 9'),
        ('x && f+=(-c 1)\nS "${f[@]}"', "-c=9", 'x && f+=()\nS "${f[@]}" -c 9'),
        ("if x; then S -c 1; else S -c 2; fi", "-c=9", "if x; then S -c 9; else S -c 9; fi"),
        ("while :; do S -c 1; done", "-c=9", "while :; do S -c 9; done"),
        ("[[ -x S && -e y ]] || exit\nS", "-c=9", "[[ -x S && -e y ]] || exit\nS -c 9"),
        ("[[ -e y || ! -x S ]] && exit\nS", "-c=9", "[[ -e y || ! -x S ]] && exit\nS -c 9"),
        ("setcap x S\nS -t 1", "-c=9", "setcap x S\nS -t 1 -c 9"),
        (f"S --api-key {KEY} -c 1 >x", "-c=9", f"S --api-key {KEY} -c 9 >x"),
        (f"S --api-key 1{KEY}", "-c=9", f"S --api-key 1{KEY} -c 9"),
        (f"F='-c 1 --api-key {KEY}'; S $F", "-c=9", f"F='-c 9 --api-key {KEY}'; S $F"),
        ("N=1 # why\nS -c $N", "N=9", "N=9 # why\nS -c $N"),
        ('export GGML_X="1"\nS', "GGML_X=9", 'export GGML_X="9"\nS'),
        ("GGML_X=1 S", "GGML_X=9", "GGML_X=9 S"),
        ("env GGML_X=1 S", "GGML_X=9", "env GGML_X=9 S"),
        ("sudo -u a S", "GGML_X=9", "sudo -u a env GGML_X=9 S"),
    ],
)
def test_a_script_changes_as_its_owner_would_change_it(before, arm, after):
    before, after = (script(text.replace("S", "llama-server")) for text in (before, after))
    assert edited(before, arm) == after


def test_the_command_that_runs_today_settles_which_statement_and_branch():
    text = 'x && f=(-c 1)\nllama-server --port 1 -c 5 &\nllama-server --port 2 "${f[@]}"'
    changed = edited(script(text), "-c=9", "llama-server --port 2 -c 1")
    assert changed.files[RUN] == text.replace("-c 1", "-c 9")


@pytest.mark.parametrize(
    ("before", "arm", "after"),
    [
        ("taskset -c 0 llama-server", "-c=$9", "taskset -c 0 llama-server -c $$9"),
        ("llama-server -c ${N} -t 1", "-c=9 -t!", "llama-server -c 9"),
        ("env GGML_X=1 llama-server", "GGML_X=9", "env GGML_X=9 llama-server"),
        (
            "docker run -c 2 -e GGML_X=1 i llama-server -c 1",
            "-c=9 GGML_X=9 GGML_Y=8",
            "docker run -c 2 -e GGML_X=9 --env=GGML_Y=8 i llama-server -c 9",
        ),
    ],
)
def test_a_units_words_change_behind_its_wrappers(before, arm, after):
    assert edited(unit(before), arm) == unit(after)


def test_a_variable_changes_in_each_branch_that_gives_it_todays_value():
    branches = "case $1 in\na) N=5 ;;\nb) N=5 ;;\nc) N=2 ;;\n*) N=$USUAL ;;\nd) N=$USUAL ;;\nesac"
    text = f"USUAL=5\n{branches}\nllama-server -c $N"
    changed = edited(script(text), "-c=9", "llama-server -c 5")
    assert changed.files[RUN] == text.replace("=5", "=9")


def test_flags_go_to_a_launcher_that_is_seen_to_pass_them_on():
    changed = edited(unit("python3 go.py --ctx-size 1"), "-c=9 -t=2", "llama-server --ctx-size 1")
    assert changed == unit("python3 go.py --ctx-size 9 -t 2")


def test_a_positional_model_is_replaced_where_it_stands():
    changed = edited(script('vllm serve "$M" --port 1'), "--model=b", engine=engine_named("vllm"))
    assert changed.files[RUN] == 'vllm serve "b" --port 1'


def test_an_image_gets_another_entry_point():
    original, vllm = unit("docker run vllm/vllm-openai --model m"), engine_named("vllm")
    changes = Changes(binary="/b/vllm")
    wanted = parse_launch(vllm, original.command).with_changes(changes)
    assert rewrite(original, vllm, changes, None).words == wanted.argv


@pytest.mark.parametrize(
    "line",
    [f'O="-c 1 --api-key {KEY}"\r\n', f"O = -c 1 \\\n--api-key {KEY}", f"O='-c 1 --api-key {KEY}'"],
)
def test_a_flag_in_systemds_env_file_changes_there_and_leaves_the_secret_alone(line):
    value = "-c 1 --api-key <secret:ffffffff>"
    original = replace(unit("llama-server $O", O=value), env_file=ENV, files={ENV: line})
    changed = edited(original, "-c=9")
    assert changed.files[ENV] == line.replace("-c 1", "-c 9")
    assert changed.environment == {"O": value.replace("-c 1", "-c 9")}
    assert private_copy(original, changed, "/own") == replace(changed, files={})


@pytest.mark.parametrize(
    ("text", "arm", "text_after", "env_after"),
    [
        (". ./env; S -c $N", "N=9", None, "N=9\n"),
        (". ./env; S -c $N", "N=1", None, "N=1\n"),
        (". ./env; S", "N=9", None, "export N=9\n"),
        (". ./env; S -c $N", "GGML_X=9", None, "N=1\nexport GGML_X=9\n"),
        ("N=0; . ./env; S -c $N", "N=9", None, "N=9\n"),
        (". ./env; N=${N:-2}; S -c $N", "N=9", None, "N=9\n"),
        (". ./env; N=2; S -c $N", "N=9", ". ./env; N=9; S -c $N", "N=1\n"),
    ],
)
def test_a_variable_is_set_where_it_takes_effect(text, arm, text_after, env_after):
    text, text_after = (t.replace("S", "llama-server") for t in (text, text_after or text))
    assert edited(script(text, "N=1\n"), arm) == script(text_after, env_after)


@pytest.mark.parametrize(
    ("text", "arm", "after"),
    [
        (
            "case $1 in a) N=1 ;; b) N=2 ;; esac; S -c $N",
            "-c=9",
            "case $1 in a) N=9 ;; b) N=2 ;; esac; S -c $N",
        ),
        ("N=1; while x; do N=$2; done; S -c $N", "-c=9", "N=9; while x; do N=$2; done; S -c $N"),
        ("x && N=1; y && N=1; S -c $N", "-c=9", "x && N=9; y && N=9; S -c $N"),
        ('K=; [ -n "$K" ] && f=(-ctk "$K"); S -c 1 "${f[@]}"', "-ctk=q8_0", None),
        ("K=; S -c 1 ${K:+-ctk $K -ctv $K}", "-ctk=q8_0 -ctv=q8_0", None),
    ],
)
def test_the_running_server_shows_which_setting_is_the_owners(text, arm, after):
    after = after or text.replace("K=;", "K=q8_0;")
    before, after = (script(each.replace("S", "llama-server")) for each in (text, after))
    assert edited(before, arm, "llama-server -c 1") == after


def test_a_flag_changes_the_variable_in_the_unit_or_the_file_that_sets_it():
    text = 'N="${TOKENS:-4096}"\nexec llama-server -c "$N"'
    original = replace(script(text), environment={"TOKENS": "1"})
    assert edited(original, "-c=9") == replace(original, environment={"TOKENS": "9"})

    files = {"/a": "TOKENS=0\n", "/b": "TOKENS=1\n", "/c": "OTHER=1\n"}
    original = replace(original, files={RUN: text, **files}, environment_files=(*files,))
    for arm in ("-c=9", "TOKENS=9"):
        changed = edited(replace(original, env_file="/c"), arm)
        assert changed.files == {**original.files, "/b": "TOKENS=9\n"}
        assert changed.environment == {"TOKENS": "9"}


def test_a_key_stays_in_the_unit_or_the_earlier_file_that_has_it():
    original = script(". ./base; . ./env; llama-server -c $N -t $T", "X=1\n")
    files = {**original.files, "/s/base": "A=1\nN=$A\n"}
    original = replace(original, files=files, environment={"T": "1"}, declared=frozenset("T"))
    changed = edited(original, "A=9 T=8")
    assert (changed.files, changed.environment) == ({**files, "/s/base": "A=9\nN=$A\n"}, {"T": "8"})


def test_an_env_file_that_systemd_and_the_script_both_read_is_copied_for_an_arm():
    original = replace(script(". /s/env; llama-server -c $N", "N=1\n"), sourced=False)
    original = replace(original, environment={"N": "1"})
    arm = private_copy(original, edited(original, "N=9"), "/own")
    assert arm.files == {"/own/1-run.sh": ". /own/2-env; llama-server -c $N", "/own/2-env": "N=9\n"}


def test_an_env_file_named_by_a_variable_of_the_scripts_own_is_reached_by_its_word():
    original = script('E=/s/env; . "$E"; llama-server', "N=1", env_file_var="E")
    arm = private_copy(original, original, "/own")
    assert arm.files["/own/1-run.sh"] == 'E=/s/env; . "/own/2-env"; llama-server'


def test_a_variable_goes_to_the_environment_unless_a_shell_reads_it_from_a_file():
    assert edited(script("llama-server -c ${N:-1}"), "N=9").environment == {"N": "9"}
    original = replace(unit("llama-server -c ${N}", N="1"), env_file=ENV, files={ENV: "N=1\n"})
    changed = edited(original, "N=9")
    assert (changed.environment, changed.files) == ({"N": "9"}, {ENV: "N=9\n"})


@pytest.mark.parametrize(
    ("definition", "arm", "reason"),
    [
        (
            script("python3 serve.py"),
            "-c=9",
            "no line of /s/run.sh can be seen to start the server",
        ),
        (script("x " + "a" * 200_000), "-c=9", "more than 200,000 characters"),
        (unit("python3 serve.py"), "-c=9", "no word of its command"),
        (script("llama-server $(cat flags)"), "-c!", "no line can be seen to give the server -c"),
    ],
)
def test_what_cannot_be_edited_is_refused(definition, arm, reason):
    with pytest.raises(CannotEdit, match=reason):
        edited(definition, arm, "llama-server -c 1")


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ('cd /a; . conf/x; source "$(dirname "$0")/y"', ["/a/conf/x", "/s/y"]),
        ("(cd /a; ./x); ./y", ["/a/x", "/s/y"]),
        ("flock -w 5 /lock nice -n 5 env -u A B=c timeout 1h ./x /model", ["/s/x"]),
        ("D=/a; bash -o pipefail $D/x /key", ["/a/x"]),
        ("bash start", ["/s/start", "/usr/local/bin/start"]),
        ("sh -c 'cd /a && exec ./x'", ["/a/x"]),
        ("/b/llama-server -m /model --api-key-file /key.sh </in", ["/b/llama-server"]),
        ("cat /key; [ -f /key ]; K=$(cat /key); $UNSET/x", []),
        ("chat", ["/usr/local/bin/chat"]),
    ],
)
def test_only_what_may_be_run_or_sourced_is_wanted(text, paths):
    assert wanted_files(script(text)) == paths


def test_the_env_file_is_wanted_and_python_is_not_read():
    original = replace(script("#!/usr/bin/python3\n./x $A"), env_file=ENV)
    assert wanted_files(original) == [ENV]
    assert names_read(original) == frozenset()


def test_names_are_read_from_words_scripts_sums_and_a_sourced_file():
    original = script("# $NO\nx $A ${B:-$C} $((D * (1 + E))) <<Z\n$F\nZ", "X=$G")
    assert names_read(replace(original, words=(RUN, "${H}", "$${I}"))) == set("ABCDEFGHI")


@pytest.mark.parametrize(
    ("text", "programs"),
    [
        ("# pkill x\necho killall; docker ps; tmux ls", ""),
        ("sudo /bin/pkill x || kill $(pidof x) `pgrep y`", "pkill pidof pgrep"),
        ("stop() { killall x; }; trap 'pkill y' EXIT", "killall pkill"),
        ("D=docker; $D run i; podman compose up; tmux new-session -d x", "docker podman tmux"),
    ],
)
def test_programs_that_reach_outside_a_script_are_named(text, programs):
    assert programs_called(script(text)) == set(programs.split())


@pytest.mark.parametrize(
    ("text", "in_an_arm"),
    [
        ("sudo /usr/bin/pkill -f x; killall\tx", "sudo /bin/true -f x; true\tx"),
        ('K=/usr/bin/pkill\n"$K" x', 'K=/bin/true\n"$K" x'),
        ('"${K:-/bin/killall}" x', '"${K:-/bin/true}" x'),
        ('"$B/pkill" x; ${B}/pkill; "$B"/pkill', '"/bin/true" x; /bin/true; /bin/true'),
        ("[ -x /usr/bin/pkill ] || exit", "[ -x /bin/true ] || exit"),
        ("killall() { pkill x; }\nkillall", "killall() { true x; }\nkillall"),
        ("# Stop it with /usr/bin/pkill", None),
        ("if fuser 80/tcp; then exit; fi", "if false 80/tcp; then exit; fi"),
        ("kill $(/bin/fuser /dev/nvidia0)", "kill $(/bin/false /dev/nvidia0)"),
        ("cd /home/fuser; x --no-pkill pkill.log /pkill/x", None),
        ("pkill=1; echo $pkill ${killall}", None),
    ],
)
def test_an_arm_runs_nothing_that_ends_other_servers(text, in_an_arm):
    copy = without_killers(script(text))
    assert copy.files[RUN] == script(in_an_arm or text).files[RUN]


def test_a_units_variable_that_names_such_a_program_is_changed_too():
    original = replace(script("$F -k /dev/nvidia0"), environment={"F": "/usr/bin/fuser"})
    assert without_killers(original).environment == {"F": "/bin/false"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("S >>a-$(date +%F) 2>&1", "S >>/own/server.log 2>&1"),
        ("S 2>/dev/null | x | tee -a a", "S 2>/dev/null | x | tee -a /own/server.log"),
        ("S &> >(tee a)", "S &> >(tee /own/server.log)"),
        ("exec 9>lock >a; S", "exec 9>lock >/own/server.log; S"),
        ("exec > >(tee a) 2>&1; S", "exec > >(tee /own/server.log) 2>&1; S"),
        ("{ x; } >a; (S) >b", "{ x; } >a; (S) >/own/server.log"),
        ("echo >pid; echo >'chat.log'; S", "echo >pid; echo >'/own/server.log'; S"),
        ("S >/own/x", "S >/own/x"),
        ("S & x localhost:80/ 0.0.0.0:800", "S & x localhost:23/ 0.0.0.0:800"),
        ("docker run -p 80:80 i S", "docker run -p 23:80 i S"),
    ],
)
def test_a_copy_keeps_off_productions_logs_and_port(before, after):
    original = script(before.replace("S", "llama-server"))
    arm = private_copy(original, original, "/own", moves={"80": "23"}, logs=["/s/chat.log"])
    assert arm.files == {"/own/1-run.sh": after.replace("S", "llama-server")}
    assert arm.words == ("/bin/sh", "-c", ". /own/1-run.sh", RUN)


def test_a_copy_of_the_env_file_is_reached_by_its_word_or_its_variable():
    original = script('. "${E:-/s/env}"; llama-server', "N=1")
    arm = private_copy(original, original, "/own")
    assert arm.files == {"/own/1-run.sh": '. "/own/2-env"; llama-server', "/own/2-env": "N=1"}
    original = replace(original, env_file_var="E")
    arm = private_copy(original, original, "/own")
    assert arm.files == {"/own/1-run.sh": original.files[RUN], "/own/2-env": "N=1"}
    assert arm.environment == {"E": "/own/2-env"}


def test_a_file_whose_use_cannot_be_redirected_is_refused_only_if_it_changed():
    original = script('for f in /s/e*; do . "$f"; done; llama-server -c $N', "N=1")
    assert list(private_copy(original, original, "/own").files) == ["/own/1-run.sh"]
    with pytest.raises(CannotEdit, match="/s/env"):
        private_copy(original, edited(original, "N=9"), "/own")


PIECES = [
    *"$(){}'\"\\`#=;&|<>\n a",
    " llama-server ",
    " -c ",
    ". ./run.sh",
    "sh -c ",
    "if ",
    "f()",
    "eval ",
    "PWD",
    "$@",
]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_edited_or_refused(text):
    original = script(f"{text}\nllama-server -c 1")
    assert RUN not in wanted_files(original)
    try:
        changed = edited(original, "-c=999 GGML_X=8")
        arm = private_copy(original, changed, "/own")
    except CannotEdit as refusal:
        assert refusal.fix
    else:
        assert "999" in repr(arm)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# X is it\nX=1\nY=2\n", "# X is it\nX=9\nY=2\n"),
        ('export X="1"   # why\n', 'export X="9"   # why\n'),
        ("X=$HOME/a\n", "X=9\n"),
        (f"X={KEY}\n", "X=9\n"),
        ("Y=2", "Y=2\nX=9\n"),
        ("", "X=9\n"),
        ("X=1\nY=$X\n", "X=9\nY=$X\n"),
        ("X=1\nY=$((X * 2))\nX=2\n", "X=9\nY=$((X * 2))\nX=9\n"),
        ("X=${X:-1}\nY=$X\n", "X=9\nY=$X\n"),
        ("X=1; Y=2\n", "X=9; Y=2\n"),
        ("X=1 Y=2\n", "X=9 Y=2\n"),
        ("# Mine\nY=${X:-1}\n", "# Mine\nX=9\nY=${X:-1}\n"),
        ("if a; then\n  X=1\nfi\nY=$X\n", "X=9\nif a; then\n  X=9\nfi\nY=$X\n"),
        ("X=two words\n", "X=two words\nX=9\n"),
    ],
)
def test_a_key_is_set_before_anything_derives_from_it(before, after):
    assert set_keys(before, {"X": "9"}, sourced=True) == after


def test_a_key_that_the_server_reads_itself_is_exported():
    text = set_keys("X=1\n", {"X": "9", "Y": "8"}, sourced=True, exported=["X", "Y"])
    assert text == "export X=9\nexport Y=8\n"


def test_systemds_own_format_keeps_its_spacing_and_line_ends():
    text = set_keys("X = a b\r\nY=2\r\n", {"X": 'c "d"', "Z": "3"}, sourced=False)
    assert text == 'X = "c \\"d\\""\r\nY=2\r\nZ=3\r\n'


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.text(
        st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"$`\\ \n#;"),
        max_size=12,
    ),
    st.sampled_from(["", "X=1\n", 'export X="a b" # c\n', "X=1\nY=$X", "Y=1\\"]),
)
def test_a_real_shell_reads_back_any_value(value, before):
    text = set_keys(before, {"X": value}, sourced=True) + '\nprintf %s "$X"'
    done = subprocess.run(["bash", "-s"], input=text.encode(), capture_output=True, check=True)
    assert done.stdout.decode() == value
