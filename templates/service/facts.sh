# A service and the host around it.
#% include "lib/all.sh"
#% include "lib/gpus.sh"

free_space() { # FOLDER: MiB, on the nearest part of the path that exists
    local folder=$1
    until [[ -d $folder ]]; do folder=$(dirname -- "$folder"); done
    df --block-size=1M --output=avail -- "$folder" | tail -n 1
}

cpu_load() { # "PID TICKS NAME" for each busy process, over half a second, after "CPUS TICKS_PER_S"
    local pid name ticks before=()
    echo "$(nproc --all) $(getconf CLK_TCK)"
    while read -r pid ticks name; do before[pid]=$ticks; done < <(process_ticks)
    sleep 0.5
    while read -r pid ticks name; do
        ticks=$((ticks - ${before[pid]:-0}))
        ((ticks > 2)) && [[ $pid != "$$" ]] && echo "$pid $ticks $name"
    done < <(process_ticks)
    return 0
}

process_ticks() {
    local pid user system name
    cat /proc/[0-9]*/stat 2>/dev/null | LC_ALL=C sed -nE 's/^([0-9]+) \((.*)\) (\S+ ){11}([0-9]+) ([0-9]+) .*/\1 \4 \5 \2/p' |
        while read -r pid user system name; do echo "$pid $((user + system)) $name"; done
}

pausable() { # NAME: "PID may|denied" for it and its descendants
    local pid roots
    mapfile -t roots < <(named_pids "$1")
    for pid in $(tree_pids "${roots[@]}"); do
        if [[ $pid == "$$" ]]; then
            echo "$pid ours"
        elif kill -0 "$pid" 2>/dev/null; then
            echo "$pid may"
        elif is_alive "$pid"; then
            echo "$pid denied"
        fi
    done
}

main() {
    local i
    report_service ''
    report_gpus
    section listening listening_sockets
    section disk free_space "$STATE"
    for i in "${!PAUSE[@]}"; do section "pause $i" pausable "${PAUSE[i]}"; done
    section cpu cpu_load
}
