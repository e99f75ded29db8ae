# One arm, from its boot to the end of its last process.

ARM='' BETWEEN_ARMS='' ENDING='' SERVER='' SERVER_PIDS=()

run_arm() { # N
    local kills KILLS status='' leaving='' GRACE_CS=500
    OUT=$DIR/evidence/$1 OWN=$DIR/arms/$1/own SERVER='' PRODUCTION_KEY=$API_KEY
    before "$DEADLINE" || cut_short budget
    has_space || cut_short disk-full
    use_endpoint "$1"
    ARM_PORT=${ARM_PORTS[$1 - 1]}
    await_idle_gpus
    (: <>"/dev/tcp/127.0.0.1/$ARM_PORT") 2>/dev/null && cut_short port-taken
    count_kills
    kills=$KILLS
    ENDING='' BETWEEN_ARMS=''
    event arm "$1" boot
    boot_arm "$1"
    if await_boot; then
        event arm "$1" ready
        mapfile -t SERVER_PIDS < <(arm_pids)
        find_server "${SERVER_PIDS[@]}"
        find_api_key "${SERVER_PIDS[@]}" || API_KEY=$PRODUCTION_KEY
        is_container_arm "$1" || note_command >"$OUT/argv"
        measure "$1"
        # A server that has just dropped a request may need a moment to finish dying.
        [[ $ENDING == served ]] && ! is_healthy && await_exit 100 "${SERVER:-$ARM}"
        [[ $ENDING == served ]] && ! arm_runs && ENDING=died
    fi
    if [[ $ENDING == died ]] && await_exit 20 "$ARM"; then
        wait "$ARM"
        status=$?
    fi
    # The server winds down while the checks below are made.
    [[ $ENDING == served && -n $SERVER && " ${SERVER_PIDS[*]} " == *" $SERVER "* ]] &&
        kill -TERM "$SERVER" 2>/dev/null && leaving=$SERVER
    [[ $ENDING == budget ]] && cut_short budget
    # An arm whose evidence could not be written has no result.
    has_space && [[ $ENDING != disk-full ]] || cut_short disk-full
    [[ -z $BESIDE ]] && runtime is_started && cut_short intruder
    [[ $ENDING == served ]] || require_containers
    count_kills
    : >"$DIR/measured.$1"
    event arm "$1" end "$ENDING" "${status:--}" $((KILLS - kills))
    [[ -z $leaving ]] || await_exit 20 "$leaving"
    end_arm "$GRACE_CS" || cut_short unkillable
    BETWEEN_ARMS=1
    keep_shared_log "$1"
    release_private_writes "$1"
    API_KEY=$PRODUCTION_KEY
}

prepare_arms() { # N...: before the stop, so that every arm runs from one snapshot
    local arm
    [[ -d $DIR/arms ]] || { mkdir -m 711 -- "$DIR/arms" && disarm_killers; } || return
    if ! is_container_arm 1; then
        [[ -z $SANDBOXED ]] || load_service enter
        find_private_folders
        leave_service
        ALIAS=()
    fi
    for arm; do
        # What an arm that was cut short has left.
        rm -rf --one-file-system -- "$DIR/arms/$arm" "$DIR/evidence/$arm" && prepare_arm "$arm" || return
    done
}

prepare_arm() { # N
    local own=$DIR/arms/$1/own ARM_PORT=${ARM_PORTS[$1 - 1]} ARGV ENVIRONMENT COPIES
    mkdir -m 711 -- "${own%/*}" && mkdir -- "$own" "$DIR/evidence/$1" && : >"$DIR/evidence/$1/console.log" &&
        load_launch "$1" && write_copies || return
    ((${#AS_USER[@]} == 0)) || chown -R -- "$SERVICE_UID" "$own"
    BINDS=() ENTER=()
    is_container_arm "$1" || make_writes_private "$1"
    runtime prepare_arm "$1" && { ! is_container_arm "$1" || prepare_container_arm "$1"; }
}

# A script that ends the old server by name would end its neighbours too.
disarm_killers() {
    local name
    mkdir -m 755 -- "$DIR/arms/bin" || return
    for name in pkill killall systemd-notify; do
        install -m 755 <(printf '#!/bin/sh\n') "$DIR/arms/bin/$name" || return
    done
    install -m 755 <(printf '#!/bin/sh\nexit 1\n') "$DIR/arms/bin/fuser" || return
    # sudo has a PATH of its own.
    name=$(type -P sudo) || return 0
    # shellcheck disable=SC2016 # For that script.
    install -m 755 <(printf '#!/bin/sh\ncase " $* " in *[\\ /]pkill\\ * | *[\\ /]killall\\ *) exit ;; *[\\ /]fuser\\ -* | *[\\ /]fuser\\ [0-9/]*) exit 1 ;; esac\nexec %q "$@"\n' "$name") "$DIR/arms/bin/sudo"
}

has_space() {
    printf '%65536s' '' >"$DIR/space" && : >"$DIR/space"
} 2>/dev/null

count_kills() { # sets KILLS to the processes that the kernel has killed for memory
    local counters=''
    read -r -N 65536 counters </proc/vmstat
    [[ $counters =~ oom_kill\ ([0-9]+) ]] && KILLS=${BASH_REMATCH[1]} || KILLS=0
}

boot_arm() { # N
    local start=(runtime run_arm)
    if is_container_arm "$1"; then
        start=(run_container_arm)
        mv -T -- "${OWN%/*}"/container{.waiting,} 2>/dev/null || { : >"${OWN%/*}/container" && sync -- "${OWN%/*}"; } ||
            cut_short disk-full
    fi
    : >"${OWN%/*}/began"
    (
        trap - HUP INT QUIT TERM PIPE USR1
        "${start[@]}" "$1"
    ) >>"$OUT/console.log" 2>&1 9>&- &
    ARM=$!
    announce arm "$ARM"
}

run_as_process() { # N: for a runtime that cannot start the arm itself
    local ARGV ENVIRONMENT COPIES
    load_launch "$1"
    # When memory runs out, the kernel should choose the arm and nobody else's process.
    echo 1000 >/proc/self/oom_score_adj
    adopt_limits 2>/dev/null
    ARM_MARK=FLEET_RUN=${DIR##*/}
    export "${ARM_MARK?}"
    ulimit -S -x "$LIMIT_MARK"
    entering "$1"
    exec_launch setsid "${ENTER[@]}"
}

adopt_limits() {
    local name limits=() limit self=$BASHPID
    for name in AS CORE DATA MEMLOCK NICE NOFILE NPROC RTPRIO STACK; do
        limit=${PROPERTY[Limit${name}Soft]:-}:${PROPERTY[Limit$name]:-}
        [[ $limit == : ]] || limits+=("--${name,,}=${limit//infinity/unlimited}")
    done
    # Only root may raise a limit. Anybody else gets those that are allowed.
    ((${#limits[@]} == 0)) || prlimit --pid "$self" "${limits[@]}" ||
        for limit in "${limits[@]}"; do prlimit --pid "$self" "$limit"; done
    [[ ${PROPERTY[Nice]:-0} == 0 ]] || renice "${PROPERTY[Nice]}" -p "$self" >/dev/null
    limit=${PROPERTY[CPUAffinity]:-}
    [[ -z $limit ]] || taskset --cpu-list --pid "${limit// /,}" "$self" >/dev/null
    umask "${PROPERTY[UMask]:-$OPERATOR_UMASK}"
}

# A script may outlive its server, to restart it or to follow its log. So the server is watched too.
find_server() { # PID...: sets SERVER to the newest of these that was given the arm's port
    local pid ARGV ENVIRONMENT newest=0
    for pid; do
        read_process "$pid" && [[ " ${ARGV[*]} " == *" --port"[\ =]"$ARM_PORT "* ]] && read_stat "$pid" || continue
        ((STAT[19] < newest)) || SERVER=$pid newest=${STAT[19]}
    done
}

note_command() { # of the server as it really runs, one word a line, with \n for a line break
    local ARGV ENVIRONMENT word
    [[ -n $SERVER ]] && read_process "$SERVER" || return 0
    while IFS= read -r -d '' word; do
        word=${word//\\/\\\\}
        printf '%s\n' "${word//$'\n'/\\n}"
    done < <(print_redacted "${ARGV[@]}")
}

look_for_server() {
    local pids
    mapfile -t pids < <(pids_where cmdline -zxE "(--port=)?$ARM_PORT")
    find_server "${pids[@]}"
    # A script that was given the port may yet hand it on, and end.
    [[ ! /proc/$SERVER/exe -ef $BASH && ! /proc/$SERVER/exe -ef /bin/sh ]] || SERVER=''
}

# A script that ends well may have left its server running in the background.
arm_runs() {
    [[ -z $SERVER ]] || is_alive "$SERVER" || return
    is_alive "$ARM" && return
    wait "$ARM" && [[ -n $(arm_pids) ]]
}

await_boot() { # sets ENDING when the arm does not come up
    local began WHY
    clock
    began=$NOW
    if ! await_ready arm $((began + BOOT_S * 100 < DEADLINE ? began + BOOT_S * 100 : DEADLINE)); then
        ENDING=${WHY/fatal/died}
        [[ $WHY != boot-timeout ]] || before "$DEADLINE" || ENDING=budget
        return 1
    fi
    # Production will take about as long to boot as an arm does, and that time counts too.
    clock
    local needed=$(((NOW - began) * 3 / 2 + 100))
    ((needed <= RESERVE_CS)) || DEADLINE=$((DOWN_AT + MAX_DOWNTIME_S * 100 - needed)) RESERVE_CS=$needed
    return 0
}

arm_has_died() { # POLLS
    [[ -n $SERVER ]] || (($1 % 4)) || look_for_server
    (($1 % 20 == 0)) && log_floods && WHY=flood && return
    ! arm_runs
}

arm_log() {
    timeout -k 1 5 tail -c 64K -- "$OUT/console.log"
    timeout -k 1 5 "${AS_SERVICE[@]}" tail -c 64K -- "$OWN/server.log"
} 2>/dev/null

arm_is_ready() { # DEADLINE: its first token is among its probes
    [[ -n $MANY_MODELS ]] || return 0
    in_background load_models "$1" "$WANTED" && return 0
    ! before "$1" || WHY=died
    return 2
}

log_floods() {
    local size
    for size in $(stat -c %s -- "$OUT/console.log" "$OWN/server.log" 2>/dev/null); do
        ((size > MAX_LOG_BYTES)) && return
    done
    return 1
}

# By descent, never by name: the arm's session, its unit, the marks in its environment and its limits,
# and whatever else is in the window's own cgroup. The process guard has no cgroup, but a daemon that
# wipes its environment still inherits the limit on file locks, which the kernel does not enforce.
arm_pids() {
    local PID STARTED pid cgroup='' unit_names="arm-${DIR##*/}-" found=()
    read -r -d '' cgroup </proc/self/cgroup
    [[ $cgroup != */"fleet-window-${DIR##*/}.service"* ]] || unit_names+="|window-${DIR##*/}\.service"
    # One search of three files a process. Each pattern begins as only its own file does.
    local marks=(-e "^Limit  .*Max file locks +$LIMIT_MARK " -e "^[0-9]+:.*/fleet-($unit_names)")
    recorded_pid "$DIR/arm.pid" && { [[ $PID == "$ARM" ]] || is_alive "$PID" "$STARTED"; } &&
        marks+=(-e "^[0-9]+ \(.*\) . [0-9]+ [0-9]+ $PID [^)]*\$")
    # Reading the environment of a process that is stuck in a driver may hang, so that search is apart.
    for pid in $(
        pids_where environ -zxF "FLEET_RUN=${DIR##*/}" &
        pids_where stat -zE "${marks[@]}" /proc/[0-9]*/{limits,cgroup}
        each_arm_container container_processes ''
    ); do found[pid]=1; done
    for pid in "${!found[@]}"; do
        is_alive "$pid" && [[ ${STAT[3]} != "$$" && ${STAT[3]} != "$WATCHDOG" ]] && echo "$pid"
    done
} 2>/dev/null

end_arm() { # HUNDREDTHS to wait between SIGTERM and SIGKILL
    local pids signal=TERM wait=$1 round stuck=0
    each_arm_container end_arm_container '' || stuck=1
    for ((round = 0; round < 8; round++)); do
        mapfile -t pids < <(arm_pids)
        ((${#pids[@]})) || { ARM='' && runtime end_arms; return "$stuck"; }
        kill "-$signal" "${pids[@]}" 2>/dev/null
        await_exit "$wait" "${pids[@]}"
        signal=KILL wait=400
    done
    return 1
}

# A script that cannot be told where to log has written the arm's boot into its view of production's log.
keep_shared_log() { # N
    local log=$PRODUCTION_LOG layer as=("${AS_SERVICE[@]}") root=${HOLDERS[$1]:+/proc/${HOLDERS[$1]}/root}
    [[ -n $log && ! -s $OWN/server.log ]] || return 0
    for layer in "$DIR/arms/$1"/layers/*/folder; do
        [[ -f $layer && $log == "$(<"$layer")"/* ]] && log=${layer%/*}/merged/${log#"$(<"$layer")"/}
    done
    [[ (-z $BESIDE || $root$log != "$PRODUCTION_LOG") && $root$log -nt ${OWN%/*}/began ]] || return 0
    entering "$1"
    # As the service's user, who may have put a link in its place.
    [[ ${ENTER[*]} == *--user* ]] && as+=("${ENTER[@]}") || as=("${ENTER[@]}" "${as[@]}")
    timeout -k 1 5 "${as[@]}" tail -c 4M -- "$log" | without_requests >"$OUT/server.log"
}
