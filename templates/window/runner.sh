# The window's program. A job's template includes this and defines job_before (production is still
# up), job_during (it is stopped), job_undo (the first step of every restore) and job_after.
#% include "service/all.sh"
#% include "service/ready.sh"
#% include "lib/windows.sh"
#% include "lib/history.sh"
#% include "lib/transient.sh"
#% include "window/events.sh"
#% include "window/pause.sh"
#% include "window/hold.sh"
#% include "window/drain.sh"
#% include "window/stop.sh"
#% include "window/start.sh"
#% include "window/restore.sh"
#% include "window/questions.sh"
#% include "window/give_way.sh"
#% include "window/reboot.sh"
#% include "window/watchdog.sh"

CUT='' WATCHDOG='' DEADLINE=0 STOPS_ALWAYS=''

# Ends the window early. The reason is written down only after production's start is issued.
cut_short() { # REASON DETAIL...
    trap '' HUP INT TERM PIPE USR1 USR2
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

# Whatever restore will need is on the disk before anything stops. The file `was-running` says that
# production must come back, and prove that it has.
note_production() { # STATE
    local pid
    use_endpoint 0
    runtime dependents >"$DIR/dependents" && : >"$DIR/identity" || cut_short disk-full
    note_listeners
    if [[ $1 == active && -z $UNVERIFIABLE && $LEAVE != stopped ]]; then
        # A server whose key has been rotated does not name its model. It is then held to a token alone.
        [[ -z $URL ]] || model_identity >"$DIR/identity" || [[ -n $KEY_UNKNOWN ]] || cut_short unprepared
        : >"$DIR/was-running" || cut_short disk-full
        in_background runtime may_control || cut_short no-rights
        runtime run_id >"$DIR/run"
        for pid in "${LISTENERS[@]}"; do record_pid "$pid"; done >"$DIR/listeners"
    fi
    note_container "${PRODUCTION_PIDS[@]}" || cut_short not-saved
    [[ -n $BESIDE ]] || repair_after_reboot
    timeout -k 1 20 sync -- "$DIR"/{identity,dependents,was-running,window.sh,manifest.json,summary} 2>/dev/null
}

is_unchanged() {
    [[ -z $CONFIGURATION || $(digest_configuration) == "$CONFIGURATION" ]]
}

# What was true at pre-flight may not be true after a baseline and a wait.
check_again() {
    local path obstacle
    [[ -e $DIR/was-running ]] || return 0
    is_unchanged || cut_short changed
    for path in "${MUST_EXIST[@]}"; do is_gone "$path" && cut_short cannot-start "$path is gone"; done
    obstacle=$(runtime obstacles | sed -n 's/^gone \(.*\)/\1 is gone/p; s/^unmet \(.*\)/\1 is not met/p; T; q')
    [[ -z $obstacle ]] || cut_short cannot-start "$obstacle"
    [[ $(runtime state) == active ]] || cut_short unsteady stopped
}

go_down() { # STATE
    [[ -e $DIR/abort ]] && cut_short aborted
    change_state new down && : >"$DIR/went-down" || cut_short unprepared
    timeout -k 1 5 sync -- "$DIR"
    clock
    DOWN_AT=$NOW
    DEADLINE=$((NOW + MAX_DOWNTIME_S * 100 - RESERVE_CS))
    # One that dies over and over may be between two starts, and must still be stopped.
    [[ $1 != inactive || -n $STOPS_ALWAYS ]] || return 0
    [[ $1 == inactive ]] || event stopping "${IN_FLIGHT:-unknown}"
    time_limit "$MAX_DOWNTIME_S" && stop_production "$LIMIT" "$DEADLINE" || cut_short not-stopped
    [[ $1 == inactive ]] || event stopped
    [[ -e $DIR/was-running ]] || runtime reset
}

run_window() {
    announce runner $$
    trap restore EXIT
    trap signalled HUP INT TERM
    in_state new || exit 0
    ((ROUND > 1)) || take_lock 1 || cut_short locked
    start_watchdog
    if ((ROUND == 1)); then
        event opened
        clock
        GIVE_UP_AT=$((NOW + GIVE_WAY_S * 100))
    else
        [[ ! -e $DIR/abort ]] || cut_short aborted
        ((MAX_DOWNTIME_S * 100 > RESERVE_CS + 100)) || cut_short budget
        load_production
        await_lull
    fi
    load_service enter
    leave_service
    ALIAS=()
    is_unchanged || cut_short changed
    local state
    state=$(runtime state)
    # Somebody may have stopped it on purpose since the last round.
    ((ROUND == 1)) || [[ $state == active ]] || cut_short unsteady stopped
    # A change may be what cures a service that does not serve.
    [[ $state == @(active|inactive) || -n $UNVERIFIABLE$LEAVE ]] || cut_short unsteady "$state"
    PRODUCTION_PIDS=()
    [[ $state == inactive ]] || load_production
    pause_processes
    clock
    DEADLINE=$((NOW + BEFORE_S * 100))
    job_before "$state"
    note_production "$state"
    if [[ -n $BESIDE ]]; then
        job_beside "$state"
    else
        let_requests_end "$state" check_again
        await_group
        give_way_if_asked
        go_down "$state"
        watch_for_users
        job_during
    fi
    event finished
}

# For a runner that died without restoring, and for the operator's `restore`.
take_over() {
    trap '' HUP INT TERM PIPE
    if ! in_state new && ! in_state down; then
        set +eu
        [[ ! -e $DIR/unswept ]] || clean_up
        exit 0
    fi
    [[ -e /dev/fd/9 ]] || take_lock 1
    CUT=${1:-runner-died}
    restore
}

repair() {
    trap '' HUP INT TERM PIPE
    REPAIRING=1
    # What a dead runner left behind may still hold the lock.
    still_runs "$DIR/runner.pid" || end_runner_session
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

#% include "lib/sections.sh"

dispatch() {
    DIR=${0%/*}
    umask 077
    [[ $1 == evidence ]] || exec </dev/null >/dev/null 2>>"$DIR/runner.log"
    case $1 in
    run) run_window ;;
    next-round) next_round "${@:2}" ;;
    take-over) take_over ;;
    repair) repair ;;
    holder) holder "$2" "$3" "${4:-}" ;;
    after-reboot) after_reboot ;;
    watchdog) watchdog "$2" "${3:-}" ;;
    evidence) evidence "$2" "${3:-}" ;;
    esac
}
