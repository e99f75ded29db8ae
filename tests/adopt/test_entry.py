"""Working out an entry from the text of scripts as people write them."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.host.command import Command
from fleet.inventory.schema import Service
from fleet.jobs.adopt.entry import entry_for
from fleet.jobs.adopt.merge import merged
from fleet.jobs.adopt.servers import Process, Unit, find_servers
from fleet.service.definition import Definition
from fleet.service.state import ServiceState

RUNNING = "/b/llama-server -m /m.gguf --port 81 -c 4096 -np 1"
ATOM = "atom.entrypoints.openai_server"
ENV = "BIN=/b/llama-server\nGGUF=/m.gguf\nP=81\nCTX=4096\nN=1\nTHREADS=1\nOUT=$HOME/out.log\n"
LAUNCH = 'exec "$BIN" -m "$GGUF" --port=$P \\\n -c ${CTX} -t $THREADS -np "$N" >>"$OUT" 2>&1\n'


def work_out(script, *, start="/srv/run.sh", running=RUNNING, engine="llamacpp", files=None):
    values = {"HOME": "/home/o", "GIVEN": "/srv/a.env"}
    files = {"/srv/run.sh": script, "/srv/a.env": ENV, "/home/o/a.env": ENV, **(files or {})}
    definition = Definition(tuple(shlex.split(start)), values, "/", files=files)
    state = ServiceState(
        Service(engine=engine, unit="u", port=1), "active", definition, values=values
    )
    return entry_for(state, Command(tuple(running.split())), 81)


@pytest.mark.parametrize(
    ("lines", "env_file", "variable"),
    [
        ('source "${CHAT_ENV:-/srv/a.env}"', "/srv/a.env", "CHAT_ENV"),
        ('F="${CHAT_ENV:-$HOME/a.env}"\n[ -f "$F" ] && . "$F"', "/home/o/a.env", "CHAT_ENV"),
        (': "${F:=/srv/a.env}"\nset -a; . $F; set +a', "/srv/a.env", "F"),
        ("F=/srv/a.env\nif true; then source $F; fi", "/srv/a.env", None),
        ('. "$GIVEN"', "/srv/a.env", "GIVEN"),
        (". ~/a.env", "/home/o/a.env", None),
        ('D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\n. "$D/a.env"', "/srv/a.env", None),
        ('cd "${0%/*}"\n. ./a.env', "/srv/a.env", None),
        ("# don't . /x.env\ncat <<E\nit's\nE\n. /srv/a.env\r\n. /v/activate", "/srv/a.env", None),
    ],
)
def test_the_env_file_and_its_variable_are_found_however_they_are_spelt(lines, env_file, variable):
    entry, unknown = work_out(f"{lines}\n{LAUNCH}", files={"/v/activate": "PATH=/v:$PATH"})
    assert (entry.env_file, entry.env_file_var) == (env_file, variable)
    assert entry.keys.model_dump(exclude_unset=True) == {
        "binary": "BIN",
        "model": "GGUF",
        "port": "P",
        "log": "OUT",
        "context": "CTX",
        "slots": "N",
    }
    assert unknown == []


def test_a_key_is_the_variable_that_an_arm_can_set():
    script = f'N=9\n. /srv/a.env\nCTX="${{TOKENS:-4096}}"\nP=81\n{LAUNCH}'
    entry, _ = work_out(script)
    assert (entry.keys.context, entry.keys.slots) == ("TOKENS", "N")
    assert "port" not in entry.keys.model_fields_set


def test_keys_are_found_among_flags_that_a_variable_gathers():
    entry, _ = work_out('. /srv/a.env\nFLAGS="-c $CTX -np $N"\nexec "$BIN" -m "$GGUF" $FLAGS')
    assert (entry.keys.context, entry.keys.slots) == ("CTX", "N")


@pytest.mark.parametrize(
    ("launch", "key"),
    [
        ('exec taskset -c "$THREADS" "$BIN" -m "$GGUF" --ctx-size "$CTX"', "CTX"),
        ('exec taskset -c "$THREADS" "$BIN" -m "$GGUF" --ctx-size 4096', None),
        ('"$BIN" -m "$GGUF" -c "$CTX" &\nping -c $N localhost; wait', "CTX"),
        ('head -c $N /x >/dev/null; exec "$BIN" -m "$GGUF"', None),
        ('exec "$BIN" -m "$GGUF" -c "${CTX}0"', None),
        ('exec "$BIN" -m "$GGUF" -c $N --ctx-size="$CTX"', "CTX"),
        ('exec "$BIN" -m "$GGUF" ${CTX:+-c $CTX}', "CTX"),
        ('a=(-m "$GGUF"); [ -z "$SIZE" ] || a+=(-c "$SIZE"); exec "$BIN" "${a[@]}"', "SIZE"),
        ('SIZE=${TOKENS:-}; exec "$BIN" -m "$GGUF" -c "$SIZE"', "TOKENS"),
        ('exec "$BIN" -m "$GGUF" ${UNSET:+-c $UNSET}', "UNSET"),
        ('if [ -n "$CTX" ]; then F="-c $CTX"; else F=""; fi; exec "$BIN" $F', "CTX"),
        ('a=(-c "$CTX"); echo "${a[@]}"; exec "$BIN" "${a[@]}"', "CTX"),
        ('CMD="$BIN -m $GGUF -c $CTX"; eval "$CMD"', "CTX"),
        ('CMD="$BIN -m $GGUF --ctx-size 4096"; exec bash -c "$CMD"', None),
        ('exec su llm -c "$BIN -m $GGUF -c $CTX"', "CTX"),
        ('exec /srv/inner.sh -c "$CTX"', "CTX"),
        ('taskset -c $THREADS /opt/my-build -m "$GGUF" | grep -c $N', None),
        ('/opt/my-build -m "$GGUF" -c $CTX 2>&1 | tee /x.log', "CTX"),
        ('exec /opt/my-build -m "$GGUF" -c "$CTX"', "CTX"),
        ('exec python3 /srv/launch.py --ctx-size "$CTX"', "CTX"),
        ('exec docker run -c "$N" --rm llama.cpp:server -m "$GGUF"', None),
    ],
)
def test_a_key_is_what_the_server_itself_gets_after_its_flag(launch, key):
    files = {"/srv/inner.sh": '#!/bin/sh\nexec /b/llama-server "$@"'}
    entry, _ = work_out(f". /srv/a.env\n{launch}", files=files)
    assert entry.keys.model_dump(exclude_unset=True).get("context") == key


@pytest.mark.parametrize(
    ("start", "key"),
    [
        ("/b/llama-server -c $CTX", "CTX"),
        ("taskset -c ${CPUS} /b/llama-server -c ${CTX}", "CTX"),
        ("taskset -c ${CPUS} /b/llama-server -c 4096", None),
        ("/bin/sh -c 'exec taskset -c $CPUS /b/llama-server -c 4096'", None),
    ],
)
def test_the_same_holds_in_a_units_own_command(start, key):
    entry, _ = work_out("", start=start)
    assert entry.keys.model_dump(exclude_unset=True).get("context") == key


def test_an_env_file_that_needs_a_command_to_find_is_named_as_unknown():
    entry, unknown = work_out(f'. "$(pick-env)"\n{LAUNCH}')
    assert entry.env_file is None
    assert '"$(pick-env)"' in unknown[0]


def test_a_script_run_through_a_shell_takes_its_env_file_as_an_argument():
    entry, _ = work_out(f'. "$1"\n{LAUNCH}', start="/bin/bash -e /srv/run.sh /srv/a.env")
    assert (entry.script, entry.env_file) == ("/srv/run.sh", "/srv/a.env")


@pytest.mark.parametrize(
    ("engine", "launch"),
    [
        ("vllm", "/v/bin/vllm serve $GGUF --port $P --max-model-len $CTX"),
        ("atom", f"python3 -m {ATOM} --model $GGUF --server-port $P --max-model-len $CTX"),
        ("apr", "apr serve run $GGUF --port $P --context-length $CTX"),
    ],
)
def test_every_engines_server_and_keys_are_found(engine, launch):
    running = launch.replace("$GGUF", "/m.gguf").replace("$P", "81").replace("$CTX", "4096")
    process = Process(7, 1, ("/u.service",), tuple(running.split()))
    worker = Process(8, 7, process.cgroups, process.argv)
    (server,) = find_servers({7: process, 8: worker}, [Unit("u", "system", "/u.service", 7)])
    assert (server.engine.name, server.unit.name) == (engine, "u")
    entry, _ = work_out(f". /srv/a.env\nexec {launch}", running=running, engine=engine)
    keys = entry.keys
    assert (entry.model, keys.model, keys.port, keys.context) == ("/m.gguf", "GGUF", "P", "CTX")


@pytest.mark.parametrize(
    ("main", "servers", "adopted"),
    [
        ("/bin/bash /srv/run.sh", 1, True),
        ("uv run serve", 1, True),
        ("python3 /srv/launch.py --port 81", 1, True),
        ("python3 /srv/gateway.py --port 80", 1, False),
        ("/usr/bin/python3 /usr/bin/supervisord -n", 1, False),
        ("/usr/sbin/cron -f", 1, False),
        ("/bin/bash /srv/both.sh", 2, False),
    ],
)
def test_a_unit_that_runs_more_than_the_server_is_never_adopted(main, servers, adopted):
    processes = {2: Process(2, 1, ("/u.service",), tuple(main.split()))}
    for pid in range(3, 3 + servers):
        processes[pid] = Process(pid, 2, ("/u.service",), tuple(RUNNING.split()))
    found = find_servers(processes, [Unit("u", "system", "/u.service", 2)])
    assert [server.unit is not None for server in found] == [adopted] * servers


def test_an_existing_entry_gains_keys_and_keeps_its_own():
    old = Service(unit="u.service", port=80, arms={"a": {"CTX": "1"}}, keys={"slots": "MINE"})
    found, unknown = work_out(f". /srv/a.env\n{LAUNCH}")
    result = merged({"chat": old}, found, unknown)
    entry = result.entry
    assert (result.name, result.change) == ("chat", "completed")
    assert (entry.port, entry.arms, entry.keys.slots) == (80, old.arms, "MINE")
    assert (entry.script, entry.keys.context) == ("/srv/run.sh", "CTX")
    assert [text.partition(":")[0] for text in result.differences] == ["port", "keys.slots"]
    assert merged({"u": Service(unit="other", port=1)}, found, unknown).name == "u-2"


@given(st.text(alphabet="$(){}'\"\\`#=:-.;&|<>\n aA0/~", max_size=60))
def test_any_text_can_be_read_as_a_script(text):
    assert work_out(f". /srv/a.env\n{text}")[0].script == "/srv/run.sh"


def test_an_env_file_whose_name_doubles_without_end_is_unknown():
    entry, unknown = work_out("A=x\n" + "A=$A$A\n" * 20 + f'. "$A"\n{LAUNCH}')
    assert (entry.env_file, unknown) == (None, ['env_file: could not read "$A".'])


def test_a_variable_that_a_later_file_overwrites_is_no_key():
    script = f". /srv/a.env\n. /srv/fixed.sh\n{LAUNCH}"
    entry, _ = work_out(script, files={"/srv/fixed.sh": "N=1"})
    assert entry.env_file == "/srv/a.env"
    assert {"context", "slots"} & entry.keys.model_fields_set == {"context"}
