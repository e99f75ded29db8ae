# Taking production out of its balancer, and putting it back. The file `drained` exists from before
# the DRAIN command until an undrain has succeeded, so whoever restores knows that one is owed.

drain() {
    [[ -n $DRAIN && ! -e $DIR/drained ]] || return 0
    : >"$DIR/drained" && timeout -k 1 5 sync -- "$DIR" || cut_short disk-full
    event draining
    clock
    local deadline=$((NOW + DRAIN_S * 100))
    # The command may itself wait for the balancer's connections to end.
    in_background balancer_command $((DRAIN_S > 30 ? DRAIN_S : 30)) "$DRAIN" >"$DIR/drain.log" 2>&1 ||
        cut_short drain-failed "exit $?"
    await_quiet "$deadline"
}

# A request that the balancer has just handed over, or that waits for a slot, shows a moment later.
# A server that does not say whether it is busy gets the whole time.
await_quiet() { # DEADLINE
    local status since=''
    use_endpoint 0
    while :; do
        is_busy
        status=$?
        clock
        if ((status == 1)); then since=${since:-$NOW}; else since=''; fi
        ((NOW < ${since:-$NOW} + 100 && NOW < $1)) || break
        nap 0.1
    done
    ((status == 0)) && event drained busy || event drained
}

undrain() { # once production has generated a token
    local pause command=$UNDRAIN deadline
    # `fleet restore` leaves the inventory's command here, in case the first one was wrong.
    [[ ! -s $DIR/undrain ]] || command=$(<"$DIR/undrain")
    [[ -n $command ]] || return 0
    touch -- "$DIR/drained"
    event undraining
    clock
    deadline=$((NOW + 3000))
    for pause in 0 1 2; do
        sleep "$pause" 9>&-
        balancer_command 60 "$command" >"$DIR/undrain.log" 2>&1 && rm -f -- "$DIR/drained" && event undrained && return
        before "$deadline" || break
    done
    event undrain-failed
}

# For a production that this window never stopped, or restored some time ago.
undrain_if_serving() {
    [[ -e $DIR/drained ]] || return 0
    use_endpoint "$PRODUCTION"
    clock
    if [[ $(runtime state) == active ]] && answers $((NOW + 3000)); then undrain; else event undrain-withheld; fi
}

balancer_command() ( # SECONDS COMMAND
    trap - HUP INT TERM PIPE USR1
    umask "$OPERATOR_UMASK"
    cd -- "$OPERATOR_HOME" || cd /
    { printf 'export FLEET_HOST=%q FLEET_SERVICE=%q\n' "$HOST_NAME" "$SERVICE_NAME" && printf '{ %s\n} </dev/null\n' "$2"; } |
        timeout -k 1 "$1" "${AS_OPERATOR[@]}" bash -s
) 9>&-
