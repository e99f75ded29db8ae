# Arms beside a production that keeps serving. Watchers end the arm before production can suffer.
# FLOORS and NEEDS_N hold "DEVICE MIB" pairs: what must stay free, and what arm N needs to begin.

job_beside() { # STATE
    [[ $1 == active ]] || cut_short unsteady stopped
    : >"$DIR/beside" || cut_short disk-full
    clock
    DOWN_AT=$NOW DEADLINE=$((NOW + MAX_DOWNTIME_S * 100))
    sample_gpus >"$DIR/evidence/0/idle" || cut_short gpu-tool
    trap 'cut_short "$(cat -- "$DIR/alarm" || echo crowded)"' USR1
    watch_memory &
    watch_health &
    [[ ${FLOORS[*]} != *GPU* ]] || watch_gpus &
    run_arms
    use_endpoint 0
    is_busy || in_background generates_token 60 || { : >"$DIR/unwell"; cut_short production-unwell; }
}

alarm() { # REASON DETAIL...
    echo "$*" >"$DIR/alarm"
    [[ $1 != production-* ]] || : >"$DIR/unwell"
    kill -USR1 $$
    # The runner may be frozen, or waiting for a command.
    end_arm 0
    exit
}

free_ram() { # sets FREE[RAM]
    local name value
    while read -r name value _ && [[ $name != MemAvailable: ]]; do :; done </proc/meminfo
    FREE[RAM]=$((value / 1024))
}

free_gpus() { # sets FREE[GPU0] and so on
    local lines index free
    lines=$(sample_gpus) || return
    while read -r index _ free; do
        [[ $free != [0-9]* ]] || FREE[GPU$index]=${free%.*}
    done <<<"$lines"
}

has_free() { # KIND, then DEVICE MIB pairs: sets SHORT to the first of that kind with less, or unknown
    local kind=$1
    while (($# > 2)); do
        SHORT="$2 had ${FREE[$2]:-unknown} MiB free, and $3 must be"
        [[ $2 != "$kind"* ]] || ((${FREE[$2]:--1} >= $3)) || return
        shift 2
    done
}

require_room() { # N: what was free at pre-flight may not be now
    local -n needs=NEEDS_$1
    local -A FREE=()
    local SHORT
    free_ram
    free_gpus || cut_short gpu-tool
    has_free '' "${needs[@]}" || cut_short no-room "$SHORT"
    event beside
}

watch_memory() {
    local -A FREE=()
    exec 9>&-
    while is_alive $$; do
        free_ram
        has_free RAM "${FLOORS[@]}" || alarm crowded "$SHORT"
        ((${#LISTENERS[@]} == 0)) || any_alive "${LISTENERS[@]}" || alarm production-ended
        sleep 0.1
    done
}

watch_gpus() {
    local -A FREE
    exec 9>&-
    while is_alive $$; do
        FREE=()
        free_gpus || alarm gpu-tool
        has_free GPU "${FLOORS[@]}" || alarm crowded "$SHORT"
        sleep 0.1
    done
}

watch_health() {
    local misses=0
    exec 9>&-
    use_endpoint 0
    while is_alive $$; do
        if is_healthy; then misses=0; else ((++misses < 3)) || alarm production-unwell; fi
        sleep 0.5
    done
}

# A production that died or faltered here is owed the same restore as one that was stopped.
hand_to_restore() {
    [[ -e $DIR/beside ]] || return 0
    [[ ! -e $DIR/unwell && $(runtime state) == active ]] || change_state new down
}
