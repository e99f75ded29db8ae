# A second process, in a session of its own. It kills a runner that is frozen or overdue, so that
# the guard restores. Under the process guard it is the guard.

start_watchdog() {
    setsid "$BASH" -- "$DIR/window.sh" watchdog $$ "$REPAIRING" &
    WATCHDOG=$!
    announce watchdog "$WATCHDOG"
}

watchdog() { # RUNNER REPAIRING
    local started frozen=0 deadline phase=new
    # A logout or `systemctl stop` signals both processes. The runner answers it.
    trap : HUP INT TERM
    # The runner sends this as it begins to restore. It is harmless before the trap is set.
    trap 'phase=restoring; clock; deadline=$((NOW + (RESTORE_S + PORT_WAIT_S + 180) * 100))' WINCH
    read_stat "$1"
    started=${STAT[19]:-gone}
    clock
    deadline=$((NOW + (UP_S + 180) * 100))
    [[ -z $2 ]] || phase=restoring deadline=$((NOW + (RESTORE_S + PORT_WAIT_S + 180) * 100))
    while is_alive "$1" "$started"; do
        if [[ ${STAT[0]} == [Tt] ]]; then ((++frozen)); else frozen=0; fi
        if [[ $phase == new ]] && in_state down; then
            clock
            phase=down deadline=$((NOW + MAX_DOWNTIME_S * 100 - RESERVE_CS + 200))
        fi
        if ((frozen > 15)) || ! before "$deadline"; then
            event cut frozen
            kill -KILL "$1"
            await_exit 100 "$1"
            break
        fi
        nap 0.2
    done
    # A manager that was itself killed runs no ExecStopPost.
    [[ $GUARD == process ]] || nap 5
    take_over
}
