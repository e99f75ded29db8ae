"""What keeps a launch from running beside itself. The scripts are synthetic."""

import pytest

from fleet.engines import engine_named
from fleet.service.definition import Definition
from fleet.service.editing.effects import acts_beside_the_command, side_effects

SERVER = "llama-server -m /m.gguf"


def effects(text, words=("/srv/run.sh",)):
    files = {"/srv/run.sh": f"#!/bin/bash\n{text}\n"}
    return side_effects(Definition(words, {}, "/srv", files=files), "/own")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo $$ >chat.pid", "writes /srv/chat.pid"),
        ("date | tee -a /var/log/starts", "writes /var/log/starts"),
        ("exec 9>/run/chat.lock; flock -n 9", "takes a lock with flock"),
        ('kill "$(cat chat.pid)"', "ends or controls processes with kill"),
        ('old=$(cat chat.pid); kill -9 "$old"', "ends or controls processes with kill"),
        ("sudo /usr/bin/fuser -k 8080/tcp", "ends or controls processes with fuser"),
        ("docker rm -f chat", "ends or controls processes with docker"),
        ("systemctl --user stop other", "ends or controls processes with systemctl"),
        ("tidy() { rm -f chat.sock; }; trap tidy EXIT", "changes files with rm"),
        ("trap 'rmdir /tmp/lock' EXIT", "changes files with rmdir"),
        ("find slots -name '*.bin' -delete", "changes files with find"),
        ("find slots -mtime +1 -exec /bin/rm {} +", "changes files with find"),
        ("shred -u slots/saved", "changes files with shred"),
        ("curl -X PUT localhost:8500/register", "sends or fetches data with curl"),
    ],
)
def test_what_could_reach_production_is_named(line, said):
    assert effects(f"{line}\nexec {SERVER}") == [said]


def test_a_lock_in_the_units_own_words_is_named():
    words = ("/usr/bin/flock", "/run/chat.lock", "/srv/run.sh")
    assert effects(f"exec {SERVER}", words) == ["takes a lock with flock"]


@pytest.mark.parametrize(
    "text",
    [
        f"mkdir -p logs; echo starting >&2; exec {SERVER} >/own/server.log 2>&1",
        f"{SERVER} & child=$!\ntrap 'kill -TERM \"$child\"' TERM\nwait",
        f"find models -name '*.gguf' -exec ls {{}} +; exec {SERVER}",
        f"# rm -f chat.pid\ncurl -sf localhost:1/health >/dev/null; exec {SERVER}",
    ],
)
def test_what_stays_within_its_own_run_is_not(text):
    assert effects(text) == []


@pytest.mark.parametrize(
    ("text", "acts"),
    [
        ('echo "$K"; [ -n "$K" ] || exit; S', False),
        ('if [ "$K" = 1 ]; then X=2; fi; S -t $K', False),
        ('N=$K; numactl --membind="$N" S', True),
        ("${K:+nice -n $K} S", True),
        ('ulimit -l "$K"; S', True),
        ("cat >presets <<E\nthreads = $K\nE\nS", True),
        ("tune() { nvidia-smi -pl 300; }\ncase $K in a) tune ;; esac; S", True),
    ],
)
def test_a_key_may_act_on_more_than_the_servers_command(text, acts):
    definition = Definition(("/run.sh",), {}, "/", files={"/run.sh": text.replace("S", SERVER)})
    assert acts_beside_the_command(definition, engine_named("llamacpp"), "K") == acts
