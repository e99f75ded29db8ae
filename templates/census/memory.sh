# Memory, as lines of "DEVICE USED_MIB FREE_MIB": one for each GPU, and one for RAM.

sample() {
    local pid name value resident=0
    for pid in "${SERVER_PIDS[@]}"; do
        read_stat "$pid" && resident=$((resident + STAT[21]))
    done
    while read -r name value _; do
        [[ $name == MemAvailable: ]] && break
    done </proc/meminfo
    # A server that has died holds nothing, which is no reading of it.
    ((resident == 0)) || echo "ram $((resident * PAGE_BYTES / 1048576)) $((value / 1024))"
    sample_gpus
}

# A tool that stops answering twice suggests a wedged driver. No more arms are booted on that.
settle() {
    sample >"$OUT/settle" || sample >"$OUT/settle" || { has_space && cut_short gpu-tool; } || cut_short disk-full
}

keep_sampling() { # N
    local round
    exec 9>&-
    for ((round = 1; ; round++)); do
        is_alive $$ || return
        sample >>"$OUT/samples"
        if (($1 > 0 && round % 4 == 0)) && log_floods; then
            : >"$OUT/flood"
            kill -KILL "${SERVER_PIDS[@]}"
        fi
        sleep 0.25
    done
}

# The driver may free the last arm's memory a moment after its process has gone. Each GPU is held
# against its own level after the stop, because others may be using it too.
await_idle_gpus() {
    local index used idle=() held
    while read -r index used _; do
        [[ $used == - ]] || idle[index]=$used
    done <"$DIR/evidence/0/idle"
    ((${#idle[@]})) || return 0
    clock
    local deadline=$((NOW + 500))
    while :; do
        sample_gpus >"$OUT/idle" || sample_gpus >"$OUT/idle" || cut_short gpu-tool
        held=''
        while read -r index used _; do
            [[ $used != - && " ${GPUS[*]:-$index} " == *" $index "* ]] && ((used > ${idle[index]:-used} + 128)) && held=1
        done <"$OUT/idle"
        [[ -n $held ]] && before "$deadline" || return 0
        nap 0.1
    done
}
