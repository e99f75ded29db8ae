# Restarting, starting or stopping a service, by ACTION. The window's own restore is the start.
#% include "window/runner.sh"

job_before() { # STATE
    [[ $1 == inactive ]] || return 0
    runtime dependents >"$DIR/dependents" && : >"$DIR/identity" || cut_short disk-full
    [[ $ACTION == stop && $(runtime state) == active ]] || return 0
    load_production
    drain
}

job_during() {
    [[ ! -e $DIR/was-running ]] || return 0
    [[ $ACTION == stop ]] || : >"$DIR/was-running" || cut_short disk-full
    # One that is wedged, or dies over and over, does not count as running and must still be stopped.
    [[ $(runtime state) == inactive ]] || event stopping
    load_production
    note_listeners
    in_background runtime stop "$MAX_DOWNTIME_S"
    await_stop "$DEADLINE" || cut_short not-stopped
    event stopped
    runtime reset
    # It stays out of its balancer until it is started.
    [[ $ACTION != stop ]] || { rm -f -- "$DIR/drained" && event left-stopped; }
}

job_undo() {
    # It is to run as it is configured now, which may be with another model.
    ANY_MODEL=1
}

job_after() { :; }
job_evidence() { :; }

main() {
    dispatch "$@"
}
