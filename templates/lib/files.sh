# What identifies a file without reading all of it; see fleet.host.files.

identify() { # PATH
    [[ -r $1 ]] && stat -L --printf '%s %Y ' -- "$1" || return
    if [[ -d $1 ]]; then
        (cd -- "$1" && stat -L -c '%n %s %Y' -- *)
    else
        head -c 4M -- "$1" && tail -c 4M -- "$1"
    fi 2>/dev/null | sha256sum
}

identify_file() { # FOLDER PATH: as the service's user sees it
    # shellcheck disable=SC2016 # For the inner shell.
    timeout -k 1 30 "${AS_SERVICE[@]}" "$BASH" --norc -c \
        "$(declare -f identify)"'; cd -- "$1" && identify "$2"' - "$1" "$2"
}

digest() { # FILE: its SHA-256, or "absent"
    if [[ -e $1 ]]; then sha256sum <"$1" | cut -c 1-64; else echo absent; fi
}

is_gone() { # PATH: it is missing, rather than out of this account's sight
    local path=$1
    [[ ! -e $path ]] || return 1
    until [[ -z $path || -e $path ]]; do path=${path%/*}; done
    [[ -x ${path:-/} ]]
}

both_ends() { # FILE [WRAPPER...]: a long log has its ledger at the top and its death at the end
    if (($("${@:2}" stat -L -c %s -- "$1") <= 2097152)); then
        "${@:2}" head -c 2M -- "$1"
    else
        "${@:2}" head -c 1M -- "$1" && printf '\n[...]\n' && "${@:2}" tail -c 1M -- "$1"
    fi
}
