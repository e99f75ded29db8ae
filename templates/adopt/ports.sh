# The ports on which SERVER_PID listens.
#% include "lib/base.sh"
#% include "lib/processes.sh"

listening_ports() {
    local open port inode
    open=$(timeout -k 1 10 ls -l "/proc/$SERVER_PID/fd/" 2>/dev/null)
    while read -r _ port inode; do
        [[ $open == *"socket:[$inode]"* ]] && echo "$((16#$port))"
    done < <(listening_sockets)
    return 0
}

main() {
    section ports listening_ports
}
