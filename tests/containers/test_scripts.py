"""A script between a container's command and its server. A real shell runs each one."""

import subprocess
from dataclasses import replace

import pytest

from fleet.engines import engine_named
from fleet.host.command import Command
from fleet.service.container import ContainerStart, StartScript
from fleet.service.containers import placing
from fleet.service.launch import Changes

LLAMA = engine_named("llamacpp")
SERVER = "/app/llama-server"


def seen(start):
    text = start.edited.get("/start.sh") or start.scripts["/start.sh"].text
    argv = ["sh", "-c", text.replace(SERVER, "printf '%s\\n'"), *start.argv]
    said = subprocess.run(argv, env=start.variables, capture_output=True, text=True, check=True)
    return Command((SERVER, *said.stdout.splitlines()), start.variables)


def changed(words, arguments=(), variables=None, on_host=None):
    script = StartScript(f"#!/bin/sh\nexec {SERVER} {words}\n", on_host, "digest")
    start = ContainerStart(
        ("/start.sh", *arguments), variables or {}, {}, "/", Command((), {}), {"/start.sh": script}
    )
    start = replace(start, server=seen(start))
    change = Changes(edits=(LLAMA.commandline.set_flag("--ctx-size", "1024"),))
    new = placing.placed(LLAMA, start, change, seen)
    return new.argv[1:], new.variables, [text.split(SERVER)[1] for text in new.edited.values()]


@pytest.mark.parametrize(
    ("words", "arguments", "variables", "wanted"),
    [
        ('-m a "$@"', ("-c", "512", "-np", "1"), {}, (("-c", "1024", "-np", "1"), {})),
        ('-m a "$@"', (), {}, (("--ctx-size", "1024"), {})),
        ('-b $A -c $B "$@"', (), {"A": "512", "B": "512"}, ((), {"A": "512", "B": "1024"})),
        ("-m a -c ${SIZE:-512}", (), {}, ((), {"SIZE": "1024"})),
        ('-c 512 "$@"', (), {}, (("--ctx-size", "1024"), {})),
        ("-m a -c 512", (), {"OTHER": "512"}, ((), {"OTHER": "512"})),
    ],
)
def test_a_flag_goes_where_the_images_script_takes_it_from(words, arguments, variables, wanted):
    assert changed(words, arguments, variables) == (*wanted, [])


def test_a_literal_in_a_mounted_script_is_edited_rather_than_overridden():
    assert changed('-c 512 "$@"', on_host="/srv/start.sh") == ((), {}, [' -c 1024 "$@"\n'])
