"""Edits to a section of supervisord's configuration, and finding its programs."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from fleet.inventory.schema import SupervisorProgram
from fleet.jobs.adopt.servers import Process, find_servers
from fleet.service.definition import Definition
from fleet.service.editing.text import CannotEdit
from fleet.service.runtimes.supervisor_config import edited

CONFIG = """\
[program:other]
command=/bin/server -c 512

[program:chat]  ; ours
;command=/bin/server -c 512
Command = /bin/server -m "%(here)s/a b.gguf"  ; the model
    # -c 256
    -c 512 -t %(ENV_THREADS)s
    --mlock
environment=THREADS=2,
  NOTE='a, b'
user=llm
"""
WORDS = ("/bin/server", "-m", "/etc/a b.gguf", "-c", "512", "-t", "${THREADS}", "--mlock")
NOW = Definition(WORDS, {"THREADS": "2", "NOTE": "a, b", "PATH": "/bin"}, "/")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("words", "variables", "old", "new"),
    [
        ((*WORDS[:4], "1024", *WORDS[5:]), {}, "-c 512 -t", "-c 1024 -t"),
        ((*WORDS[:5], WORDS[7]), {}, " -t %(ENV_THREADS)s", ""),
        ((*WORDS, "-a", "5% ; $$x"), {}, "--mlock", "--mlock -a '5%% ; $x'"),
        (WORDS, {"THREADS": "4"}, "THREADS=2", "THREADS=4"),
        (WORDS, {"NOTE": "c"}, "'a, b'", "'c'"),
        (WORDS, {"NEW": "1%"}, "'a, b'", "'a, b',NEW=\"1%%\""),
    ],
)
def test_only_the_owners_word_changes(words, variables, old, new, ending):
    wanted = replace(NOW, words=words, environment={**NOW.environment, **variables})
    text = edited(CONFIG.replace("\n", ending), "program:chat", NOW, wanted)
    assert text == CONFIG.replace(old, new).replace("\n", ending)


def test_a_first_variable_gets_a_line_under_the_command():
    now = Definition(("/bin/server",), {}, "/")
    text = "[program:a]\n  command=/bin/server ; why\n  user=llm"
    assert edited(text, "program:a", now, replace(now, environment={"A": "1"})) == (
        '[program:a]\n  command=/bin/server ; why\n  environment=A="1"\n  user=llm'
    )


def test_a_command_whose_words_cannot_be_placed_is_refused():
    with pytest.raises(CannotEdit, match="does not show each of its words"):
        edited(CONFIG, "program:other", NOW, replace(NOW, words=WORDS[:-1]))


@pytest.mark.parametrize("name", ["all", "all:x", "llm:*", "llm:", "a b", "-i"])
def test_a_name_that_could_mean_several_programs_is_refused(name):
    with pytest.raises(ValidationError, match="Name one program"):
        SupervisorProgram(program=name)


@pytest.mark.parametrize(
    ("daemon", "between", "program"),
    [
        ("/usr/bin/python3 /usr/bin/supervisord -n", "bash /srv/run.sh", 3),
        ("/v/bin/python -m supervisor.supervisord", "nice bash /srv/run.sh", 3),
        ("/usr/bin/python3 /usr/bin/supervisord -n", "/usr/bin/gunicorn app", None),
        ("tail -f supervisord", "bash /srv/run.sh", None),
    ],
)
def test_a_server_is_a_programs_only_if_that_does_nothing_else(daemon, between, program):
    commands = enumerate((daemon, between, "llama-server -m a.gguf"), 2)
    processes = {pid: Process(pid, pid - 1, (), tuple(line.split())) for pid, line in commands}
    [server] = find_servers(processes, [])
    assert (server.supervised and server.supervised.program.pid) == program
