# Starting and stopping the service. SUDO is the prefix that a system unit needs, if any, and
# START_NAME and STOP_NAME are the unit as sudoers spells it.

control_unit() { # SECONDS ARGUMENT...
    if [[ $SCOPE == user ]]; then
        in_scope "$1" systemctl "${@:2}"
    else
        timeout -k 1 "$1" "${SUDO[@]}" systemctl "${@:2}"
    fi 9>&-
}

# An operator's command outlives a killed runner, so it holds a lock that the next one waits for.
# What it starts must outlive the window, so it runs outside the window's session and cgroup, and
# with none of the signals that restore ignores.
control_command() { # SECONDS COMMAND
    local outside=()
    [[ $GUARD == process ]] || outside=(systemd-run "--$GUARD" --scope --quiet --collect)
    (
        trap - HUP INT TERM PIPE USR1
        umask "$OPERATOR_UMASK"
        cd -- "$OPERATOR_HOME" && flock --wait "${1%.*}" 8 || exit
        exec setsid "${outside[@]}" "${AS_OPERATOR[@]}" timeout --foreground -k 1 "$1" \
            bash -c 'bash -s 8<&-; exit' < <(exec 8<&-; as_input "$2")
    ) 8<"$DIR/control" 9>&- >>"$DIR/control.log" 2>&1
}

stop_service() { # SECONDS
    if [[ -n $UNIT ]]; then
        control_unit "$1" stop "$STOP_NAME"
    else
        rm -f -- "$DIR/started"
        control_command "$1" "$STOP"
    fi
}

# The server's own processes. A helper that the unit leaves running is not waited for.
note_listeners() { # sets LISTENERS, from PRODUCTION_PIDS
    local pid roots=()
    for pid in $(listener_pids "$PORT"); do
        [[ " ${PRODUCTION_PIDS[*]} " == *" $pid "* ]] && roots+=("$pid")
    done
    mapfile -t LISTENERS < <(tree_pids "${roots[@]}")
}

# A stop command may return while its server drains, and is_active may be fooled by a neighbour.
await_stop() { # DEADLINE
    local closed=0
    while before "$1"; do
        if ! any_alive "${LISTENERS[@]}"; then
            [[ $(service_state) == inactive ]] && return
            [[ -z $UNIT ]] && ! port_is_open && ((++closed > 50)) && return
        fi
        nap 0.02
    done
    return 1
}

# An arm may write production's pid file, so is_active alone shows nothing.
is_started() {
    [[ $(service_state) =~ ^(active|starting)$ ]] && { [[ -n $UNIT ]] || port_is_open; }
}

start_service() { # SECONDS
    if [[ -n $UNIT ]]; then
        # Root can bring back a user's manager that was killed with everything else of theirs.
        [[ $SCOPE == user && $GUARD == system ]] && timeout -k 1 30 systemctl start "user@$OPERATOR_UID.service"
        control_unit "$1" start "$START_NAME"
    else
        flock --wait "$1" "$DIR/control" true
        # One that this window has started may not be listening yet.
        is_started || [[ -e $DIR/started && -z $REPAIRING && $(service_state) == active ]] && return
        : >"$DIR/started"
        control_command "$1" "$START"
    fi
}
