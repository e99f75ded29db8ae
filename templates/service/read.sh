# The text of FILES without their secrets, and the digest of each. None of them is run.
#% include "service/all.sh"

print_source() { # FILE: its digest, and then its text
    local TEXT HIDDEN=''
    read_source "$1" || return
    printf %s "$TEXT" | sha256sum | cut -c 1-64
    redact "${HIDDEN:-$TEXT}"
    printf %s "$TEXT"
}

main() {
    local i pids
    load_service enter
    mapfile -t pids < <(runtime pids)
    find_api_key "${pids[@]}"
    for i in "${!FILES[@]}"; do section "file $i" print_source "${FILES[i]}"; done
    leave_service
}
