import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.engines import engine_named
from fleet.jobs.promote.dropin import drop_in
from fleet.jobs.promote.envfile import set_keys
from fleet.window.change import Lines, Word


def edited(text, values, *, sourced=True, **options):
    lines = [f"{line}\n" for line in text.split("\n")]
    lines[-1] = lines[-1][:-1]
    pieces = set_keys(text, values, sourced=sourced, **options).pieces
    return "".join(
        "".join(lines[p.first - 1 : p.last]) if isinstance(p, Lines) else p for p in pieces
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# X is it\nX=1\nY=2\n", "# X is it\nX=9\nY=2\n"),
        ('export X="1"   # why\n', 'export X="9"   # why\n'),
        ("X=$HOME/a\n", "X=9\n"),
        ("Y=2", "Y=2\nX=9\n"),
        ("", "X=9\n"),
        ("X=1\nY=$X\n", "X=1\nY=$X\nX=9\n"),
        ("X=1\nX=2\n", "X=1\nX=2\nX=9\n"),
        ("X=1; Y=2\n", "X=1; Y=2\nX=9\n"),
        ("X=1 Y=2\n", "X=1 Y=2\nX=9\n"),
        ("if a; then\n  X=1\nfi\n", "if a; then\n  X=1\nfi\nX=9\n"),
        ("a &&\nX=1\n", "a &&\nX=1\nX=9\n"),
    ],
)
def test_a_key_changes_in_place_only_where_that_is_certain(before, after):
    assert edited(before, {"X": "9"}) == after


def test_a_key_that_the_server_reads_itself_is_exported():
    assert edited("X=1\n", {"X": "9", "Y": "8"}, exported=["X", "Y"]) == "export X=9\nexport Y=8\n"


def test_systemds_own_format_keeps_its_spacing_and_line_ends():
    assert (
        edited("X = a b\r\nY=2\r\n", {"X": 'c "d"'}, sourced=False) == 'X = "c \\"d\\""\r\nY=2\r\n'
    )


def test_the_diff_shows_no_line_that_did_not_change():
    edit = set_keys("URL=https://a:pw@b\nX=1\n", {"X": "9"}, sourced=True)
    assert edit.diff == ("@@ line 2", "-X=1", "+X=9")


@given(
    st.text(
        st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"$`\\ \n#;"),
        max_size=12,
    ),
    st.sampled_from(["", "X=1\n", 'export X="a b" # c\n', "X=1\nY=$X", "Y=1\\"]),
)
def test_a_real_shell_reads_back_any_value(value, before):
    script = edited(before, {"X": value}) + '\nprintf %s "$X"'
    done = subprocess.run(["bash", "-s"], input=script.encode(), capture_output=True, check=True)
    assert done.stdout.decode() == value


def test_a_drop_in_keeps_variables_live_makes_new_values_literal_and_leaves_secrets_on_the_host():
    line = engine_named("llamacpp").commandline
    exec_start = ["/bin/llama-server", "-m", "${MODEL}", "--api-key", "<secret>", "-c", "1"]
    edits = [line.set_flag("--ctx-size", "2"), line.set_flag("--alias", "$(x) 100%")]
    edit = drop_in(exec_start, {"A": "b c"}, edits, None)
    assert Word(4) in edit.pieces
    assert edit.diff[2:] == (
        '+Environment="A=b c"',
        "+ExecStart=",
        '+ExecStart=/bin/llama-server -m "${MODEL}" --api-key "<secret>" --ctx-size 2 '
        '--alias "$$(x) 100%%"',
    )
