# All that an audit asks of a host, within BUDGET hundredths of a second. Read-only.
# Each of SERVICES is one service's own block of settings; see fleet.audit.request.
#% include "lib/all.sh"
#% include "lib/gpus.sh"
#% include "lib/windows.sh"
#% include "audit/files.sh"
#% include "audit/server.sh"
#% include "audit/service.sh"

allow() { # PERCENT of the budget: sets ALLOWED to those seconds, or to what is left of them
    clock
    local share=$((BUDGET * $1 / 100)) left=$((DEADLINE - NOW))
    ((left < share)) && share=$left
    ((share > 0)) || share=1
    printf -v ALLOWED '%d.%02d' $((share / 100)) $((share % 100))
}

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

free_space() { # PATH...: "MIB MOUNT" for each
    timeout -s KILL 5 df --block-size=1M --output=avail,target -- "$@" 2>/dev/null
}

audit_gpus() {
    report_gpus
    section gpu-end true
}

audit_host() {
    local number output OUTPUTS=() IN_WINDOW=''
    clock
    DEADLINE=$((NOW + BUDGET)) GPU_TIMEOUT=$((BUDGET / 200 + 1))
    lock_holder >/dev/null && IN_WINDOW=1
    start_job audit_gpus
    for number in "${!SERVICES[@]}"; do start_job audit_service "$number"; done
    report_windows
    section clock printf '%(%s)T'
    section disk free_space /
    for output in "${OUTPUTS[@]}"; do cat <&"$output"; done
    # A window that opened meanwhile explains whatever the jobs saw.
    [[ -z $IN_WINDOW ]] && lock_holder >/dev/null && report_windows
    return 0
}

main() {
    if [[ -n ${ROOT_JOB:-} ]]; then
        audit_service "$ROOT_JOB"
        exit
    fi
    # Without curl, every server would look unreachable.
    if ((${#SERVICES[@]})) && ! hash curl 2>/dev/null; then
        echo 'curl is not installed.' >&2
        return 1
    fi
    # In one piece: each write is a packet, which costs the controller more than its content does.
    audit_host | dd obs=4M status=none
}
