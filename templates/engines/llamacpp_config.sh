#!/bin/sh
# Usage: SYSTEM_CONFIG run COMMAND..., or SYSTEM_CONFIG list KEYS
# llama.cpp applies its config.ini files before any flag, and empties the log that one names.
# `run` gives COMMAND copies without the keys that act when they are read, or else ends with 75.

acting='log-file|log-prompts-dir|rpc|LLAMA_ARG_(LOG_FILE|RPC)'
# These may name the remote devices, which the check will not have.
placing='dev|device|ot|override-tensor|LLAMA_ARG_(DEVICE|OVERRIDE_TENSOR)'

tool() { PATH=$PATH:/usr/bin:/bin command "$@"; }

lines() { # FILE
    [ -f "$1" ] && [ -r "$1" ] && tool tr '\r' '\n' <"$1"
}

sets() { # KEYS FILE
    lines "$2" | tool grep -aqE "^($1)[[:blank:]]*="
}

copy() { # FILE COPY
    lines "$1" | tool sed -E "/^($acting)[[:blank:]]*=/d" >"$2"
}

give_up() {
    echo "fleet: unchecked: $1"
    exit 75
}

system=$1 action=$2
shift 2
folder=${XDG_CONFIG_HOME:-${HOME:-$(tool getent passwd "$(tool id -u)" | tool cut -d: -f6)}/.config}
user=$folder/llama.cpp/config.ini
if [ "$action" = list ]; then
    for file in "$system" "$user"; do
        echo 'fleet: file'
        lines "$file" | tool grep -aE "^(\[|($1)[[:blank:]]*=)"
    done
    exit 0
fi
sets "$acting" "$system" || sets "$acting" "$user" || exec "$@"
if sets 'rpc|LLAMA_ARG_RPC' "$system" || sets 'rpc|LLAMA_ARG_RPC' "$user"; then
    acting="$acting|$placing"
fi

copies=$(tool mktemp -d) || give_up "its config.ini cannot be copied, and reading it may empty a log"
trap 'tool rm -rf -- "$copies"' EXIT
trap 'exit 143' HUP INT TERM

if sets "$acting" "$user"; then
    tool mkdir -p "$copies/home/llama.cpp" && copy "$user" "$copies/home/llama.cpp/config.ini" ||
        give_up "$user cannot be copied, and reading it may empty a log"
    # Vulkan finds its drivers there too.
    [ ! -d "$folder/vulkan" ] || tool ln -s "$folder/vulkan" "$copies/home/"
    export XDG_CONFIG_HOME="$copies/home"
fi
if sets "$acting" "$system"; then
    copy "$system" "$copies/system" || give_up "$system cannot be copied, and reading it may empty a log"
    # Root keeps its rights to other users' files only outside a user namespace.
    for how in -m -rm ''; do
        [ -n "$how" ] || give_up "reading $system may empty a log, and no namespace can hide it"
        tool unshare "$how" mount --bind "$copies/system" "$system" 2>/dev/null && break
    done
    # shellcheck disable=SC2016 # For the inner shell.
    tool unshare "$how" /bin/sh -c 'mount --bind "$1" "$2" && PATH=$3 && shift 3 && exec "$@"' \
        sh "$copies/system" "$system" "$PATH" "$@"
else
    "$@"
fi
