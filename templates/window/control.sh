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
        # shellcheck disable=SC2016 # For the inner shell.
        exec setsid "${outside[@]}" "${AS_OPERATOR[@]}" timeout --foreground -k 1 "$1" \
            bash -c 'bash -c "$1" 8<&-; exit' - "$2"
    ) 8<"$DIR/control" 9>&- </dev/null >>"$DIR/control.log" 2>&1
}

stop_service() { # SECONDS
    if [[ -n $UNIT ]]; then control_unit "$1" stop "$STOP_NAME"; else control_command "$1" "$STOP"; fi
}

start_service() { # SECONDS
    if [[ -n $UNIT ]]; then
        # Root can bring back a user's manager that was killed with everything else of theirs.
        [[ $SCOPE == user && $GUARD == system ]] && timeout -k 1 30 systemctl start "user@$OPERATOR_UID.service"
        control_unit "$1" start "$START_NAME"
    else
        flock --wait "$1" "$DIR/control" true
        [[ $(service_state) == active ]] || control_command "$1" "$START"
    fi
}
