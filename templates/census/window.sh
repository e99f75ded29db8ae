# The census: describe production, then boot and measure each arm in its place.
#% include "window/runner.sh"
#% include "lib/gpus.sh"
#% include "census/arm.sh"
#% include "census/baseline.sh"
#% include "census/private.sh"
#% include "census/containers.sh"
#% include "census/steps.sh"
#% include "census/load.sh"
#% include "census/replay.sh"
#% include "census/memory.sh"
#% include "census/beside.sh"
#% include "census/choosing.sh"

job_before() { # STATE
    local arms
    mapfile -t arms < <(unmeasured_arms "${CONTROL:-$ARMS}")
    mkdir -p -- "$DIR/evidence/"{0,after} || cut_short disk-full
    prepare_arms "${arms[@]}" || { has_space && cut_short changed; } || cut_short disk-full
    ((ROUND == 1)) || { confirm_round; return; }
    [[ $1 != active ]] || { measure_production; keep_production_log; }
    [[ -z $BESIDE ]] || return 0
    [[ $1 != active ]] || require_time
    warm_page_cache
}

unmeasured_arms() { # LAST: a window that has given way has measured some in its earlier rounds
    local arm
    for ((arm = 1; arm <= $1; arm++)); do [[ -e $DIR/measured.$arm ]] || echo "$arm"; done
}

job_has_more() {
    [[ -n $(unmeasured_arms "$LAST_ARM") ]]
}

keep_production_log() { # only the lines that fleet reads: the rest may be its users' prompts
    local pid
    [[ -n $PRODUCTION_LOG ]] || note_listeners
    for pid in "${LISTENERS[@]}"; do
        [[ -z $PRODUCTION_LOG && -f /proc/$pid/fd/2 ]] && PRODUCTION_LOG=$(readlink "/proc/$pid/fd/2")
    done
    if [[ -n $PRODUCTION_LOG ]]; then
        timeout -k 1 30 "${AS_SERVICE[@]}" tail -c 16M -- "$PRODUCTION_LOG"
    else
        runtime log "$(runtime run_id)" | head -n 5000
    fi 2>/dev/null | lines_fleet_reads >"$DIR/production.log"
}

job_during() {
    sample_gpus >"$DIR/evidence/0/idle" || cut_short gpu-tool
    trap 'cut_short intruder' USR1
    watch_for_production &
    run_arms
}

run_arms() {
    local arm late='' waiting=()
    for arm in $(unmeasured_arms "$LAST_ARM"); do waiting[arm]=$arm; done
    keep_to_the_end
    run_control
    arm=${waiting[*]} arm=${arm%% *}
    [[ $NEXT_ARM != only-when-told ]] || choose_arm "round$ROUND" "${waiting[@]}"
    while [[ -n $arm ]]; do
        [[ -z $BETWEEN_ARMS ]] || give_way_if_asked
        unset 'waiting[arm]'
        [[ -z $BESIDE ]] || require_room "$arm"
        # A shorter arm may follow one that could not finish.
        if has_time "$arm"; then run_arm "$arm"; else late=1; fi
        choose_arm "$arm" "${waiting[@]}"
    done
    [[ -z $late ]] || cut_short budget
}

# A timer or a colleague may start production. Production wins.
watch_for_production() {
    exec 9>&-
    until runtime is_started; do
        sleep 0.5
        is_alive $$ || return
    done
    kill -USR1 $$
}

job_undo() {
    ENDING=''
    [[ -n $BETWEEN_ARMS ]] || end_arm $((${#BESIDE} ? 0 : 100))
    hand_to_restore
    [[ ! -e $DIR/load ]] || rm -rf -- "$DIR/load"
    end_late_containers
}

job_clear() {
    local arm log
    sweep_arm_containers
    for ((arm = 1; arm <= ARMS + 1; arm++)); do release_private_writes "$arm"; done
    # A verbose arm has logged the requests of the operator's file.
    [[ -n $REPLAYS_A_FILE ]] || return 0
    for log in "$DIR"/evidence/*/console.log; do
        [[ -s $log ]] && without_requests <"$log" >"$log.read" && mv -fT -- "$log.read" "$log"
    done
    return 0
}

# Lets the controller see whether production came back in the same shape.
job_after() {
    local number
    OUT=$DIR/evidence/after
    clock
    DEADLINE=$((NOW + 1000))
    for number in "${STEPS_AFTER[@]}"; do run_step "$number"; done
}

job_evidence() {
    local log
    for log in arms/*/own/server.log; do
        # The service's user may have put a link in its place.
        [[ -s $log && $log =~ ^arms/($PARTS)/ ]] && section "evidence/$(echo "$log" | cut -d / -f 2)/server.log" \
            print_arm_log "$DIR/$log"
    done
    return 0
}

print_arm_log() { # FILE
    both_ends "$1" timeout -k 1 10 "${AS_SERVICE[@]}" | if [[ -n $REPLAYS_A_FILE ]]; then without_requests; else cat; fi
}

main() {
    dispatch "$@"
}
