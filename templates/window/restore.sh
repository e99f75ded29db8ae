# Bringing production back. It may run more than once, from the runner's EXIT trap, the unit's
# ExecStopPost, the watchdog or an operator, and knows only what is in the window's folder.
# Inside a trap, a bare `return` gives the status from before the trap: state it wherever it matters.

REPAIRING='' OUTCOME=failed PROOF=''
# The endpoint and the model that production should have. A job that changes them says so in job_undo.
PRODUCTION=0 IDENTITY=identity

job_clear() { :; } # what a job leaves until production is back

restore() {
    set +eu
    trap '' HUP INT TERM PIPE USR1
    trap - EXIT
    [[ -z $WATCHDOG ]] || kill -WINCH "$WATCHDOG"
    [[ -n $REPAIRING ]] || end_runner_session
    job_undo
    if in_state down && [[ -e $DIR/was-running ]]; then
        bring_back
    else
        resume_processes
        [[ -z $CUT ]] || event cut "$CUT"
        undrain_if_serving
        change_state new untouched || { event restored as-found && change_state down restored; }
    fi
    runtime clear_arms
    job_clear
    in_state restored || in_state untouched && rm -f -- "$DIR/login.env"
    [[ -z $WATCHDOG ]] || kill -KILL "$WATCHDOG"
}

# A stop that is still on its way to systemd must not land after the start. Under sudo it cannot
# be killed from here, so it is waited for.
end_runner_session() {
    local PID STARTED pid others=()
    recorded_pid "$DIR/runner.pid" || return 0
    is_alive "$PID" "$STARTED" || ! is_alive "$PID" || return 0
    local round
    for round in 1 2 3; do
        others=()
        for pid in $(session_pids "$PID"); do
            # By the time of a repair, the number may be another session's.
            [[ -z $REPAIRING ]] || grep -qszxF "FLEET_WINDOW=$DIR/window.sh" "/proc/$pid/environ" || continue
            [[ $pid != "$$" ]] && is_alive "$pid" && others+=("$pid")
        done
        ((${#others[@]})) || return 0
        kill -KILL "${others[@]}" 2>/dev/null
        await_exit $((round == 1 ? 100 : 20)) "${others[@]}"
    done
    # What is left is stuck in a driver, which must not hold production up, or is root's.
    for pid in "${others[@]}"; do kill -0 "$pid" 2>/dev/null || await_exit 3000 "$pid"; done
}

bring_back() {
    local attempt=0 starter pause deadline
    runtime before_restore || return
    clock
    deadline=$((NOW + RESTORE_S * 100))
    use_endpoint "$PRODUCTION"
    # The pauses add up to more than the 10 s after which systemd's default start limit clears.
    for pause in 0 0.5 1 2 4 8; do
        ((attempt == 0)) || sleep "$pause" 9>&-
        # After the pause, in which the unit's own restarts may have reached the limit again.
        ((attempt == 0)) || runtime reset
        runtime start "$RESTORE_S" &
        starter=$!
        event starting
        ((attempt++)) || after_first_start
        wait "$starter"
        await_token "$deadline" && break
        before "$deadline" || break
        # The system is going down, and refuses every start. The window stays open for repair.
        system_is_stopping && return
    done
    # The service's own restart may yet succeed where the last start did not.
    [[ $PROOF == not-running ]] && sleep 1 9>&- && await_token "$deadline"
    [[ $OUTCOME == restored ]] && event verified
    start_dependents
    [[ $OUTCOME == restored ]] || last_words >"$DIR/journal"
    [[ $OUTCOME == restored ]] && job_after
    [[ $OUTCOME == restored ]] && undrain
    event "$OUTCOME" "$PROOF"
    change_state down "$OUTCOME"
}

system_is_stopping() {
    [[ -z ${FLEET_HOST_DIR:-} && $(timeout -k 1 5 systemctl is-system-running 2>/dev/null) == stopping ]]
}

after_first_start() {
    resume_processes
    [[ -z $CUT ]] || event cut "$CUT"
}

# Status 0: there is an outcome. 1: the service is not running, and another start may help.
await_token() { # DEADLINE
    clock
    # Even a start at the deadline gets the time to show how it ends.
    local polls=0 deadline=$(($1 > NOW + 500 ? $1 : NOW + 500))
    while before "$deadline"; do
        # Somebody else's server on the port would not make the service active.
        if is_healthy && [[ $(runtime state) == active ]] && answers "$deadline"; then
            judge_model
            return 0
        fi
        if ((++polls % 5 == 0)) && runtime has_died "$polls"; then
            OUTCOME=failed PROOF=not-running
            return 1
        fi
        sleep 0.03 9>&-
    done
    OUTCOME=unknown PROOF=no-token
}

# Whoever takes over has no API key yet, and a restarted server may have a new one.
answers() { # DEADLINE
    clock
    local tried=$API_KEY seconds=$((($1 - NOW) / 100 + 5))
    ((seconds <= 60)) || seconds=60
    local proof=(generates_token "$seconds" "$1" "$(<"$DIR/$IDENTITY")")
    "${proof[@]}" || { load_production; [[ $API_KEY != "$tried" ]] && "${proof[@]}"; } && return 0
    # An operator who repairs or restarts may have done away with a model that no longer loads.
    [[ -n $REPAIRING${ANY_MODEL:-} && -n $MANY_MODELS ]] && loaded_models >"$DIR/loaded" && mv -fT -- "$DIR/loaded" "$DIR/$IDENTITY"
    return 1
}

# A server that outlived its stop answers, while the service's new process cannot have the port.
old_server_answers() { # sets PID
    local started holders
    [[ -s $DIR/listeners && $(runtime run_id) != "$(<"$DIR/run")" ]] || return 1
    while read -r PID started _; do
        is_alive "$PID" "$started" && holders=${holders:-$(listener_pids "$PORT")} &&
            [[ $'\n'$holders$'\n' == *$'\n'$PID$'\n'* ]] && return 0
    done <"$DIR/listeners"
    return 1
}

judge_model() {
    local now was PID
    now=$(model_identity) was=$(<"$DIR/$IDENTITY")
    OUTCOME=restored PROOF="$PROOF_KIND $now"
    [[ -z $MANY_MODELS ]] || now=$was PROOF="models ${was//$'\n'/, }"
    old_server_answers && OUTCOME=failed PROOF="old-server $PID" && return
    # An operator who repairs by hand may choose another model.
    [[ $now == "$was" || -n $REPAIRING${ANY_MODEL:-} ]] || OUTCOME=failed PROOF="other-model $now"
}

start_dependents() {
    local name
    while read -r name; do
        runtime start_dependent "$name" || [[ $OUTCOME != restored ]] && continue
        # Production serves. The operator has been told once, and the host is not held for ever.
        if [[ -n $REPAIRING ]]; then event left-down "$name"; else OUTCOME=failed PROOF="dependent $name"; fi
    done <"$DIR/dependents"
}

last_words() {
    runtime log
    [[ -v BASE_ENVIRONMENT ]] || load_service
    [[ -z $PRODUCTION_LOG ]] || timeout -k 1 5 "${AS_SERVICE[@]}" tail -n 10 -- "$PRODUCTION_LOG"
} 2>/dev/null
