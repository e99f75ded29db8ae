# The text of a service's scripts, without secrets, and what its server has open. None of them is run.
#% include "lib/all.sh"

script_text() { # FILE: fails for a program that is not text
    timeout -k 1 10 "${AS_SERVICE[@]}" grep -Iq . -- "$1" || return
    timeout -k 1 10 "${AS_SERVICE[@]}" head -c 256K -- "$1" | scrub
}

listening_ports() {
    local open port inode
    open=$(timeout -k 1 10 ls -l "/proc/$SERVER_PID/fd/" 2>/dev/null)
    while read -r _ port inode; do
        [[ $open == *"socket:[$inode]"* ]] && echo "$((16#$port))"
    done < <(listening_sockets)
    return 0
}

main() {
    local i
    load_service
    find_api_key "$SERVER_PID"
    for i in "${!FILES[@]}"; do section "file $i" script_text "${FILES[i]}"; done
    section environment-files printf '%s\0' "${ENVIRONMENT_FILES[@]}"
    section outputs readlink -z "/proc/$SERVER_PID/fd/"{2,1}
    section ports listening_ports
}
