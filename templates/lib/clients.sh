# The connections of a server's clients, as the kernel has them. Needs processes.sh.

in_other_network() { # PID: as a container is
    [[ -e /proc/$1/net/tcp && ! /proc/$1/net/tcp -ef /proc/self/net/tcp ]]
}

# Sets CLIENTS to the connections that are open to PORT. In a container the port has another number,
# so there it counts those to any listening port, but for the container's connections to itself.
count_clients() { # PID...: the server's
    local pid ports inside=0
    printf -v ports %04X "$PORT"
    CLIENTS=$(cat /proc/net/tcp{,6} | grep -cE "^ *[0-9]+: [0-9A-F]+:$ports \S+ 01 ")
    for pid; do
        in_other_network "$pid" || continue
        ports=$(listening_sockets "$pid" | cut -d ' ' -f 2 | paste -s -d '|')
        inside=$(cat "/proc/$pid"/net/tcp{,6} | grep -E "^ *[0-9]+: [0-9A-F]+:($ports) \S+ 01 " | grep -cvE ': (\w+):\w+ \1:')
        break
    done
    ((inside <= CLIENTS)) || CLIENTS=$inside
} 2>/dev/null

# Sets ACTIVE to the connections that await a reply, or were sent some of one in the last MILLISECONDS.
# Fails where the host has no `ss`, or the connections are in a container.
count_active_clients() { # MILLISECONDS PID...
    local pid sockets line sent received
    for pid in "${@:2}"; do ! in_other_network "$pid" || return 1; done
    sockets=$(PATH=$PATH:/usr/sbin:/sbin timeout -k 1 5 ss -Htin state established sport = ":$PORT" 2>/dev/null) || return 1
    ACTIVE=0
    while IFS= read -r line; do
        # ss leaves out each figure that is zero.
        [[ $line == *bytes_received:* ]] || continue
        [[ $line =~ lastsnd:([0-9]+) ]] && sent=${BASH_REMATCH[1]} || sent=0
        [[ $line =~ lastrcv:([0-9]+) ]] && received=${BASH_REMATCH[1]} || received=0
        if [[ $line != *data_segs_out:* ]] || ((received < sent || sent < $1)); then ((++ACTIVE)); fi
    done < <(printf '%s\n' "$sockets")
    return 0
}

# The kernel keeps a connection for a minute after its server has closed it.
port_has_closed_connections() {
    local port
    printf -v port %04X "$PORT"
    grep -qsE "^ *[0-9]+: [0-9A-F]+:$port \S+ 0[4569B] " /proc/net/tcp{,6}
}
