"""Editing Compose files and Quadlets. The files are synthetic."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import Refused
from fleet.service.containers import quadlet
from fleet.service.containers.compose_files import ComposeFiles
from fleet.service.containers.difference import ContainerChange

OLD = ("llama-server", "-m", "/m.gguf", "-c", "512")
COMMANDS = {
    "plain": "command: -m /m.gguf -c 512  # why",
    "quoted": 'command: "-m /m.gguf -c 512"',
    "folded": "command: &own >-\n      -m /m.gguf\n      -c 512\n    # why",
    "literal": "command: |\n      -m /m.gguf\n      -c 512",
    "flow": "command: [-m, /m.gguf, -c, '512']",
    "block": 'command:\n      - -m\n      - /m.gguf\n      - -c\n      - "512"  # why',
}


def project(body, env=None, head=""):
    text = f"{head}services:\n  chat:\n    image: llama:1\n    {body}\n    init: true\n"
    return ComposeFiles("chat", {"compose.yaml": text}, {".env": env} if env else {})


def edit(files, new=OLD, variables=None, image=None, old=OLD):
    """The lines that go and come."""
    result = files.with_difference(ContainerChange(old, tuple(new), variables or {}, image))
    before, after = ("".join([*f.files.values(), *f.env_files.values()]) for f in (files, result))
    lines = difflib.ndiff(before.splitlines(True), after.splitlines(True))
    return [line[0] + line[2:].strip(" \n") for line in lines if line[0] in "+-"]


@pytest.mark.parametrize(
    ("style", "lines"),
    [
        ("plain", ["+command: -m /m.gguf -c 1024 -np 2  # why"]),
        ("quoted", ['+command: "-m /m.gguf -c 1024 -np 2"']),
        ("folded", ["+-c 1024", "+-np 2"]),
        ("literal", ["+-c 1024", "+-np 2"]),
        ("flow", ["+command: [-m, /m.gguf, -c, '1024', '-np', '2']"]),
        ("block", ['+- "1024"  # why', '+- "-np"', '+- "2"']),
    ],
)
def test_a_command_keeps_its_style_and_its_comments(style, lines):
    gone, *come = edit(project(COMMANDS[style]), (*OLD[:-1], "1024", "-np", "2"))
    assert ("512" in gone, come) == (True, lines)


@pytest.mark.parametrize("style", COMMANDS)
@given(
    kept=st.lists(st.booleans(), min_size=3, max_size=3),
    more=st.lists(st.text("ab -$#:'\"{},\\é", min_size=1, max_size=6), max_size=3),
)
def test_any_words_are_written_as_text(style, kept, more):
    wanted = ("-m", *(word for word, keep in zip(OLD[2:], kept, strict=True) if keep), *more)
    files = project(COMMANDS[style])
    result = files.with_difference(ContainerChange(OLD, (OLD[0], *wanted), {}, None))
    assert result.argv == wanted
    assert result.files["compose.yaml"].endswith("\n    init: true\n")


@pytest.mark.parametrize(
    ("command", "env", "lines"),
    [
        ("-c ${CTX}", "CTX=512 # why\n", ["-CTX=512 # why", "+CTX=1024 # why"]),
        ("${MORE}", 'MORE="-c 512"\n', ['-MORE="-c 512"', "+MORE='-c 1024'"]),
        ("-c ${CTX:-512}", None, ["+command: -m /m.gguf -c ${CTX:-1024}"]),
        ("-c $CTX\n    hostname: h$CTX", "CTX=512\n", ["+command: -m /m.gguf -c 1024"]),
    ],
)
def test_a_variable_is_changed_where_it_is_set_unless_something_else_reads_it(command, env, lines):
    changed = edit(project(f"command: -m /m.gguf {command}", env), (*OLD[:-1], "1024"))
    assert changed[-len(lines) :] == lines


@pytest.mark.parametrize(
    ("body", "added"),
    [
        ("environment:\n      A: x  # why", ['+A: "1"  # why', '+B: "$$2"']),
        ("environment:\n      - A=x", ["+- A=1", '+- "B=$$2"']),
        ("environment: {A: x}", ['+environment: {A: "1", B: "$$2"}']),
        ("tty: true", ["+environment:", '+A: "1"', '+B: "$$2"']),
    ],
)
def test_variables_are_set_in_the_form_that_the_file_has(body, added):
    lines = edit(project(body), variables={"A": "1", "B": "$2"})
    assert [line for line in lines if line[0] == "+"] == added


def test_a_tag_in_a_variable_and_a_merged_command_are_edited_where_they_stand():
    head = "x-chat: &chat\n  command: -m /m.gguf -c 512\n"
    files = project("<<: *chat", "TAG=1\n", head)
    text = files.files["compose.yaml"].replace("llama:1", "llama:${TAG}")
    files = ComposeFiles("chat", {"compose.yaml": text}, files.env_files)
    assert edit(files, (*OLD[:-1], "9"), image="llama:2") == [
        *("-command: -m /m.gguf -c 512", "+command: -m /m.gguf -c 9", "-TAG=1", "+TAG=2")
    ]


def test_an_override_file_wins_and_line_endings_stay():
    base = project(COMMANDS["plain"]).files["compose.yaml"]
    override = "\ufeffservices:\r\n  chat:\r\n    command:\r\n      - -c\r\n      - '9'\r\n"
    files = ComposeFiles("chat", {"a": base, "b": override}, {})
    change = ContainerChange((OLD[0], "-c", "9"), (OLD[0], "-c", "9", "-x"), {}, None)
    assert files.with_difference(change).files == {"a": base, "b": override + "      - '-x'\r\n"}


@pytest.mark.parametrize(
    "body",
    [
        'command: >\n      sh -c "ready &&\n      llama-server\n      -c 512"',
        "command:\n      - sh\n      - -c\n      - |\n"
        "        ready &&\n        llama-server \\\n        -c 512",
    ],
)
def test_a_script_is_edited_within_its_folds(body):
    files = project(body)
    new = (*files.argv[:2], files.argv[2].replace("512", "9"))
    assert [line.rstrip('"') for line in edit(files, new, old=files.argv)] == ["--c 512", "+-c 9"]


def test_an_image_of_a_private_registry_needs_no_quotes():
    assert edit(project("tty: true"), image="10.0.0.1:5000/a:b")[1] == "+image: 10.0.0.1:5000/a:b"


def test_a_service_without_a_command_gets_one():
    assert edit(project("tty: true"), (OLD[0], "-c", "9"), old=OLD[:1]) == ['+command: ["-c", "9"]']


@pytest.mark.parametrize(
    ("body", "new", "reason"),
    [
        ("command: -m /other.gguf -c 512", (*OLD, "-x"), "not the one that runs"),
        (COMMANDS["plain"], ("other-server", *OLD[1:]), "comes from the image"),
        ("command: [-m", (*OLD, "-x"), "cannot be read"),
    ],
)
def test_what_cannot_be_written_is_refused(body, new, reason):
    with pytest.raises(Refused, match=reason):
        edit(project(body), new)


def test_a_quadlet_keeps_its_folds_and_specifiers():
    text = (
        "[Container]\nImage=llama:1\nEnvironment=A=x C=y\nExec=-m %h/m.gguf \\\n  -c 512\n\n"
        "[Service]\nEnvironment=A=z\n"
    )
    change = ContainerChange(
        OLD, (*OLD[:-1], "9", "-a", "5% $x"), {"A": "1", "B": "2 3"}, "llama:2"
    )
    assert quadlet.with_difference(text, "chat.container", change) == (
        "[Container]\nImage=llama:2\nEnvironment=A=1 C=y\nExec=-m %h/m.gguf \\\n  -c 9 \\\n"
        '  -a "5%% $$x"\nEnvironment="B=2 3"\n\n[Service]\nEnvironment=A=z\n'
    )


def stack(service, others, env=None):
    files = {"/s/compose.yaml": f"services:\n  chat:\n    image: llama:1\n    {service}\n"}
    return ComposeFiles("chat", files, {"/s/.env": env} if env else {}, others=others, folder="/s")


BASE = "services:\n  base:\n    env_file: base.env\n    command: -m /m.gguf -c 512 --api-key {}\n"
EXTENDS = "extends: {file: ../common/base.yaml, service: base}"


def test_the_files_that_a_service_extends_are_named_by_their_own_folders():
    files = stack(EXTENDS, {"/common/base.yaml": BASE})
    assert {*files.named_paths} == {"/s/compose.yaml", "/common/base.yaml", "/common/base.env"}


def test_a_shared_command_is_repeated_with_its_variables_and_never_with_a_secret():
    secret = "<secret:0123abcd>"
    old = (*OLD, "--api-key", secret)
    change = ContainerChange(old, (*old, "-np", "2"), {}, None)
    files = stack(EXTENDS, {"/common/base.yaml": BASE.format("$KEY")}, f"KEY={secret}\n")
    result = files.detached(change).with_difference(change)
    assert 'command: "-m /m.gguf -c 512 --api-key $KEY -np 2"' in result.files["/s/compose.yaml"]
    assert result.others == files.others
    with pytest.raises(Refused, match="repeat a secret"):
        stack(EXTENDS, {"/common/base.yaml": BASE.format(secret)}).detached(change)


def test_a_variable_is_changed_in_the_env_file_that_sets_it():
    files = stack("env_file: [a.env, {path: b.env}]", {"/s/a.env": "A=1\n", "/s/b.env": "A=2\n"})
    result = files.with_difference(ContainerChange(OLD, OLD, {"A": "3"}, None))
    assert (result.files, [*result.others.values()]) == (files.files, ["A=1\n", "A=3\n"])


def test_a_command_in_place_of_the_images_keeps_all_its_arguments():
    lines = edit(project("tty: true"), (*OLD, "-x"))
    assert lines == ['+command: ["-m", "/m.gguf", "-c", "512", "-x"]']
    change = ContainerChange(OLD, (*OLD, "-x"), {}, None)
    text = quadlet.with_difference("[Container]\nImage=a\n", "chat.container", change)
    assert text.endswith("Exec=-m /m.gguf -c 512 -x\n")
