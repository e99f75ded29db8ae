# The service itself as the subject of await_ready. RUN names the run that is waited for. On trial
# (TOKEN_S is set) it gets one chance to give a token; otherwise it is asked until the deadline.
#% include "lib/ready.sh"

RUN='' TOKEN_S='' LOG_START=0 LOG_MARK='' READY_AT=''

load_production() { # sets PRODUCTION_PIDS and API_KEY
    mapfile -t PRODUCTION_PIDS < <(runtime pids)
    find_api_key "${PRODUCTION_PIDS[@]}" || guess_api_key
}

service_has_died() { # POLLS
    (($1 % 5 == 0)) || return 1
    runtime has_died "$1" || [[ $(runtime run_id) != "$RUN" ]] && return 0
    return 1
}

service_is_ready() { # DEADLINE: sets READY_AT
    [[ $(runtime state) == active ]] || return 1
    [[ -n $URL ]] || return 0
    WHY=no-token
    if gives_proof "$1"; then
        READY_AT=${EPOCHREALTIME:-}
        WHY='port-taken'
        holds_its_port && return 0
        return 1
    fi
    [[ -z $TOKEN_S ]] || return 2
    return 1
}

# Whoever takes over has no API key yet, and a restarted server may have a new one.
gives_proof() { # DEADLINE
    local tried=$API_KEY models=${WANTED:-}
    [[ -z ${IDENTITY:-} || -n $TOKEN_S ]] || models=$(<"$DIR/$IDENTITY")
    local proof=(behind_users "${TOKEN_S:-60}" "$1" generates_token "$1" "$models")
    "${proof[@]}" && return 0
    unset -v BASE_ENVIRONMENT
    load_production
    [[ $API_KEY != "$tried" ]] && "${proof[@]}" && return 0
    # An operator who repairs or restarts may have done away with a model that no longer loads.
    [[ -n ${REPAIRING:-}${ANY_MODEL:-} && -n $MANY_MODELS ]] && loaded_models >"$DIR/loaded" && mv -fT -- "$DIR/loaded" "$DIR/$IDENTITY"
    return 1
}

# A request that ran out of time in the queue of a server's users is sent again, with all that is left.
behind_users() { # SECONDS DEADLINE FUNCTION ARGUMENT...: FUNCTION takes its seconds first
    local CLIENTS seconds=$1 began
    clock
    began=$NOW
    [[ -n $TOKEN_S ]] || ((NOW + seconds * 100 < $2 + 500)) || seconds=$((($2 > NOW ? $2 - NOW : 0) / 100 + 5))
    "$3" "$seconds" "${@:4}" && return 0
    ! before $((began + seconds * 100 - 5)) && before "$2" || return 1
    mapfile -t PRODUCTION_PIDS < <(runtime pids)
    count_clients "${PRODUCTION_PIDS[@]}"
    ((CLIENTS > 0)) && "$3" $((($2 - NOW) / 100 + 1)) "${@:4}" && return 0
    return 1
}

# Somebody else may have taken the port, and would answer in the server's place. That is known only
# of a service that listens itself, rather than through a proxy, a socket unit or a container's daemon.
holds_its_port() {
    local own holders
    [[ -n ${LISTENS_ITSELF:-} || -s ${DIR:-}/listeners ]] || return 0
    holders=$(listener_pids "$PORT")
    [[ -n $holders ]] && own=$(runtime pids) || return 0
    printf '%s\n' "$holders" | grep -qxF -e "${own:-none}" && return 0
    return 1
}

# A log file may hold earlier boots. This notes where it ends before a start.
mark_log() {
    LOG_START=0
    commands_mark_log
    [[ -n $BOOT_LOG ]] && LOG_START=$(read_log_file stat -L -c %s) && LOG_MARK=$(log_before_start) || LOG_START=0
} 2>/dev/null

log_before_start() { # a checksum, which changes once the file has been emptied or moved aside
    read_log_file tail -c "+$((LOG_START > 4096 ? LOG_START - 4096 : 1))" | head -c $((LOG_START > 4096 ? 4096 : LOG_START)) | cksum
}

read_log_file() { # COMMAND...: as the service's user, who may have put a link in its place
    timeout -k 1 10 "${AS_SERVICE[@]}" "$@" -- "$BOOT_LOG"
}

service_log() { # of this boot, with nothing of its users'
    whole_service_log | without_requests
}

whole_service_log() { # from its file, or else from its runtime
    local size=0 start=$LOG_START
    [[ -z $BOOT_LOG ]] || size=$(read_log_file stat -L -c %s)
    ((start == 0)) || [[ $(log_before_start) == "$LOG_MARK" ]] || start=0
    if ((size <= start)); then
        runtime log "$RUN" | tail -n 5000
    elif ((size - start <= 2097152)); then
        read_log_file tail -c "+$((start + 1))"
    else
        read_log_file tail -c "+$((start + 1))" | head -c 1M
        printf '\n[...]\n' && read_log_file tail -c 1M
    fi
} 2>/dev/null
