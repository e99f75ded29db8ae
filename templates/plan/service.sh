# A host's GPUs, and the processes and main memory of the service that a plan would replace.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/service.sh"
#% include "lib/gpus.sh"

# A mapped model's pages are cache, which the kernel already counts as available.
private_kib() { # PID...
    local pid
    for pid; do
        sed -nE 's/^RssAnon:\s*([0-9]+) kB/\1/p' "/proc/$pid/status" 2>/dev/null
    done
    return 0
}

main() {
    local pids=()
    report_gpus
    [[ $(service_state) == inactive ]] || mapfile -t pids < <(service_pids)
    section pids echo "${pids[*]}"
    section private private_kib "${pids[@]}"
}
