# Processes, read from /proc. Needs base.sh.

SHELL_NAME='(ba|da|a|k|z)?sh'

read_stat() { # PID: sets STAT to the fields after the name; STAT[0] is the state
    local line=''
    { read -r -d '' line <"/proc/$1/stat"; } 2>/dev/null
    # shellcheck disable=SC2206 # The fields are numbers and one letter.
    STAT=(${line##*) })
    ((${#STAT[@]} > 21))
}

# A zombie counts while other threads are still giving its memory back.
is_alive() { # PID [START_TIME]
    read_stat "$1" && [[ ${STAT[0]} != Z || ${STAT[17]} -gt 1 ]] &&
        [[ ${2:-${STAT[19]}} == "${STAT[19]}" ]]
}

any_alive() { # PID...
    local pid
    for pid; do is_alive "$pid" && return; done
    return 1
}

await_exit() { # HUNDREDTHS PID...
    clock
    local deadline=$((NOW + $1))
    while any_alive "${@:2}"; do
        before "$deadline" || return 1
        nap 0.01
    done
}

pids_where() { # FILE GREP_ARGUMENT...: the processes whose /proc/PID/FILE matches
    LC_ALL=C timeout -k 1 5 grep -ls "${@:2}" /proc/[0-9]*/"$1" | cut -d / -f 3
}

session_pids() { # SESSION
    pids_where stat -E "\) . [0-9]+ [0-9]+ $1 [^)]*\$"
}

child_pids() { # PID...
    local IFS='|'
    pids_where stat -E "\) . ($*) [^)]*\$"
}

tree_pids() { # PID...: these and all their descendants
    local generation=("$@")
    while ((${#generation[@]})); do
        printf '%s\n' "${generation[@]}"
        mapfile -t generation < <(child_pids "${generation[@]}")
    done
}

named_pids() { # NAME: the kernel keeps its first 15 bytes
    pids_where comm -xF -e "${1:0:15}"
}

cgroup_pids() { # CGROUP
    local mount
    for mount in /sys/fs/cgroup{,/unified,/systemd}; do
        [[ -r $mount$1/cgroup.procs ]] || continue
        grep -rhsx --include=cgroup.procs '[1-9][0-9]*' "$mount$1"
        return
    done
    return 1
}

# shellcheck disable=SC2120
listening_sockets() { # [PID]: "ADDRESS PORT INODE" for each in its network, the first two in hexadecimal
    sed -nE 's/^ *[0-9]+: ([0-9A-F]+):([0-9A-F]{4}) \S+ 0A( +\S+){5} +([0-9]+).*/\1 \2 \4/p' \
        "/proc/${1:-self}"/net/tcp{,6} 2>/dev/null
}

listener_pids() { # PORT
    local port inode
    while read -r _ port inode; do
        ((16#$port != $1)) || socket_holders "$inode" /proc/[0-9]*
    done < <(listening_sockets)
}

socket_holders() { # INODE_PATTERN FOLDER...: the pids of those among these folders of /proc
    local folders=("${@:2}")
    timeout -k 1 10 ls -l "${folders[@]/%//fd/}" /dev/null 2>/dev/null |
        sed -nE "/^\/proc\/[0-9]+\/fd/h; /socket:\[($1)\]/{g; s/[^0-9]//gp}"
}

# A mapped model's pages are cache, which the kernel already counts as available.
private_kib() { # PID...
    local pid
    for pid; do
        sed -nE 's/^RssAnon:\s*([0-9]+) kB/\1/p' "/proc/$pid/status" 2>/dev/null
    done
    return 0
}

cpu_ticks() { # PID...: "ALL BUSY THEIRS", since boot
    local user nice system idle waiting irq soft steal pid theirs=0
    read -r _ user nice system idle waiting irq soft steal _ </proc/stat
    for pid; do
        read_stat "$pid" && theirs=$((theirs + STAT[11] + STAT[12]))
    done
    local busy=$((user + nice + system + irq + soft + steal))
    echo "$((busy + idle + waiting)) $busy $theirs"
}
