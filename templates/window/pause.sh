# Holding the processes named under `pause` still. Each is written down before it is stopped.

pause_processes() {
    local name pid more=1 roots exempt=" 1 $$ $WATCHDOG ${PRODUCTION_PIDS[*]} " round
    ((${#PAUSE[@]})) || return 0
    # A running parent may fork while its children are being stopped, so look again.
    for ((round = 0; more && round < 20; round++)); do
        more=0
        mapfile -t roots < <(for name in "${PAUSE[@]}"; do named_pids "$name"; done)
        for pid in $(tree_pids "${roots[@]}"); do
            [[ $exempt != *" $pid "* ]] && read_stat "$pid" || continue
            exempt+="$pid "
            # One that somebody else has stopped stays theirs to resume.
            [[ ${STAT[0]} != [TtZ] ]] || continue
            [[ ${STAT[3]} != "$$" && ${STAT[3]} != "$WATCHDOG" ]] || continue
            kill -0 "$pid" 2>/dev/null || continue
            record_pid "$pid" >>"$DIR/paused" || { is_alive "$pid" && cut_short disk-full; }
            kill -STOP "$pid" 2>/dev/null && more=1
        done
    done
}

resume_processes() {
    local pid started boot current
    [[ -e $DIR/paused ]] && read -r current </proc/sys/kernel/random/boot_id || return 0
    # Children first: a shell that wakes to find its child stopped takes the terminal from it.
    while read -r pid started boot; do
        [[ $boot == "$current" ]] && is_alive "$pid" "$started" && kill -CONT "$pid"
    done < <(tac -- "$DIR/paused")
}
