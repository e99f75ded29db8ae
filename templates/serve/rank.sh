# What an audit needs of one rank beyond its service's state: what its watch has said, in this run
# and the last, how the last one ended, and whether any of its processes is held still.
#% include "service/all.sh"

notes() { # LOG
    timeout -k 1 5 grep -aos -e 'fleet: r.*' -- "$1" | head -n 200
}

ending() { # LOG
    tail -c 64K -- "$1" 2>/dev/null | without_requests | scrub
}

held_still() { # PID...
    local pid
    for pid; do read_stat "$pid" && [[ ${STAT[0]} == [Tt] ]] && echo "$pid"; done
    return 0
}

main() {
    local log pids
    load_service
    log=$(runtime log_file)
    mapfile -t pids < <(runtime pids)
    find_api_key "${pids[@]}"
    section held held_still "${pids[@]}"
    section notes notes "$log"
    # The log is moved aside by the next start.
    ((${#pids[@]})) && log=$log.1
    section last-notes notes "$log"
    section last-log ending "$log"
}
