# Every process's command and place. The controller knows which of them are servers.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/secrets.sh"

describe_process() { # PID: its parent, its cgroups and its arguments, each ending in NUL
    local ARGV=() SECRETS=() TAGS=() cgroups=''
    { mapfile -d '' -n 1000 ARGV <"/proc/$1/cmdline" && read -r -d '' cgroups <"/proc/$1/cgroup"; } 2>/dev/null
    ((${#ARGV[@]})) && read_stat "$1" || return
    note_secrets "${ARGV[@]}"
    printf '%s\0' "${STAT[1]}" "$cgroups"
    print_redacted "${ARGV[@]}"
}

main() {
    local folder
    for folder in /proc/[0-9]*; do
        section "${folder##*/}" describe_process "${folder##*/}"
    done
}
