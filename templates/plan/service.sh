# A host's GPUs, and the processes and main memory of the service that a plan would replace.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/service.sh"
#% include "lib/gpus.sh"

main() {
    local pids=()
    report_gpus
    [[ $(service_state) == inactive ]] || mapfile -t pids < <(service_pids)
    section pids echo "${pids[*]}"
    section private private_kib "${pids[@]}"
}
