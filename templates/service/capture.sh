# The command that each of several launches comes to.
#% include "service/all.sh"
#% include "service/sandbox.sh"

main() {
    local i pids
    load_service enter
    mapfile -t pids < <(runtime pids)
    find_api_key "${pids[@]}"
    for ((i = 0; i < LAUNCHES; i++)); do section "launch $i" capture_launch "$i"; done
    leave_service
}
