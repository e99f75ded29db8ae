"""Units and start scripts in the shapes that public repositories have. All serve 512 tokens.

Each is written anew from the shape of one found by a search, with the flags that mean something
here. Where the original was a script alone, it has the plainest unit that would run it.
"""

from dataclasses import dataclass, field

from tests.units.shapes import PLAIN_KEY

APP = "/srv/app"
"""The service's own folder. It has `build`, `chat.gguf` and `tiny`, which are links."""


@dataclass(frozen=True)
class Setup:
    service: str
    """The lines under [Service]. Here and in `files`, <PORT> is filled in."""
    files: dict = field(default_factory=dict)
    engine: str = "llamacpp"
    prepare: str = ""
    """Bash, run as root in APP once the files are there."""
    setting: str = ""
    """What the unit or one of the files must say after the promotion."""
    key: str = ""
    slots: int = 1
    user_scope: bool = False


def script(text, *, start="/srv/app/run.sh", unit="", files=None, **more):
    service = f"User=llm\nWorkingDirectory={APP}\nExecStart={start}\n{unit}"
    return Setup(service, {f"{APP}/run.sh": text, **(files or {})}, **more)


FIRST = {
    "direct-with-log-files": Setup(
        """
ExecStart=/srv/app/build/bin/llama-server -m /srv/app/chat.gguf --port <PORT>  --ctx-size 512 \
--batch-size 256 --n-gpu-layers 49 --threads 1 --parallel 1
WorkingDirectory=/srv/app
StandardOutput=append:/srv/app/out.log
StandardError=append:/srv/app/err.log
Restart=always
User=llm
"""
    ),
    "optional-env-file": Setup(
        r"""
Type=simple
User=llm
Group=llm
WorkingDirectory=/srv/app
EnvironmentFile=-/srv/app/.env
ExecStart=/srv/app/build/bin/llama-server \
  -m ${WEIGHTS} \
  --host ${HOST} --port ${PORT} \
  -ngl ${LAYERS} --ctx-size ${TOKENS} ${TEMPLATES}
Restart=always
SyslogIdentifier=llama-server
""",
        {
            f"{APP}/.env": "# The model\nWEIGHTS=/srv/app/chat.gguf\nHOST=0.0.0.0\nPORT=<PORT>\n"
            "LAYERS=99\nTOKENS=512\nTEMPLATES=--jinja\n"
        },
        setting="TOKENS=1024",
    ),
    "no-context-given": Setup(
        """
Type=simple
User=llm
ExecStart=/srv/app/build/bin/llama-server -m /srv/app/chat.gguf --host 0.0.0.0 --port <PORT>
Restart=on-failure
RestartSec=5
"""
    ),
    "cd-and-exec": script(
        r"""#!/bin/bash
cd /srv/app/build
exec ./bin/llama-server \
    -m /srv/app/chat.gguf \
    -ngl 999 \
    --port <PORT> \
    --host 0.0.0.0 \
    -c 512 \
    --parallel 1
""",
        setting="-c 1024",
    ),
    "vllm-no-shebang": script(
        r"""#vllm serve $HOME/another
CUDA_VISIBLE_DEVICES=1 python -m vllm.entrypoints.openai.api_server \
  --model $HOME/../../srv/app/tiny \
  --max-model-len 512 \
  --gpu-memory-utilization 0.9 \
  --port <PORT>""",
        start="/bin/bash run.sh",
        unit="Environment=PATH=/opt/venv/bin:/usr/local/bin:/usr/bin",
        engine="vllm",
        setting="--max-model-len 1024",
    ),
    "vllm-exec-module": script(
        r"""#!/usr/bin/env bash
set -e

export CUDA_VISIBLE_DEVICES=0,1

exec /opt/venv/bin/python -m vllm.entrypoints.openai.api_server \
  --model /srv/app/tiny \
  --served-model-name Tiny \
  --tensor-parallel-size 2 \
  --max-num-seqs 8 \
  --max-model-len 512 \
  --enforce-eager \
  --gpu-memory-utilization 0.88 \
  --host 0.0.0.0 \
  --port <PORT>
""",
        engine="vllm",
        setting="--max-model-len 1024",
    ),
    "vllm-relative-model": script(
        r"""python -m vllm.entrypoints.openai.api_server \
  --model models/tiny \
  --max-model-len 512 \
  --gpu-memory-utilization 0.85 \
  --max-num-seqs 64 \
  --tensor-parallel-size 1 \
  --port <PORT>


# python -m vllm.entrypoints.openai.api_server \
#   --model tuned/checkpoint-9 \
#   --max-model-len 512
""",
        start="/bin/bash run.sh",
        unit="Environment=PATH=/opt/venv/bin:/usr/local/bin:/usr/bin",
        engine="vllm",
        prepare="mkdir models; ln -s ../tiny models/tiny",
        setting="--max-model-len 1024",
    ),
    "ollama-env-file": Setup(
        """
User=llm
Group=llm
WorkingDirectory=/srv/app
ExecStart=/opt/ollama/bin/ollama serve
Restart=on-failure
StandardOutput=journal
#Environment="PATH=$PATH"
EnvironmentFile=/srv/app/ollama.env
# Environment="OLLAMA_CONTEXT_LENGTH=8192"
""",
        {
            f"{APP}/ollama.env": "## Where it listens\nOLLAMA_HOST=127.0.0.1:<PORT>\n"
            "#OLLAMA_DEBUG=1\nOLLAMA_CONTEXT_LENGTH=512\n#OLLAMA_NUM_PARALLEL=1\n"
        },
        engine="ollama",
        setting="\nOLLAMA_CONTEXT_LENGTH=1024",
    ),
    "ollama-on-every-address": Setup(
        """
ExecStart=/usr/local/bin/ollama serve
User=llm
Group=llm
Restart=always
RestartSec=3
Environment="OLLAMA_HOST=0.0.0.0:<PORT>"
""",
        engine="ollama",
    ),
    "ollama-own-store": Setup(
        """
ExecStart=/usr/local/bin/ollama serve
User=llm
Group=llm
Restart=always
RestartSec=3
Environment="PATH=/home/llm/bin:/usr/local/bin:/usr/bin"
Environment="OLLAMA_MODELS=/home/llm/.ollama/models"
Environment="OLLAMA_HOST=127.0.0.1:<PORT>"
""",
        engine="ollama",
    ),
}

SECOND = {
    "relative-default-binary": script(
        """#!/usr/bin/env bash
set -euo pipefail
SERVER="${SERVER:-./build/bin/llama-server}"
MODEL="${MODEL:-/path/to/weights.gguf}"
echo "Starting the server"
"${SERVER}" -m "${MODEL}" --host 127.0.0.1 --port <PORT>
""",
        unit="Environment=MODEL=/srv/app/chat.gguf",
    ),
    "port-check-and-tee": script(
        r"""#!/bin/bash
set -e
HERE="$( cd "$( dirname "${BASH_SOURCE[0]}" )" && pwd )"
TOP="$(dirname "$HERE")"
MODEL="${LLM_MODEL:-/srv/app/chat.gguf}"
HOST="${LLM_HOST:-127.0.0.1}"
PORT="${LLM_PORT:-<PORT>}"
CTX_SIZE="${LLM_CTX_SIZE:-512}"
THREADS="${LLM_THREADS:-1}"
echo "Context: $CTX_SIZE"
if ! command -v llama-server &> /dev/null; then
    echo "Install llama-server first"
    exit 1
fi
if ss -Hltn "sport = :$PORT" | grep -q .; then
    read -p "Port $PORT is taken. End its owner? " -n 1 -r
    if [[ $REPLY =~ ^[Yy]$ ]]; then
        fuser -k "$PORT/tcp" || true
    else
        exit 1
    fi
fi
llama-server \
  -m "$MODEL" \
  --threads "$THREADS" \
  --ctx-size "$CTX_SIZE" \
  --host "$HOST" \
  --port "$PORT" \
  --log-disable \
  2>&1 | tee "$TOP/app/server.log"
""",
        setting="LLM_CTX_SIZE:-1024",
    ),
    "start-stop-with-a-pid-file": script(
        r"""#!/usr/bin/env bash
set -Eeuo pipefail
DIR="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
set -a; [[ -f "$DIR/.env" ]] && source "$DIR/.env"; set +a

SERVER_BIN="${SERVER_BIN:-${CLI_BIN%/*}/llama-server}"  # beside the other tools
WEIGHTS="${WEIGHTS:?is not set}"
PORT="${SERVER_PORT:-8089}"
CTX="${MODEL_TOKENS:-4096}"
LOGS="$DIR/logs"; mkdir -p "$LOGS"
PIDFILE="$DIR/.server.pid"

alive(){ [[ -f "$PIDFILE" ]] && kill -0 "$(cat "$PIDFILE")" 2>/dev/null; }
up(){
  if alive; then echo "already up as $(cat "$PIDFILE")"; exit 0; fi
  [[ -x "$SERVER_BIN" ]] || { echo "no $SERVER_BIN"; exit 1; }
  nohup "$SERVER_BIN" \
    -m "$WEIGHTS" -t 1 -c "$CTX" \
    --host 127.0.0.1 --port "$PORT" \
    --parallel 2 --cont-batching \
    >>"$LOGS/server.log" 2>&1 &
  echo $! > "$PIDFILE"
}
down(){
  if ! alive; then rm -f "$PIDFILE"; exit 0; fi
  kill "$(cat "$PIDFILE")" 2>/dev/null || true
  for _ in {1..25}; do alive || { rm -f "$PIDFILE"; exit 0; }; sleep 0.2; done
  kill -9 "$(cat "$PIDFILE")" || true; rm -f "$PIDFILE"
}
case "${1:-}" in
  start) up ;;
  stop) down ;;
  *) echo "Usage: $0 {start|stop}"; exit 1 ;;
esac
""",
        start="/srv/app/run.sh start",
        unit="Type=forking\nPIDFile=/srv/app/.server.pid\nExecStop=/srv/app/run.sh stop",
        files={
            f"{APP}/.env": "CLI_BIN=/srv/app/build/bin/llama-cli\nWEIGHTS=/srv/app/chat.gguf\n"
            "SERVER_PORT=<PORT>\nMODEL_TOKENS=512\n"
        },
        slots=2,
        setting="MODEL_TOKENS=1024",
    ),
    "nohup-with-a-stop-flag": script(
        r"""#!/usr/bin/env bash
set -euo pipefail
WEIGHTS="${LLAMA_MODEL_PATH:-chat.gguf}"
BIN="${LLAMA_SERVER_BIN:-build/bin/llama-server}"
LOG_FILE="${LLAMA_LOG_FILE:-/tmp/public-server.log}"
PORT="${LLAMA_PORT:-<PORT>}"
CTX_SIZE="${LLAMA_CTX_SIZE:-512}"
if [[ "${1:-}" == "--stop" ]]; then
  pkill -f "${BIN}" || true
  exit 0
fi
if [[ ! -x "${BIN}" || ! -f "${WEIGHTS}" ]]; then
  echo "Something is missing" >&2
  exit 1
fi
nohup "${BIN}" \
  -m "${WEIGHTS}" \
  --port "${PORT}" \
  --ctx-size "${CTX_SIZE}" \
  > "${LOG_FILE}" 2>&1 &
echo "Started on ${PORT}."
""",
        unit="Type=forking\nExecStop=/srv/app/run.sh --stop",
        setting="LLAMA_CTX_SIZE:-1024",
    ),
    "traced-script": script(
        r"""#!/bin/bash
set -euxo pipefail
echo "Running the build in ${LLAMA_CPP_BUILD}"
$LLAMA_CPP_BUILD/bin/llama-server -m $LLAMA_CPP_MODEL \
    --host 127.0.0.1 \
    --port <PORT> \
    -ngl 256""",
        unit="Environment=LLAMA_CPP_BUILD=/srv/app/build LLAMA_CPP_MODEL=/srv/app/chat.gguf",
    ),
    "vllm-counts-its-gpus": Setup(
        "User=root\nWorkingDirectory=/srv/app\nExecStart=/srv/app/run.sh\nRestart=always\n"
        "Environment=PYTHONUNBUFFERED=1 PATH=/opt/venv/bin:/usr/local/bin:/usr/bin",
        {
            f"{APP}/run.sh": rf"""#!/bin/bash
export MODEL="/srv/app/tiny"
export VLLM_API_KEY="{PLAIN_KEY}"
CARDS=$(nvidia-smi --query-gpu=index --format=csv,noheader,nounits | wc -l)
echo "Found $CARDS"
python3 -m vllm.entrypoints.openai.api_server \
    --host 0.0.0.0 \
    --port <PORT> \
    --model $MODEL \
    --api-key $VLLM_API_KEY \
    --tensor-parallel-size $CARDS \
    --gpu-memory-utilization 0.95
"""
        },
        engine="vllm",
        key=PLAIN_KEY,
    ),
    "vllm-behind-python": Setup(
        "User=llm\nExecStart=/opt/venv/bin/python /srv/app/launch.py --model /srv/app/tiny "
        "--port <PORT> --max-model-len 512 --gpu-memory-utilization 0.9",
        {
            f"{APP}/launch.py": """#!/usr/bin/env python3
import subprocess
import sys

command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", *sys.argv[1:]]
print("Starting", *command, file=sys.stderr)
sys.exit(subprocess.run(command).returncode)
"""
        },
        engine="vllm",
    ),
    "vllm-command-in-an-array": script(
        r"""#!/usr/bin/env bash
set -euo pipefail
ACTION="${1:-}"
TOP="$(cd "$(dirname "${BASH_SOURCE[0]}")/../app" && pwd)"
VLLM_BIN="$TOP/.venv/bin/vllm"
PID_FILE="$TOP/logs/vllm.pid"
LOG_FILE="$TOP/logs/vllm.log"
MODEL_PATH="${VLLM_MODEL_PATH:-$TOP/tiny}"
PORT="${VLLM_PORT:-<PORT>}"
SHARE="${VLLM_GPU_MEMORY_UTILIZATION:-0.85}"
NAME="${VLLM_SERVED_MODEL_NAME:-}"
if [ -z "$NAME" ]; then
  NAME="$(basename "$MODEL_PATH")"
fi
MANAGED=false
if systemctl status vllm.service >/dev/null 2>&1; then
  MANAGED=true
fi

start() {
  if [ "$MANAGED" = "true" ]; then
    systemctl start vllm.service
    return
  fi
  mkdir -p "$TOP/logs"
  if [ -f "$PID_FILE" ]; then
    local old
    old="$(cat "$PID_FILE")"
    if kill -0 "$old" 2>/dev/null; then
      exit 0
    else
      rm -f "$PID_FILE"
    fi
  fi
  cmd=(
    "$VLLM_BIN" serve "$MODEL_PATH"
    --host 0.0.0.0
    --port "$PORT"
    --gpu-memory-utilization "$SHARE"
  )
  if [ -n "$NAME" ]; then
    cmd+=(--served-model-name "$NAME")
  fi
  nohup "${cmd[@]}" >>"$LOG_FILE" 2>&1 &
  echo $! >"$PID_FILE"
}
stop() {
  [ ! -f "$PID_FILE" ] || kill "$(cat "$PID_FILE")" || true
  rm -f "$PID_FILE"
  pkill -9 -f "vllm serve" || true
}
restart() {
  stop
  start
}
case "$ACTION" in
  start) start ;;
  stop) stop ;;
  restart) restart ;;
  *) exit 1 ;;
esac
""",
        start="/srv/app/run.sh start",
        unit="Type=forking\nPIDFile=/srv/app/logs/vllm.pid\nExecStop=/srv/app/run.sh stop",
        prepare="ln -s /opt/venv .venv",
        engine="vllm",
    ),
    "ollama-with-a-home": Setup(
        """
Type=simple
Environment="HOME=/home/llm"
Environment="OLLAMA_HOST=0.0.0.0:<PORT>"
Environment="OLLAMA_ORIGINS=http://localhost:8080"
ExecStart=/opt/ollama/bin/ollama serve
User=llm
Group=llm
""",
        engine="ollama",
    ),
    "ollama-checked-before-its-start": Setup(
        """
ExecStart=/usr/local/bin/ollama serve
User=llm
Restart=always
Environment=INSTANCE=1 CARD=0
Environment="OLLAMA_ORIGINS=*"
Environment="OLLAMA_HOST=127.0.0.1:<PORT>"
Environment="CUDA_VISIBLE_DEVICES=0"
Environment="PATH=/root/bin:/usr/local/bin:/usr/bin:/snap/bin"
ExecStartPre=/bin/bash -c '[[ -n "${INSTANCE}" && -n "${CARD}" ]] || (echo "not set"; exit 1)'
""",
        engine="ollama",
    ),
}

THIRD = {
    "waits-for-its-model": script(
        r"""#!/usr/bin/env bash
set -euo pipefail
if [ "${LLM_OFF:-0}" = "1" ]; then exit 0; fi
FOLDER="${FOLDER:-/srv/app/}"
FILE="${FILE:-chat.gguf}"
LLAMA_PORT="${LLAMA_PORT:-<PORT>}"
LLAMA_CTX_SIZE="${LLAMA_CTX_SIZE:-512}"
WEIGHTS="${FOLDER%/}/${FILE}"
say() {
  echo "[llm] $*"
}
probe="${FOLDER%/}/.probe.$$"
if ! : > "${probe}" 2>/dev/null; then say "cannot write"; exit 1; fi
rm -f "${probe}"
limit=$(( $(date +%s) + 60 ))
while [ ! -f "${WEIGHTS}" ]; do
  [ "$(date +%s)" -lt "$limit" ] || exit 1
  sleep 5
done
last=-1; steady=0
while [ $steady -lt 3 ]; do
  size=$(stat -c%s "${WEIGHTS}" 2>/dev/null || echo 0)
  if [ "$size" -eq "$last" ]; then steady=$((steady+1)); else steady=0; last="$size"; fi
  sleep 0.2
done
BIN=$(which llama-server 2>/dev/null || echo "")
if [ -z "$BIN" ] && [ -f "/app/llama-server" ]; then
    BIN="/app/llama-server"
fi
export LD_LIBRARY_PATH="/app:${LD_LIBRARY_PATH:-}"
exec "$BIN" \
  --model "${WEIGHTS}" \
  --host 0.0.0.0 \
  --port "${LLAMA_PORT}" \
  --ctx-size "${LLAMA_CTX_SIZE}" \
  --parallel 1 \
  ${LLAMA_ARGS:-}
""",
        setting="LLAMA_CTX_SIZE:-1024",
    ),
    "as-root": Setup(
        r"""
ExecStart=/srv/app/build/bin/llama-server \
    --model /srv/app/chat.gguf \
    --gpu-layers 99 \
    --ctx-size 512 \
    --host 0.0.0.0 \
    --port <PORT> \
    --alias small-v2 \
    --parallel 2 \
    --flash-attn on
Restart=on-failure
""",
        slots=2,
    ),
    "a-users-unit": Setup(
        r"""
ExecStart=/usr/local/bin/llama-server --model %h/chat.gguf \
    --n-gpu-layers 99 --flash-attn on --cache-type-k q8_0 --cache-type-v q8_0 \
    --ctx-size 512 --parallel 1 --jinja --host 0.0.0.0 --port <PORT>
Restart=on-failure
""",
        prepare="ln -sf /srv/app/chat.gguf /home/limited",
        user_scope=True,
    ),
    "under-its-old-name": Setup(
        r"""
User=llm
WorkingDirectory=/srv/app
ExecStart=/srv/app/bin/server -m /srv/app/chat.gguf -c 512 --host 0.0.0.0 --port <PORT> \
    --parallel 2 --cont-batching
Restart=on-failure
""",
        prepare="mkdir bin; ln -s ../build/bin/llama-server bin/server",
        slots=2,
    ),
    "with-a-library-path": Setup(
        r"""
User=llm
Environment=LD_LIBRARY_PATH=/usr/local/cuda/lib64
ExecStart=/srv/app/build/bin/llama-server \
  -m /srv/app/chat.gguf \
  --alias small --host 0.0.0.0 --port <PORT> \
  -ngl 99 --n-cpu-moe 24 -fa on -t 1 -c 512 \
  --cache-type-k q8_0 --cache-type-v q8_0 --jinja
Restart=on-failure
"""
    ),
    "vllm-in-a-users-unit": Setup(
        r"""
Environment=VLLM_USE_DEEP_GEMM=0
Environment=PATH=%h/venv/bin:/usr/local/bin:/usr/bin:/bin
ExecStart=%h/venv/bin/vllm serve /srv/app/tiny --host 127.0.0.1 --port <PORT> \
    --max-model-len 512 --gpu-memory-utilization 0.9
Restart=on-failure
""",
        prepare="ln -sfn /opt/venv /home/limited/venv",
        engine="vllm",
        user_scope=True,
    ),
    "vllm-with-a-token": Setup(
        rf"""
User=root
Environment="HF_TOKEN={PLAIN_KEY}"
ExecStart=/opt/venv/bin/python3 -m vllm.entrypoints.openai.api_server \
    --model /srv/app/tiny \
    --host 0.0.0.0 \
    --port <PORT> \
    --tensor-parallel-size 2 \
    --max-model-len 512 \
    --gpu-memory-utilization 0.9
Restart=always
""",
        engine="vllm",
    ),
    "vllm-model-as-an-argument": script(
        r"""#!/bin/bash
source /srv/app/activate
MODEL="$1"
shift
GIVEN="$@"
MORE=""
python -m vllm.entrypoints.openai.api_server \
    --model "$MODEL" \
    --port <PORT> \
    --gpu-memory-utilization 0.9 \
    ${MORE} \
    ${GIVEN}
""",
        start="/srv/app/run.sh /srv/app/tiny",
        files={f"{APP}/activate": 'export VIRTUAL_ENV=/opt/venv\nPATH="$VIRTUAL_ENV/bin:$PATH"\n'},
        engine="vllm",
    ),
    "ollama-in-a-project": Setup(
        """
ExecStart=/opt/ollama/bin/ollama serve
User=llm
Restart=always
Environment="PATH=/opt/ollama/bin:$PATH"
Environment="OLLAMA_HOST=127.0.0.1:<PORT>"
Environment="OLLAMA_MODELS=/home/llm/.ollama/models"
""",
        engine="ollama",
    ),
    "ollama-with-an-override": Setup(
        'ExecStart=/usr/local/bin/ollama serve\nUser=llm\nEnvironment="PATH=/usr/bin:/bin"',
        {
            "/etc/systemd/system/public.service.d/override.conf": "[Service]\n"
            'Environment="OLLAMA_HOST=0.0.0.0:<PORT>"\nEnvironment="OLLAMA_ORIGINS=*"\n'
        },
        engine="ollama",
    ),
}

OWNERS = {
    "variables-in-the-unit": script(
        """#!/bin/bash
set -eu
TOKENS="${CHAT_TOKENS:-4096}"  # for all slots
exec ./build/bin/llama-server -m chat.gguf --port "${CHAT_PORT:-80}" -c "$TOKENS" -t 1 "$@"
""",
        start=f"/srv/app/run.sh --api-key {PLAIN_KEY}",
        unit='Environment="CHAT_PORT=<PORT>"\nEnvironment="CHAT_TOKENS=512"',
        key=PLAIN_KEY,
        setting='Environment="CHAT_TOKENS=1024"',
    ),
    "linked-profile": Setup(
        "WorkingDirectory=%h\nExecStart=/srv/app/run.sh 0",
        {
            f"{APP}/run.sh": """#!/bin/bash
set -euo pipefail
PROFILES="$HOME/../../srv/app"
CHOSEN="$PROFILES/chosen.env"
[[ ! -f $PROFILES/shared.env ]] || source "$PROFILES/shared.env"
source "$CHOSEN"
TOKENS="${TOKENS:-4096}"
words=(-m "$WEIGHTS" --port "${LISTEN:-80}" -c "$TOKENS" -ngl "${1:-all}" -np 1)
[[ -z ${MORE:-} ]] || { more=($MORE); words+=("${more[@]}"); }
exec /srv/app/build/bin/llama-server "${words[@]}"
""",
            f"{APP}/shared.env": "LISTEN=<PORT>\n",
            f"{APP}/small.env": 'WEIGHTS=/srv/app/chat.gguf\nTOKENS=512\nMORE="-t 1 --metrics"\n',
        },
        prepare="ln -s small.env chosen.env",
        setting="\nTOKENS=1024\n",
        user_scope=True,
    ),
    "the-engines-own-variables": Setup(
        f"""
User=llm
Environment=LLAMA_ARG_MODEL=/srv/app/chat.gguf LLAMA_ARG_PORT=<PORT>
Environment=LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_THREADS=1
ExecStart=/srv/app/build/bin/llama-server --api-key {PLAIN_KEY}
""",
        key=PLAIN_KEY,
        setting="LLAMA_ARG_CTX_SIZE=1024 LLAMA_ARG_THREADS=1",
    ),
}
"""Not from a search: the places in which owners keep a setting."""

SETUPS = {**FIRST, **SECOND, **THIRD, **OWNERS}
