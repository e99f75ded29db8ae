# The window's program. A job template includes this and defines job_before (production is still
# up), job_during (it is stopped), job_undo (first step of every restore) and job_after.
#% include "service/all.sh"
#% include "lib/windows.sh"
#% include "window/pause.sh"
#% include "window/drain.sh"
#% include "window/restore.sh"
#% include "window/watchdog.sh"

CUT='' WATCHDOG='' DEADLINE=0 LISTENERS=()

event() { # KIND DETAIL...
    local text="$*"
    printf '%s %s\n' "${EPOCHREALTIME:-$(date +%s.%N)}" "${text//$'\n'/ }" >>"$DIR/events"
} 2>/dev/null

in_state() { # STATE
    [[ -e $DIR/state.$1 ]]
}

change_state() { # FROM TO
    mv -T -- "$DIR/state.$1" "$DIR/state.$2" 2>/dev/null
}

# Ends the window early. The reason is written down only after production's start is issued.
cut_short() { # REASON DETAIL...
    trap '' HUP INT TERM PIPE USR1
    CUT="$*"
    exit 0
}

signalled() {
    [[ -e $DIR/abort ]] && cut_short aborted
    cut_short signal
}

time_limit() { # SECONDS: sets LIMIT to that, or to what is left before DEADLINE if that is less
    clock
    local left=$((DEADLINE - NOW))
    ((left > 0)) || return 1
    ((left < $1 * 100)) || left=$(($1 * 100))
    printf -v LIMIT '%d.%02d' $((left / 100)) $((left % 100))
}

take_lock() { # SECONDS
    local LOCK holder
    hold_lock "$1" || return
    holder=$(mktemp -- "$LOCK/.XXXXXX") && cat -- "$DIR/summary" >"$holder" && chmod 644 -- "$holder" &&
        mv -fT -- "$holder" "$LOCK/holder.$EUID"
    return 0
}

announce() { # NAME PID: the file was made at upload, so this needs no new space
    record_pid "$2" 1<>"$DIR/$1.pid"
}

load_production() { # sets PRODUCTION_PIDS and API_KEY
    mapfile -t PRODUCTION_PIDS < <(runtime pids)
    find_api_key "${PRODUCTION_PIDS[@]}" || guess_api_key
}

wait_until_idle() {
    ((WAIT_IDLE_S)) || return 0
    event waiting
    clock
    local deadline=$((NOW + WAIT_IDLE_S * 100))
    use_endpoint 0
    # A server too busy to answer is not idle.
    until is_busy; (($? == 1)); do
        before "$deadline" || cut_short busy
        nap 0.1
    done
}

# Whatever restore will need is on the disk before anything stops.
note_production() {
    local pid
    use_endpoint 0
    { model_identity >"$DIR/identity" && runtime dependents >"$DIR/dependents" && : >"$DIR/was-running"; } ||
        cut_short unprepared
    in_background runtime may_control || cut_short no-rights
    note_listeners
    runtime run_id >"$DIR/run"
    for pid in "${LISTENERS[@]}"; do record_pid "$pid"; done >"$DIR/listeners"
    keep_production_log
    timeout -k 1 20 sync -- "$DIR"/{identity,dependents,was-running,window.sh,manifest.json,summary}
}

# The server's own processes. A helper that the service leaves running is not waited for.
note_listeners() { # sets LISTENERS, from PRODUCTION_PIDS
    local pid roots=()
    for pid in $(listener_pids "$PORT"); do
        [[ " ${PRODUCTION_PIDS[*]} " == *" $pid "* ]] && roots+=("$pid")
    done
    mapfile -t LISTENERS < <(tree_pids "${roots[@]}")
}

# A stop may return while its server drains.
await_stop() { # DEADLINE
    local polls=0
    while before "$1"; do
        any_alive "${LISTENERS[@]}" || ! runtime has_stopped $((++polls)) || return 0
        nap 0.02
    done
    return 1
}

keep_production_log() { # in at most a quarter of the space that is free
    local pid free
    free=$(stat -f -c '%a * %S / 4' -- "$DIR") && free=$((free < 1 << 28 ? free : 1 << 28))
    for pid in "${LISTENERS[@]}"; do
        [[ -z $PRODUCTION_LOG && -f /proc/$pid/fd/2 ]] && PRODUCTION_LOG=$(readlink "/proc/$pid/fd/2")
    done
    if [[ -n $PRODUCTION_LOG ]]; then
        timeout -k 1 30 "${AS_SERVICE[@]}" tail -c "${free:-4M}" -- "$PRODUCTION_LOG"
    else
        runtime log "$(runtime run_id)" | head -n 5000
    fi >"$DIR/production.log" 2>/dev/null
}

is_unchanged() {
    [[ -z $CONFIGURATION || $(digest_configuration) == "$CONFIGURATION" ]]
}

# What was true at pre-flight may not be true after a baseline and a wait.
check_again() {
    local path obstacle
    is_unchanged || cut_short changed
    for path in "${MUST_EXIST[@]}"; do is_gone "$path" && cut_short cannot-start "$path is gone"; done
    obstacle=$(runtime obstacles | sed -n 's/^gone //p; T; q')
    [[ -z $obstacle ]] || cut_short cannot-start "$obstacle is gone"
}

go_down() {
    [[ -e $DIR/abort ]] && cut_short aborted
    change_state new down || cut_short unprepared
    timeout -k 1 5 sync -- "$DIR"
    clock
    DOWN_AT=$NOW
    DEADLINE=$((NOW + MAX_DOWNTIME_S * 100 - RESERVE_CS))
    [[ -e $DIR/was-running ]] || return 0
    event stopping
    time_limit "$MAX_DOWNTIME_S" && in_background runtime stop "$LIMIT"
    clock
    await_stop $((DEADLINE < NOW + 6000 ? DEADLINE : NOW + 6000)) || cut_short not-stopped
    event stopped
}

run_window() {
    announce runner $$
    trap restore EXIT
    trap signalled HUP INT TERM
    in_state new || exit 0
    take_lock 1 || cut_short locked
    start_watchdog
    event opened
    load_service enter
    leave_service
    ALIAS=()
    is_unchanged || cut_short changed
    local state
    state=$(runtime state)
    # A change may be what cures a service that runs but does not serve.
    [[ -z $UNSERVING ]] || state=inactive
    [[ $state == active || $state == inactive ]] || cut_short unsteady "$state"
    PRODUCTION_PIDS=()
    [[ $state == inactive ]] || load_production
    pause_processes
    clock
    DEADLINE=$((NOW + BEFORE_S * 100))
    job_before "$state"
    if [[ -n $BESIDE ]]; then
        job_beside "$state"
        event finished
        return
    fi
    if [[ $state == active ]]; then
        note_production
        drain
        wait_until_idle
        check_again
        [[ $(runtime state) == active ]] || cut_short unsteady stopped
    fi
    go_down
    job_during
    event finished
}

# For a runner that died without restoring, and for the operator's `restore`.
take_over() {
    trap '' HUP INT TERM PIPE
    in_state new || in_state down || exit 0
    [[ -e /dev/fd/9 ]] || take_lock 1
    CUT=${1:-runner-died}
    restore
}

repair() {
    trap '' HUP INT TERM PIPE
    local PID STARTED
    REPAIRING=1
    # What a dead runner left behind may still hold the lock.
    recorded_pid "$DIR/runner.pid" && is_alive "$PID" "$STARTED" || end_runner_session
    take_lock 1 || { event repair-refused && exit 0; }
    announce runner $$
    if in_state restored || in_state untouched; then
        event checking
        undrain_if_serving
        exit 0
    fi
    change_state failed down || change_state unknown down
    event repairing
    start_watchdog
    take_over lost
}

# Everything that was gathered, framed as sections, with secrets taken out.
evidence() { # MARK [PARTS], as 0|1: only those folders of evidence
    local MARK=$1 PARTS=${2:-.*} file
    load_service
    load_production
    cd -- "$DIR" || return
    section manifest.json cat manifest.json
    {
        # Production's log may hold several boots, and only the last is its own.
        [[ -f production.log && 0 =~ ^($PARTS)$ ]] && section production.log tail -c 4M production.log
        for file in journal {drain,undrain,runner}.log evidence/*/*; do
            [[ -f $file && ! -L $file && ($file != */* || $file =~ ^evidence/($PARTS)/) ]] || continue
            if [[ $file == *.log ]]; then section "$file" both_ends "$file"; else section "$file" whole "$file"; fi
        done
        job_evidence
    } | scrub
}

whole() { # FILE: like cat, with no process for each of a window's many small files
    local parts
    mapfile -d '' parts <"$1" && printf %s "${parts[@]}"
}

both_ends() { # FILE [WRAPPER...]: a long log has its ledger at the top and its death at the end
    if (($("${@:2}" stat -L -c %s -- "$1") <= 2097152)); then
        "${@:2}" head -c 2M -- "$1"
    else
        "${@:2}" head -c 1M -- "$1" && printf '\n[...]\n' && "${@:2}" tail -c 1M -- "$1"
    fi
}

#% include "lib/sections.sh"

dispatch() {
    DIR=${0%/*}
    umask 077
    [[ $1 == evidence ]] || exec </dev/null >/dev/null 2>>"$DIR/runner.log"
    case $1 in
    run) run_window ;;
    take-over) take_over ;;
    repair) repair ;;
    watchdog) watchdog "$2" "${3:-}" ;;
    evidence) evidence "$2" "${3:-}" ;;
    esac
}
