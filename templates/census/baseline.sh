# The baseline, taken where no user is. A production that users can reach is only described. It is
# probed once a balancer keeps them off it; otherwise the control arm, its own launch, is probed in
# its place. CONTROL is that arm's number, or nothing where no probe needs a baseline. It runs first,
# unless it is LAST_ARM: then it waits until the controller asks for it, or is silent.

measure_production() {
    local began
    use_endpoint 0
    OUT=$DIR/evidence/0 SERVER_PIDS=("${PRODUCTION_PIDS[@]}")
    if [[ -n $PROBE_WHEN_DRAINED && -n $DRAIN ]] && is_drained; then STEPS_0=("${DRAINED_STEPS[@]}"); else PROBE_WHEN_DRAINED=''; fi
    clock
    began=$NOW DEADLINE=$((NOW + BEFORE_S * 100))
    event arm 0 ready
    measure 0
    event arm 0 end "$ENDING"
    if [[ -n $PROBE_WHEN_DRAINED && ! -e $OUT/traffic ]]; then
        : >"$DIR/measured.$CONTROL"
        CONTROL=''
        note_baseline "$began"
    fi
    try_routes
}

is_drained() {
    clock
    local deadline=$((NOW + (DRAIN_S + WAIT_IDLE_S) * 100))
    drain
    # A request that the balancer has just handed over shows a moment later.
    await_idle "$deadline" 100
    event drained
    [[ $IN_FLIGHT == 0 ]]
}

# Somebody may reach a drained production past its balancer. The server may also count a probe's
# own last request as running for a moment, so it is asked twice.
has_users() {
    [[ -e $OUT/traffic ]] || { is_busy && nap 0.3 && is_busy && : >"$OUT/traffic"; }
}

# Nothing is stopped for probes that could only be turned away. Each of these asks for one token,
# and is sent only while the server is idle.
try_routes() {
    local number reply said=''
    for number in "${ROUTE_STEPS[@]}"; do
        local -n route=STEP_$number
        ! is_busy && run_step "$number" && reply=$(tail -n 1 -- "$OUT/${route[name]}.reply") || return 0
        [[ $reply == 40[1345]\ * ]] || return 0
        said+="${said:+, }${route[path]} with ${reply%% *}"
    done
    [[ -z $said ]] || cut_short refused "production turns away every probe ($said); check its served name, API key and path prefix"
}

run_control() {
    [[ -n $CONTROL && $CONTROL != "$LAST_ARM" && ! -e $DIR/measured.$CONTROL ]] || return 0
    [[ -z $BESIDE ]] || require_room "$CONTROL"
    run_arm "$CONTROL"
    [[ $ENDING != served ]] || note_baseline "$PROBED_FROM"
}
