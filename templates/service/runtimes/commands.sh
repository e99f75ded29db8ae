# A service that the operator's own START, STOP and IS_ACTIVE commands control, as from a login.

# On a command line, `pgrep -f llama-server` would find itself.
as_input() { # COMMAND: for bash -s, after the login's variables, which root and a guard lack
    local ENVIRONMENT
    login_environment
    ((${#ENVIRONMENT[@]} == 0)) || printf 'export %q\n' "${ENVIRONMENT[@]}"
    printf '{ %s\n} </dev/null\n' "$1"
}

login_environment() { # sets ENVIRONMENT
    local entry given=("${LOGIN[@]}") own='^(_|SHLVL|PWD|OLDPWD|SHELLOPTS|BASHOPTS|SSH_[A-Z_]+|XDG_SESSION_[A-Z]+)='
    ENVIRONMENT=()
    if [[ -r ${DIR:-/nonexistent}/login.env ]]; then
        mapfile -d '' given <"$DIR/login.env"
    elif ((${#given[@]} == 0)); then
        mapfile -d '' given </proc/$$/environ
    fi
    for entry in "${given[@]}"; do
        [[ $entry =~ ^[A-Za-z_][A-Za-z0-9_]*= && ! $entry =~ $own ]] && ENVIRONMENT+=("$entry")
    done
    return 0
}

commands_state() { # prints active, starting, stopping, inactive or unknown
    # With `< <(...)` the writer would be timeout's child, whose exit hangs up a stopped runner.
    as_input "$IS_ACTIVE" | timeout -k 1 10 "${AS_OPERATOR[@]}" bash -s >/dev/null 2>&1
    case ${PIPESTATUS[1]} in
    0) echo active ;;
    12[4-7] | 137) echo unknown ;;
    *) echo inactive ;;
    esac
}

commands_pids() {
    local roots
    mapfile -t roots < <(listener_pids "$PORT" | sort -un)
    tree_pids "${roots[@]}" | sort -un
}

commands_load() { # sets what load_service promises, as far as this runtime knows it
    local ENVIRONMENT
    load_account "${OPERATOR:-$(id -un)}"
    login_environment
    FOLDER=$SERVICE_HOME BASE_ENVIRONMENT=("${ENVIRONMENT[@]}")
    [[ -n $SCRIPT$ENV_FILE ]] || load_running_command
}

# With no script to read, the server is taken to start as it runs: the oldest process on its port.
load_running_command() {
    local pid uid entry ARGV ENVIRONMENT
    pid=$(listener_pids "$PORT" | sort -un | while read -r pid; do read_stat "$pid" && echo "${STAT[19]} $pid"; done | sort -n | head -n 1)
    pid=${pid#* }
    [[ -n $pid && /proc/$pid/root -ef / ]] && read_process "$pid" || return 0
    read -r _ uid _ < <(grep '^Uid:' "/proc/$pid/status") || return 0
    load_account "$uid"
    FOLDER=$(readlink "/proc/$pid/cwd") EXEC_START=("${ARGV[@]//\$/\$\$}") BASE_ENVIRONMENT=()
    for entry in "${ENVIRONMENT[@]}"; do
        [[ $entry =~ ^(_|SHLVL|NOTIFY_SOCKET|JOURNAL_STREAM|LISTEN_[A-Z]+)= ]] || BASE_ENVIRONMENT+=("$entry")
    done
}

commands_enter() { :; }         # tries all of a start but the server, and takes on the view that this gives
commands_leave() { :; }         # gives that view up
commands_may_escalate() { false; } # whether root would see more
commands_details() { :; }       # NAME=VALUE lines for the runtime's Python class
commands_obstacles() { :; }     # lines that say why a start would fail
commands_configuration() { :; } # its own part of the configuration, for the digest
commands_dependents() { :; }    # what a stop would stop too, nearest first
commands_run_id() { :; }        # names this run of the service, and no later one
commands_ending() { :; }        # how its process last ended, as "exit status 1" or "signal 9"
commands_restarts() { :; }      # how often the runtime has started it again by itself
commands_reset() { :; }         # forgets failures that would hold up a start
commands_was_throttled() { false; } # whether a limit on starts refused the last one
commands_reload() { :; }        # takes up changed files
commands_prepare_change() { :; } # before production stops for one
commands_finish_change() { :; }  # once it is kept or undone
commands_find() { false; }       # PID...: sets CLIENT and CONTAINER_REF to the service's container

# Prints `crash` where its last run has ended by itself, `hand` where it was asked to end, and nothing
# while it runs.
commands_ended_by() { # RESTARTS before that run
    echo unknown
}

commands_log_file() { :; } # the file to which it sends the service's output
commands_read_log() { :; } # LINES CURSOR: what it has kept of that output; see service/logs.sh

commands_log() { # [RUN_ID]: what the service has said, in that run or of late
    [[ -z ${DIR:-} ]] || tail -c "+$(($# ? ${CONTROL_LOG_END:-0} + 1 : 1))" -- "$DIR/control.log" | tail -n 20
}

commands_mark_log() { # before a start, where its log would otherwise hold earlier boots too
    [[ $RUNTIME != commands ]] || CONTROL_LOG_END=$(stat -c %s -- "$DIR/control.log" 2>/dev/null)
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

commands_may_control() { :; } # whether a start would be allowed from inside the guard

commands_stop() { # SECONDS
    rm -f -- "$DIR/started"
    control_command "$1" "$STOP"
}

# is_active may be fooled by a neighbour, so a port that stays closed counts too.
commands_has_stopped() { # POLLS so far
    [[ $(commands_state) == inactive ]] || { (($1 > 50)) && ! port_is_open; }
}

commands_before_restore() { # fails where no start should be tried
    local events deadline
    # A start command would work during a shutdown, and prove nothing.
    [[ $CUT == signal ]] && system_is_stopping && return 1
    # A stop command may return while its server drains. A token from that server is no proof.
    events=$(<"$DIR/events")
    [[ $events == *' stopping'* && ! ${events##*' stopping'} =~ \ (stopped|starting) ]] || return 0
    flock --wait "$RESTORE_S" "$DIR/control" true
    clock
    deadline=$((NOW + 1500))
    while [[ $(commands_state) == active ]] && before "$deadline"; do sleep 0.05; done
    return 0
} 9>&-

commands_start() { # SECONDS
    flock --wait "$1" "$DIR/control" true
    # One that this window has started may not be listening yet.
    commands_is_started || [[ -e $DIR/started && -z $REPAIRING && $(commands_state) == active ]] && return
    : >"$DIR/started"
    control_command "$1" "$START"
}

# An arm may write production's pid file, so is_active alone shows nothing.
commands_is_started() {
    [[ $(commands_state) == active ]] && port_is_open
}

# A start command may return before its server can be seen.
commands_has_died() { # POLLS since the start
    (($1 > 40)) && [[ $(commands_state) == inactive ]]
}

commands_start_dependent() { :; } # NAME

commands_prepare_arm() { :; } # N: before production stops
commands_run_arm() {          # N: lasts as long as the arm's first process, and has its status
    run_as_process "$1"
}
commands_end_arms() { :; }    # once their processes are gone
commands_clear_arms() { :; }  # once production is starting again
