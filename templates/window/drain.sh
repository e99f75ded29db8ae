# Letting production's requests end, and taking it out of its balancer and putting it back. The file
# `drained` exists from before the DRAIN command until an undrain has succeeded, so whoever restores
# knows that one is owed.

IN_FLIGHT=0 RUNNING='' ASKED_AT=0

# With --wait-idle, a server that is never idle is not stopped. Otherwise its requests are cut.
let_requests_end() { # STATE [CHECK]: sets IN_FLIGHT; CHECK is a function to call after the wait
    local quiet=0 deadline
    [[ $1 != inactive ]] || return 0
    clock
    deadline=$((NOW + DRAIN_S * 100))
    # A request that the balancer has just handed over shows a moment later.
    [[ -z $DRAIN || -e $DIR/drained ]] || { drain && quiet=100; }
    use_endpoint 0
    if ((WAIT_IDLE_S)) && [[ -z $HOLDING ]]; then
        await_idle $((${#DRAIN} ? deadline + WAIT_IDLE_S * 100 : NOW + WAIT_IDLE_S * 100)) "$quiet"
        [[ $IN_FLIGHT == 0 ]] || cut_short busy
        clock
        deadline=$((NOW + DRAIN_S * 100)) quiet=$((quiet > 0))
    fi
    begin_hold
    await_idle "$deadline" "$quiet"
    ((quiet == 0)) || event drained
    # The check takes a moment, in which another request may come.
    [[ -z ${2:-} ]] || { "$2" && await_idle "$deadline" 0; }
    [[ $IN_FLIGHT == 0 ]] || ((WAIT_IDLE_S == 0)) || cut_short busy
}

drain() {
    : >"$DIR/drained" && timeout -k 1 5 sync -- "$DIR" || cut_short disk-full
    event draining
    # The command may itself wait for the balancer's connections to end.
    in_background balancer_command $((DRAIN_S > 30 ? DRAIN_S : 30)) "$DRAIN" >"$DIR/drain.log" 2>&1 ||
        cut_short drain-failed "exit $?"
    return 0
}

await_idle() { # DEADLINE HUNDREDTHS for which it must have been idle: sets IN_FLIGHT
    local since='' told='' began settled
    [[ -n $URL ]] || return 0
    clock
    began=$NOW
    while :; do
        give_way_if_asked
        count_in_flight
        settled=1
        [[ -z $HOLDING ]] || settle_connections $((NOW < began + 300)) || settled=''
        clock
        if [[ $IN_FLIGHT == 0 && -n $settled ]]; then since=${since:-$NOW}; else since=''; fi
        [[ -n $since ]] && ((NOW >= since + $2)) && return 0
        ((NOW < $1)) || return 0
        [[ -n $since$told ]] || { event waiting && told=1; }
        # With users held, every moment counts. Otherwise a long wait should cost the server little.
        [[ -n $HOLDING ]] || nap "0.$((NOW < began + 200 ? 0 : 2))5"
    done
}

settle_connections() { # PATIENT, as 1 or 0: fails while a client could still reach the server unheld
    # Streams show which they are by what they send meanwhile.
    [[ $IN_FLIGHT == 0 ]] || nap 0.06
    [[ -n $RUNNING || $IN_FLIGHT == 0 ]] && RUNNING=${RUNNING:-0} close_idle_connections "${1#0}"
}

# The server's own count misses a request that waits for a slot, or is still being read. A server that
# cannot be asked is idle only if its connections and its use of the CPU both say so.
count_in_flight() { # sets IN_FLIGHT, to nothing where there may be some; and RUNNING, as read at ASKED_AT
    local CLIENTS ACTIVE earlier later
    if count_running; then
        clock
        IN_FLIGHT=$RUNNING ASKED_AT=$NOW
        count_active_clients $((RUNNING ? 500 : 0)) "${PRODUCTION_PIDS[@]}" && ((ACTIVE > RUNNING)) && IN_FLIGHT=$ACTIVE
        return 0
    fi
    count_clients "${PRODUCTION_PIDS[@]}"
    clock
    IN_FLIGHT=0 RUNNING='' ASKED_AT=$NOW
    ((CLIENTS > 0)) || return 0
    IN_FLIGHT=''
    count_active_clients 500 "${PRODUCTION_PIDS[@]}" || return 0
    ((ACTIVE == 0)) || { IN_FLIGHT=$ACTIVE && return 0; }
    # A stream's headers may be all that has been sent while a long prompt is read.
    earlier=$(cpu_ticks "${PRODUCTION_PIDS[@]}") && nap 0.25
    later=$(cpu_ticks "${PRODUCTION_PIDS[@]}")
    ((${later##* } - ${earlier##* } <= 1)) && count_active_clients 500 "${PRODUCTION_PIDS[@]}" && IN_FLIGHT=$ACTIVE
    return 0
}

undrain() { # once production has generated a token
    local pause command=$UNDRAIN deadline
    # `fleet restore` leaves the inventory's command here, in case the first one was wrong.
    [[ ! -s $DIR/undrain ]] || command=$(<"$DIR/undrain")
    [[ -n $command ]] || return 0
    # A host that has become a worker rank takes no requests.
    [[ -n $URL ]] || { rm -f -- "$DIR/drained" && return 0; }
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
    if [[ $(runtime state) == active ]] && { is_at_work || gives_proof $((NOW + 3000)); }; then undrain; else event undrain-withheld; fi
}

is_at_work() { # it was left running because it had requests, behind which a token would wait
    [[ $CUT == busy ]] && is_healthy
}

balancer_command() ( # SECONDS COMMAND
    trap - HUP INT TERM PIPE USR1
    umask "$OPERATOR_UMASK"
    cd -- "$OPERATOR_HOME" || cd /
    { printf 'export FLEET_HOST=%q FLEET_SERVICE=%q\n' "$HOST_NAME" "$SERVICE_NAME" && printf '{ %s\n} </dev/null\n' "$2"; } |
        timeout -k 1 "$1" "${AS_OPERATOR[@]}" bash -s
) 9>&-
