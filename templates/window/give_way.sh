# Giving way to users. The window closes in time for one who is held, and once the server is idle again
# it goes on, as another round of the same program in the same folder. GIVE_WAY_S is for how long it may
# take in all, and 0 for a window that does not give way.

ROUND=1 GIVE_UP_AT=0 SPENT_CS=0

oldest_waiting_user() { # sets SINCE; fails where none waits
    local file
    SINCE=''
    for file in "$HOLDING"/waiting/user.*; do
        [[ $file =~ user\.([1-9][0-9]*)\. ]] && ((BASH_REMATCH[1] < ${SINCE:-BASH_REMATCH[1] + 1})) && SINCE=${BASH_REMATCH[1]}
    done
    [[ -n $SINCE ]]
}

give_way_if_asked() { # at a moment when that wastes no work
    local SINCE
    ((GIVE_WAY_S)) && [[ -n $HOLDING ]] && oldest_waiting_user || return 0
    cut_short gave-way
}

# RESERVE_CS is only an estimate of production's boot, so a user spends half of what it leaves.
watch_for_users() {
    ((GIVE_WAY_S)) && [[ -n $HOLDING ]] || return 0
    trap 'cut_short gave-way' USR2
    (
        until oldest_waiting_user && ! before $((SINCE + (MAX_WAIT_S * 100 - RESERVE_CS - 100) / 2)); do
            sleep 0.1
            is_alive $$ || exit
        done
        kill -USR2 $$
    ) 9>&- &
}

await_lull() { # before each round but the first
    event awaiting-lull
    use_endpoint 0
    await_idle "$GIVE_UP_AT" 100
    before "$GIVE_UP_AT" || cut_short no-lull
}

# The last step of a restore. It returns only where no round is to follow.
begin_next_round() {
    [[ $CUT == gave-way ]] || return 0
    job_has_more || { event finished && return 0; }
    change_state restored new || change_state untouched new || return 0
    clock
    [[ -z ${DOWN_AT:-} ]] || SPENT_CS=$((SPENT_CS + NOW - DOWN_AT))
    [[ -z $WATCHDOG ]] || kill -KILL "$WATCHDOG"
    trap - HUP INT TERM PIPE USR1 USR2
    exec "$BASH" -- "$DIR/window.sh" next-round $((ROUND + 1)) "$GIVE_UP_AT" "$SPENT_CS" "$RESERVE_CS"
}

next_round() { # ROUND GIVE_UP_AT SPENT_CS RESERVE_CS
    ROUND=$1 GIVE_UP_AT=$2 SPENT_CS=$3 RESERVE_CS=$4
    MAX_DOWNTIME_S=$((MAX_DOWNTIME_S - SPENT_CS / 100))
    run_window
}
