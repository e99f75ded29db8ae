"""What holds for a script on any host, over a real sshd and on this machine."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import Refused, Unreachable
from fleet.host.base import interpreter
from fleet.host.local import LocalHost
from fleet.host.ssh import SshHost
from tests.support.bash import bash
from tests.support.programs import require
from tests.support.sshd import Sshd, wait_until


@pytest.fixture(scope="module", params=["paramiko", "openssh", "local"])
def host(request, tmp_path_factory):
    if request.param == "local":
        yield LocalHost("box")
        return
    sshd = Sshd(tmp_path_factory.mktemp("sshd"))
    with sshd, SshHost("box", config=sshd.client_config(), transport=request.param) as host:
        yield host


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_each_section_has_its_output_and_status(host):
    found = host.run(bash("section a echo one; section b bash -c 'echo two; exit 7'"), timeout=60)
    assert {name: (part.status, part.text) for name, part in found.items()} == {
        "a": (0, "one\n"),
        "b": (7, "two\n"),
    }


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_text_comes_back_as_it_was_sent(host, text):
    value = f"$(exit 1) '\" `x` %s \\{text}"
    assert host.run(bash('section v printf %s "$V"', V=value), timeout=60)["v"].text == value


HOSTILE = [
    *" '\"\\\n\t\r%*~#;é",
    "$(>ran)",
    "`>ran`",
    "${IFS}",
    "-n",
    "../",
    "{{ x }}",
    "#% if",
    "a",
]


@given(
    st.lists(st.lists(st.sampled_from(HOSTILE), max_size=6).map("".join), min_size=1, max_size=4)
)
def test_words_keep_their_bounds_and_never_run(host, tmp_path, words):
    script = bash("section v printf '%s\\0' \"${WORDS[@]}\"", WORDS=words)
    in_folder = replace(script, head=f"cd {tmp_path}\n{script.head}")
    assert host.run(in_folder, timeout=60)["v"].words == words
    assert not list(tmp_path.iterdir())


def test_megabytes_of_wide_characters_travel_both_ways_whole(host):
    text = "漢字かな🙂" * 200_000
    assert host.run(bash('section v printf %s "$V"', V=text), timeout=120)["v"].text == text


def test_a_command_that_reads_its_input_does_not_swallow_the_script(host):
    assert host.run(bash("cat; section after echo here"), timeout=60)["after"].text == "here\n"


def test_much_standard_error_does_not_block_the_script(host):
    script = bash("head -c 6000000 /dev/zero >&2; section after true")
    assert host.run(script, timeout=60)["after"].ok


def test_a_script_that_fails_is_refused_with_its_last_words(host):
    with pytest.raises(Refused, match=r"status 9 before it finished:\nno room") as caught:
        host.run(bash("echo no room >&2; exit 9"), timeout=60)
    assert not isinstance(caught.value, Unreachable)


def test_a_killed_script_is_not_taken_for_a_finished_one(host):
    with pytest.raises(Refused, match="before it finished"):
        host.run(bash("section a true; kill -KILL $$"), timeout=60)


@pytest.mark.parametrize("stream", ["1", "2"])
def test_endless_output_stops_at_the_limit_and_the_host_still_works(host, stream):
    with pytest.raises(Refused, match="more than the limit of 1 MiB"):
        host.run(bash(f"yes >&{stream}"), timeout=60, limit=1024**2)
    assert host.run(bash("section a true"), timeout=60)["a"].ok


def test_the_deadline_ends_the_command_on_the_host_too(host, tmp_path):
    host.run(bash("true"), timeout=60)
    with pytest.raises(Unreachable, match="box did not answer within 2s"):
        host.run(bash('sleep 600 & echo $! >"$FILE"; wait', FILE=str(tmp_path / "pid")), timeout=2)
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not is_alive(pid), "the command to end")


def test_a_child_that_keeps_the_output_open_does_not_hold_the_call(host):
    pid = int(host.run(bash("sleep 600 & section pid echo $!"), timeout=60)["pid"].text)
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)


def test_root_goes_through_systemd_run_without_a_password_prompt():
    assert " ".join(interpreter(9.5, sudo=True)) == (
        "sudo -n systemd-run --pipe --wait --collect --quiet timeout -k 5 10 bash -s"
    )


@pytest.mark.parametrize("shell", ["zsh", "fish", "dash"])
def test_a_login_shell_may_be_any_and_may_greet(shell, tmp_path):
    require(shell)
    login = tmp_path / "login"
    login.write_text(
        "#!/bin/sh\nprintf 'Welcome \\377\\n@fleet-0 done\\nno newline'; echo warning >&2\n"
        f'exec {shell} -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    login.chmod(0o755)
    with (
        Sshd(tmp_path, f"ForceCommand {login}") as sshd,
        SshHost("box", config=sshd.client_config()) as host,
    ):
        found = host.run(bash('section v printf %s "$V"', V="a 'b' \\ $c"), timeout=60)
    assert {name: part.text for name, part in found.items()} == {"v": "a 'b' \\ $c"}
