"""Synthetic definitions, run before and after each edit by real shells."""

import subprocess
from dataclasses import replace
from difflib import ndiff
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.engines import engine_named, flags
from fleet.host.command import Command
from fleet.service.definition import Definition
from fleet.service.editing.copies import private_copy
from fleet.service.editing.rewriting import rewrite
from fleet.service.editing.survey import wanted_files
from fleet.service.launch import Changes, parse_launch

LLAMA = engine_named("llamacpp")
STAND_IN = '#!/bin/sh\nprintf "%s\\0" "$0" "${LLAMA_ARG_X-}" "$@" >"$SEEN"\necho served\n'
SERVER = "@/bin/llama-server"


def script(body, *arguments, shell="bash", **files):
    files = {f"{name}.sh": text for name, text in files.items()}
    return ("@/run.sh", *arguments), {}, {"run.sh": f"#!/bin/{shell}\n{body}\n", **files}


SHAPES = {
    "words": (("nice", "-n", "5", "taskset", "-c", "0-63", SERVER, "-c", "512", "-t", "1"), {}, {}),
    "equals": ((SERVER, "--ctx-size=512", "-t", "1"), {}, {}),
    "unit variable": ((SERVER, "$ARGS"), {"ARGS": "-r 'two words' -c \"512\" -t 1"}, {}),
    "unit value": (("env", "A=b", SERVER, "-c", "${CTX}", "-t", "${CTX}"), {"CTX": "512"}, {}),
    "bash -c": (
        ("bash", "-c", f"ulimit -c 0; t=1; exec {SERVER} -c 512 -t $${{t}} >>chat.log 2>&1"),
        {},
        {},
    ),
    "sh -ec": (("sh", "-ec", f"cd @ && {SERVER} -c 512 -t 1 2>&1 | tee chat.log"), {}, {}),
    "flock -c": (("flock", "-n", "@/lock", "-c", f"{SERVER} -c 512 -t 1"), {}, {}),
    "literal": script(
        "# -c 512\ncd @/bin || exit\n"
        "./llama-server -r 'a -c 512' \\\n  -c 512 \\\n  -t 1 >../chat.log",
        shell="dash",
    ),
    "array": script(f'f=(\n  -c 512 # tokens\n)\nf+=(-t 1)\nexec {SERVER} "${{f[@]}}"'),
    "string": script(f'F="-c 512"\nF="$F -t 1"\nexec {SERVER} $F', shell="dash"),
    "default": script(f'{SERVER} ${{MORE:--c 512}} -t "${{T:-1}}" &\nwait', shell="dash"),
    "value": script(f'N=512\n{SERVER} -c "$N" -b $N -t 1', shell="dash"),
    "passed on": script(f'exec {SERVER} -t 1 "$@"', "-c", "512", shell="dash"),
    "shifted": script(f't=$1; shift\nexec {SERVER} -t "$t" "$@"', "1", "-c", "512", shell="dash"),
    "wrapper": script('exec nice "$@"', SERVER, "-c", "512", "-t", "1", shell="dash"),
    "set": script(f'set -- -c 512 -t 1\nexec {SERVER} "$@"', shell="dash"),
    "nested": script(
        'cd "$(dirname "$0")"\n./inner.sh 2>&1 | tee -a "chat-$(date +%F).log"',
        inner=f'#!/usr/bin/env bash\nset -eu\nexec {SERVER} -c 512 -t 1 -r "$0"\n',
    ),
    "sourced": script(
        'HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)\n. "$HERE/flags.sh"\n"$BIN" $F',
        flags="BIN=${BASH_SOURCE%/*}/bin/llama-server\nF='-c 512 -t 1'\n",
    ),
    "functions": script(
        f'serve() {{\n  {SERVER} -c $N "$@"\n}}\nN=512\ncase $1 in\n  go) serve -t 1 ;;\nesac',
        "go",
        shell="dash",
    ),
    "string in a script": script(f"sh -c \"exec {SERVER} -c 512 -r 'a b' -t 1\"", shell="dash"),
    "eval": script(f'CMD="{SERVER} -c 512 -t 1"\neval "$CMD"', shell="dash"),
    "mentions": script(
        f"echo {SERVER} -c 1\n{SERVER} --version\ncat <<E\n{SERVER} -c 2 it's\nE\n"
        f"test -x {SERVER} && {{ {SERVER} -c 512 -t 1; }} >chat.log"
    ),
    "found by a command": script('B=$(ls @/bin/ll*)\nexec "$B" -c 512 -t 1', shell="dash"),
    "dead branch": script(
        f'f=(-c 512)\n[ -n "$NO" ] && f+=(-c 9)\nif false; then {SERVER} -m x; else\n'
        f'  {SERVER} "${{f[@]}}" -t 1\nfi'
    ),
}


def definition_of(root, words, environment, files, **more):
    (root / "bin").mkdir(exist_ok=True)
    write({root / "bin/llama-server": STAND_IN})
    write({root / name: text.replace("@/", f"{root}/") for name, text in files.items()})
    words = tuple(word.replace("@/", f"{root}/").replace(" @ ", f" {root} ") for word in words)
    given = {"PATH": "/usr/bin:/bin", "SEEN": f"{root}/seen", **environment}
    definition = Definition(words, given, str(root), **more)
    while new := [p for p in wanted_files(definition) if Path(p).is_file() and "/bin/" not in p]:
        texts = {path: Path(path).read_bytes().decode() for path in new}
        definition = replace(definition, files={**definition.files, **texts})
    return definition


def write(files):
    for path, text in files.items():
        Path(path).write_bytes(text.encode())
        Path(path).chmod(0o755)


def served(definition):
    write(definition.files)
    command, seen = definition.command, Path(definition.environment["SEEN"])
    seen.unlink(missing_ok=True)
    subprocess.run(command.argv, env=command.env, cwd=command.cwd, check=True, capture_output=True)
    program, variable, *arguments = seen.read_bytes().decode().split("\0")[:-1]
    return parse_launch(LLAMA, Command((program, *arguments), {"LLAMA_ARG_X": variable}))


def meaning(launch):
    pairs = [
        ({"--ctx-size": "-c", "--threads": "-t"}.get(flag, flag), value or "")
        for flag, value in flags.uses(launch.argv)
    ]
    return launch.argv[0], sorted(pairs), launch.command.env


def setting(*pairs, **more):
    return Changes(edits=tuple(LLAMA.commandline.set_flag(*pair) for pair in pairs), **more)


def lines(definition):
    texts = [repr(definition.words), repr(definition.environment), *definition.files.values()]
    return "\n".join(texts).split("\n")


@pytest.mark.parametrize("shape", SHAPES)
def test_an_arm_and_its_promotion_start_the_server_with_just_the_changes(shape, tmp_path):
    original = definition_of(tmp_path, *SHAPES[shape])
    server = served(original)
    dropping = replace(LLAMA.commandline.set_flag("--threads", ""), add=())
    changes = setting(
        ("--ctx-size", "1024"),
        ("--alias", 'it\'s $(a) "b" \\ *'),
        ("--jinja", ""),
        variables={"LLAMA_ARG_X": "$a b"},
        binary=f"{tmp_path}/llama-server",
    )
    changes = replace(changes, edits=(*changes.edits, dropping))
    write({changes.binary: STAND_IN})
    changed = rewrite(original, LLAMA, changes, server)
    for log in tmp_path.glob("*.log"):
        log.unlink()
    (own := tmp_path / "the arm").mkdir()
    arm = private_copy(original, changed, str(own))

    assert {Path(path).parent for path in arm.files} <= {own}
    assert len(arm.files) == len(original.files)
    assert meaning(served(arm)) == meaning(server.with_changes(changes))
    assert not list(tmp_path.glob("*.log"))
    assert meaning(served(changed)) == meaning(server.with_changes(changes))


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "dead branch"])
def test_a_new_value_changes_one_line_and_the_same_value_none(shape, tmp_path):
    original = definition_of(tmp_path, *SHAPES[shape])
    changed = rewrite(original, LLAMA, setting(("--ctx-size", "1024")), None)
    added = [line for line in ndiff(lines(original), lines(changed)) if line.startswith("+")]
    assert len(added) == 1
    assert "1024" in added[0]
    assert rewrite(original, LLAMA, setting(("--ctx-size", "512")), None) == original


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shape=st.sampled_from(sorted(SHAPES)),
    value=st.text(st.sampled_from("'\"$`\\ \n\t#;*{}()!~%=é<a"), min_size=1, max_size=8),
)
def test_any_value_reaches_the_server_as_it_was_given(tmp_path_factory, shape, value):
    original = definition_of(tmp_path_factory.mktemp("unit"), *SHAPES[shape])
    server = served(original)
    changes = setting(("--ctx-size", value), ("--alias", value))
    changed = rewrite(original, LLAMA, changes, server)
    assert meaning(served(changed)) == meaning(server.with_changes(changes))
