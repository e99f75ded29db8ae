"""Synthetic units. A round is slow, so each has several difficulties. All serve 512 tokens."""

from tests.units.support import Shape

FLAGS = "-m <MODEL> --port <PORT> -c 512 -np 1 -t 1"
KEY_PARTS = ("k3yHead", "k3yMiddle", "k3yTail")
"""Every key is made of these, so that one is recognised however it has been escaped or cut."""
PLAIN_KEY = "-".join(KEY_PARTS)
AWKWARD_KEY = r"""k3yHead it's "k3yMiddle" \ $HOME 5% &*k3yTail"""
KEY_FILE = {"/etc/llm/key": PLAIN_KEY + "\n"}
HIDE_KEY_FILE = "chmod 600 /etc/llm/key"

HARDENING = """
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectKernelTunables=yes
ProtectControlGroups=yes
ProtectProc=invisible
RestrictNamespaces=yes
RestrictSUIDSGID=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
LockPersonality=yes
MemoryDenyWriteExecute=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
UMask=0077
"""

QUOTED_TEMPLATE = Shape(
    unit=r"llm@team\x2da-chat",
    service=r"""
User=llm
Environment="ARGS=-np 1 -r 'two words' -t 1" GREETING=gr\u00fc\u00df
EnvironmentFile=-/etc/default/absent
EnvironmentFile=/etc/default/llm-%p
ExecStart=-@<SERVER> llama-server "-m" '${WEIGHTS}' --port ${LISTEN} \
# The context that the team asked for.
    -c 512 $ARGS --alias %i -r "%I on %H, 100%%" -r '$$5 and ${GREETING}' \
    -r ${STOP} --dry-sequence-breaker "" \
    -ot "blk\\.(1[0-9])\\.ffn_.*=CPU" --chat-template-kwargs "{\"a\":\"\x41\"}"
""",
    files={
        "/etc/default/llm-llm": "; Not bash.\nWEIGHTS = <MODEL>\nLISTEN=<PORT>\nSTOP=a (b) $c\n"
    },
)

WRAPPED_WITH_A_KEY = Shape(
    service=rf"""
User=llm
ExecStart=/usr/bin/flock -n /srv/llm/lock nice -n 5 env -u LANG "COLOUR=sea green" taskset -c 0 \
    <SERVER> {FLAGS} --api-key "k3yHead it's \"k3yMiddle\" \\ $$HOME 5%% &*k3yTail"
""",
    key=AWKWARD_KEY,
)

BASH_C = Shape(
    service=r"""
User=llm
WorkingDirectory=/srv/llm
Environment=WEIGHTS=<MODEL> "NAME=my model"
ExecStart=/bin/bash -c 'ulimit -c 0; threads=1; exec <SERVER> -m "$$WEIGHTS" --port <PORT> \
    -c 512 -np 1 -t $${threads} --alias "$$NAME of %u" >> "/srv/llm/the chat.log" 2>&1'
Restart=always
""",
    log="/srv/llm/the chat.log",
)

LITERAL_SCRIPT = Shape(
    service="User=llm\nExecStart=/srv/llm/start.sh",
    files={
        "/srv/llm/start.sh": r"""#!/bin/sh
# With -c 512 it fits beside the others.
cd /opt/llama/b9222 || exit
./bin/llama-server -m ../../models/SmolLM2-135M-Instruct-Q8_0.gguf \
    --port <PORT> -b 512 \
    -c 512 -np 1 \
    -t 1 --alias 'a -c 512' >/srv/llm/chat.log 2>&1
"""
    },
    prepare="chown llm: /srv/llm/start.sh; chmod 750 /srv/llm/start.sh",
    log="/srv/llm/chat.log",
    edited="/srv/llm/start.sh",
)

NESTED_SCRIPTS = Shape(
    service="User=llm\nExecStart=/bin/bash /srv/llm/outer.sh",
    files={
        "/srv/llm/outer.sh": """#!/bin/bash
set -euo pipefail
export OMP_NUM_THREADS=1
cd "$(dirname "$0")"
./libexec/inner.sh 2>&1 | tee -a chat.log
""",
        "/srv/llm/libexec/inner.sh": """#!/bin/bash
flags=(
    --model <MODEL>
    --port <PORT>
    --ctx-size 512 # tokens
    --parallel 1 --threads 1
)
exec <SERVER> "${flags[@]}"
""",
    },
    log="/srv/llm/chat.log",
    edited="/srv/llm/libexec/inner.sh",
)

DYNAMIC_USER = Shape(
    service=f"""
DynamicUser=yes
LoadCredential=key:/etc/llm/key
ExecStart=<SERVER> {FLAGS} --api-key-file %d/key
KillSignal=SIGINT
{HARDENING}
""",
    files=KEY_FILE,
    prepare=HIDE_KEY_FILE,
    key=PLAIN_KEY,
)

MANAGED_FOLDERS = Shape(
    service="""
User=llm
RuntimeDirectory=llm
StateDirectory=llm
LogsDirectory=llm
LoadCredential=key:/etc/llm/key
ExecStartPre=/bin/ln -sf <MODEL> %t/llm/model.gguf
ExecStartPre=/bin/sh -c 'echo prepared >"$$RUNTIME_DIRECTORY/alias"'
ExecStart=/srv/llm/start.sh
""",
    files={
        **KEY_FILE,
        "/srv/llm/start.sh": r"""#!/bin/bash
set -eu
echo $$ >"$RUNTIME_DIRECTORY/pid"
alias=$(cat "$RUNTIME_DIRECTORY/alias")
FLAGS="-np 1 -c 512 -t 1"
exec <SERVER> -m "$RUNTIME_DIRECTORY/model.gguf" --port <PORT> $FLAGS --alias "$alias" \
    --slot-save-path "$STATE_DIRECTORY" --api-key-file "$CREDENTIALS_DIRECTORY/key" \
    >>"$LOGS_DIRECTORY/chat.log" 2>&1
""",
    },
    prepare=HIDE_KEY_FILE,
    key=PLAIN_KEY,
    log="/var/log/llm/chat.log",
    edited="/srv/llm/start.sh",
)

NOTIFY = Shape(
    service="""
User=llm
Type=notify
NotifyAccess=all
TimeoutStartSec=60
ExecStart=/srv/llm/start.sh
StandardOutput=append:/srv/llm/chat.log
""",
    files={
        "/srv/llm/start.sh": f"""#!/bin/bash
set -eu
<SERVER> {FLAGS} &
until curl -sf -o /dev/null 127.0.0.1:<PORT>/health; do sleep 0.1; done
systemd-notify --ready
wait
"""
    },
    log="/srv/llm/chat.log",
    edited="/srv/llm/start.sh",
)

PRIVATE_PATHS = Shape(
    service="""
User=llm
TemporaryFileSystem=/srv:ro
BindReadOnlyPaths=<MODEL>:/srv/weights/chat.gguf /opt/llama/b9222:/srv/engine
InaccessiblePaths=/opt/models
ExecStart=/usr/bin/env /srv/engine/bin/llama-server -m /srv/weights/chat.gguf --port <PORT> \\
    -c 512 -np 1 -t 1
"""
)

USER_SCOPE = Shape(
    user_scope=True,
    service=r"""
WorkingDirectory=%h
RuntimeDirectory=llm
Environment="ARGS=-np 1 -t 1"
ExecStart=/usr/bin/nice <SERVER> -m %h/models/chat.gguf --port <PORT> --ctx-size 512 $ARGS \
    --slot-save-path %t/llm --alias "%u's \"own\""
""",
    prepare="mkdir /home/limited/models; ln -s <MODEL> /home/limited/models/chat.gguf",
)

ROOT_DIRECTORY = Shape(
    service="""
User=llm
RootDirectory=/srv/jail
MountAPIVFS=yes
BindReadOnlyPaths=/usr /opt/llama/b9222:/engine <MODEL>:/weights/chat.gguf
ExecStart=/engine/bin/llama-server -m /weights/chat.gguf --port <PORT> -c 512 -np 1 -t 1
""",
    prepare="mkdir /srv/jail; cp -P /bin /lib* /srv/jail",
)

CONTEXT_IN_A_VARIABLE = Shape(
    service="""
User=llm
EnvironmentFile=/etc/default/llm
ExecStart=<SERVER> $OPTIONS --api-key ${API_KEY}
""",
    files={"/etc/default/llm": f'OPTIONS="{FLAGS}"\nAPI_KEY=' + AWKWARD_KEY.replace("\\", "\\\\")},
    prepare="chmod 600 /etc/default/llm",
    key=AWKWARD_KEY,
)

OVERRIDDEN_BY_A_DROP_IN = Shape(
    service="User=llm\nExecStart=<SERVER> -m /gone.gguf -c 256",
    files={
        "/etc/systemd/system/chat.service.d/override.conf": (
            f"[Service]\nExecStart=\nExecStart=:<SERVER> {FLAGS} -r $NOT_EXPANDED -r ${{NOR}}$$\n"
        )
    },
)

SH_C_WITH_A_PIPE = Shape(
    service=f"""
User=llm
LoadCredential=key:/etc/llm/key
ExecStart=/bin/sh -ec "cd /srv/llm && <SERVER> {FLAGS} \\
    --api-key \\"$$(cat $$CREDENTIALS_DIRECTORY/key)\\" 2>&1 | tee chat.log"
""",
    files=KEY_FILE,
    prepare=HIDE_KEY_FILE,
    key=PLAIN_KEY,
    log="/srv/llm/chat.log",
)

KEY_IN_A_SCRIPT = Shape(
    service=f"DynamicUser=yes\nStateDirectory=llm\nExecStart=/usr/local/bin/chat\n{HARDENING}",
    files={
        "/usr/local/bin/chat": rf"""#!/bin/bash
set -eu
cd "$STATE_DIRECTORY"
exec nice <SERVER> {FLAGS} --api-key 'k3yHead it'\''s "k3yMiddle" \ $HOME 5% &*k3yTail'
"""
    },
    key=AWKWARD_KEY,
    edited="/usr/local/bin/chat",
)

FORKING = Shape(
    service="""
User=llm
Type=forking
RuntimeDirectory=llm
PIDFile=/run/llm/pid
ExecStart=/srv/llm/start.sh
""",
    files={
        "/srv/llm/start.sh": f"""#!/bin/bash
nohup <SERVER> {FLAGS} &>>/srv/llm/chat.log &
echo $! >/run/llm/pid
"""
    },
    log="/srv/llm/chat.log",
    edited="/srv/llm/start.sh",
)

USUAL = {
    "bash-c": BASH_C,
}
FURTHER = {
    "dynamic-user": DYNAMIC_USER,
    "quoted-template": QUOTED_TEMPLATE,
    "literal-script": LITERAL_SCRIPT,
    "managed-folders": MANAGED_FOLDERS,
    "notify": NOTIFY,
    "private-paths": PRIVATE_PATHS,
    "user-scope": USER_SCOPE,
    "nested-scripts": NESTED_SCRIPTS,
    "wrapped-with-a-key": WRAPPED_WITH_A_KEY,
    "root-directory": ROOT_DIRECTORY,
    "context-in-a-variable": CONTEXT_IN_A_VARIABLE,
    "overridden-by-a-drop-in": OVERRIDDEN_BY_A_DROP_IN,
    "sh-c-with-a-pipe": SH_C_WITH_A_PIPE,
    "key-in-a-script": KEY_IN_A_SCRIPT,
    "forking": FORKING,
}
