# Starting production, on its new configuration or its old one, and waiting until it is ready.

start_production() { # SECONDS [ONCE_ISSUED]: sets WHY where it fails; ONCE_ISSUED is a function to call meanwhile
    local starter deadline
    [[ -z $FATAL$TOKEN_S ]] || mark_log
    clock
    deadline=$((NOW + $1 * 100))
    runtime start "$1" 9>&- &
    starter=$!
    "${2:-:}"
    # A limit on starts may refuse it, which says nothing about the configuration.
    wait "$starter" || ! runtime was_throttled || { WHY=throttled && return 1; }
    RUN=$(runtime run_id)
    follow_container
    await_ready service "$deadline" && return 0
    # A connection that was just closing, or arriving at the holder, may have kept it from its port for
    # a moment. Where the service's own restart has the port by now, that one counts.
    [[ $WHY == died ]] && before $((deadline - $1 * 100 + 500)) && port_is_contested && port_is_open || return 1
    RUN=$(runtime run_id)
    await_ready service "$deadline"
}

port_is_contested() {
    is_holding || port_has_closed_connections
}

# Builds of one engine may set other options on their sockets. The kernel then keeps one from binding
# the port until the connections that the other closed have expired, which takes a minute.
could_not_bind() {
    local log looks
    [[ $WHY == died ]] && port_is_contested && ! port_is_open || return 1
    # Each of its own restarts may write the log anew, and this account may not be allowed to read it.
    for looks in 1 2 3; do
        log=$(service_log | tail -n 50)
        [[ -z $log || $log =~ couldn\'t\ bind|[Aa]ddress\ (already\ )?in\ use ]] && return 0
        [[ $(runtime run_id) != "$RUN" ]] && nap "0.$looks" || return 1
    done
    return 1
}

await_free_port() {
    event awaiting-port
    # Its own restarts would use up systemd's limit on starts.
    in_background runtime stop 30
    # Root can have a recent kernel forget them at once.
    PATH=$PATH:/usr/sbin:/sbin timeout -k 1 5 ss --kill -Htn state time-wait state fin-wait-2 sport = ":$PORT" >/dev/null 2>&1
    clock
    local deadline=$((NOW + PORT_WAIT_S * 100))
    while port_has_closed_connections && before "$deadline"; do nap 0.2; done
    runtime reset
    return 0
}
