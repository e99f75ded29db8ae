# A host and its services, within BUDGET hundredths of a second. Each of SERVICES is one service's
# own block of settings; see fleet.service.inspect.
#% include "service/all.sh"
#% include "lib/gpus.sh"
#% include "lib/windows.sh"
#% include "service/host.sh"
#% include "service/state.sh"
#% include "service/file_times.sh"
#% include "service/memory_limits.sh"
#% include "service/server.sh"

# The command may be stuck in a driver or on a dead mount, so only its output is waited for.
within() { # PERCENT COMMAND...
    local ALLOWED
    allow "$1"
    timeout "$ALLOWED" cat < <("${@:2}" 2>/dev/null)
}

# Jobs run side by side, and dd holds the output of each until its turn to be printed.
start_job() { # COMMAND...
    local output
    exec {output}< <(exec 2>/dev/null && within 100 "$@" | dd obs=4M status=none)
    OUTPUTS+=("$output")
}

inspect_host() {
    local number output OUTPUTS=() IN_WINDOW=''
    clock
    DEADLINE=$((NOW + BUDGET)) GPU_TIMEOUT=$((BUDGET > 2800 ? 15 : BUDGET / 200 + 1))
    lock_holder >/dev/null && IN_WINDOW=1
    start_job report_cards
    for number in "${!SERVICES[@]}"; do start_job report_service "$number"; done
    report_windows
    section clock printf '%(%s)T'
    section disk free_space /
    section listening listening_sockets
    for output in "${OUTPUTS[@]}"; do cat <&"$output"; done
    # Last, so that fleet's own work is not taken for the host's load.
    [[ -z $STATE ]] || report_room
    # A window that opened meanwhile explains whatever the jobs saw.
    [[ -z $IN_WINDOW ]] && lock_holder >/dev/null && report_windows
    return 0
}

main() {
    if [[ -n ${ROOT_JOB:-} ]]; then
        report_service "$ROOT_JOB"
        exit 0
    fi
    # Without curl, every server would look unreachable.
    if [[ -n $NEEDS_CURL ]] && ! hash curl 2>/dev/null; then
        echo 'curl is not installed.' >&2
        return 1
    fi
    # In one piece: each write is a packet, which costs the controller more than its content does.
    inspect_host | dd obs=4M status=none
}
