# The connections of a server's clients, as the kernel has them. Needs processes.sh.

in_other_network() { # PID: as a container is
    [[ -e /proc/$1/net/tcp && ! /proc/$1/net/tcp -ef /proc/self/net/tcp ]]
}

address_text() { # HEX: sets ADDRESS; /proc/net prints each four bytes of an address backwards
    local hex=${1#0000000000000000FFFF0000} bytes=() i
    for ((i = 0; i < ${#hex}; i += 8)); do
        bytes+=("0x${hex:i+6:2}" "0x${hex:i+4:2}" "0x${hex:i+2:2}" "0x${hex:i:2}")
    done
    if ((${#bytes[@]} == 4)); then
        printf -v ADDRESS '%d.%d.%d.%d' "${bytes[@]}"
    else
        printf -v ADDRESS '%02x%02x:' "${bytes[@]}"
        ADDRESS=${ADDRESS%:}
    fi
}

find_held() { # sets HELD, by their clients' ports, to the connections that a holder has; see window/relay.sh
    local file
    HELD=()
    for file in /run/fleet-hold-*/open/*; do
        [[ ${file##*/} =~ ^([1-9][0-9]{0,4})\. ]] && HELD[BASH_REMATCH[1]]=1
    done
    return 0
}

# Sets CLIENTS to the connections that are open to PORT. In a container the port has another number,
# so there it counts those to any listening port, but for the container's connections to itself.
count_clients() { # PID...: the server's
    local pid ports inside=0 HELD
    find_held
    printf -v ports %04X "$PORT"
    CLIENTS=0
    while read -r pid; do
        [[ -n ${HELD[16#$pid]:-} ]] || ((++CLIENTS))
    done < <(sed -nE "s/^ *[0-9]+: [0-9A-F]+:$ports [0-9A-F]+:(....) 01 .*/\1/p" /proc/net/tcp{,6})
    [[ -z ${OWN_ADDRESS:-} ]] || CLIENTS=0
    for pid; do
        in_other_network "$pid" || continue
        ports=$(listening_sockets "$pid" | cut -d ' ' -f 2 | paste -s -d '|')
        inside=$(cat "/proc/$pid"/net/tcp{,6} | grep -E "^ *[0-9]+: [0-9A-F]+:($ports) \S+ 01 " | grep -cvE ': (\w+):\w+ \1:')
        break
    done
    ((inside <= CLIENTS)) || CLIENTS=$inside
} 2>/dev/null

sockets() { # SS_ARGUMENT...: in the network that NETWORK enters
    PATH=$PATH:/usr/sbin:/sbin timeout -k 1 5 "${NETWORK[@]}" ss -Htn "$@" 2>/dev/null
}

# Sets CONNECTIONS to "UNSENT LOCAL PEER SENT RECEIVED" for each connection on which a request has come:
# the bytes that the client has yet to get, and the milliseconds since data last went either way. SENT is
# -1 while the client awaits any of its reply. NETWORK is where they were found.
# Fails where the host has no `ss`, or a container is out of reach.
read_connections() { # PID...: the server's
    local pid port filter=()
    CONNECTIONS=() NETWORK=()
    for pid; do
        in_other_network "$pid" || continue
        NETWORK=(nsenter --target "$pid" --net)
        for port in $(own_ports "$pid" "$@"); do filter+=(or sport '=' ":$((16#$port))"); done
        ((${#filter[@]} == 0)) || add_connections "${filter[@]:1}" || return 1
        # Those of a rootless container come from a proxy inside it, and are seen on the host.
        ((${#CONNECTIONS[@]} == 0)) || return 0
        break
    done
    NETWORK=()
    [[ -n ${OWN_ADDRESS:-} ]] || add_connections sport = ":$PORT"
}

own_ports() { # PID PID...: in the first one's network, which other containers may share, those that the rest hold
    local folders=("${@:2}") held port inode
    folders=("${folders[@]/#//proc/}")
    held=$(timeout -k 1 5 ls -l "${folders[@]/%//fd/}" 2>/dev/null)
    while read -r _ port inode; do
        [[ $held == *socket:* && $held != *"socket:[$inode]"* ]] || echo "$port"
    done < <(listening_sockets "$1")
}

add_connections() { # FILTER...
    local listed unsent own peer figures sent received HELD=()
    listed=$(sockets --info state established "$@") || return 1
    ((${#NETWORK[@]})) || find_held
    while read -r _ unsent own peer _ && read -r figures; do
        [[ $figures == *bytes_received:* && -z ${HELD[${peer##*:}]:-} ]] || continue
        ((${#NETWORK[@]} == 0)) || [[ ${own%:*} != "${peer%:*}" ]] || continue
        # ss leaves out each figure that is zero.
        [[ $figures =~ lastsnd:([0-9]+) ]] && sent=${BASH_REMATCH[1]} || sent=0
        [[ $figures =~ lastrcv:([0-9]+) ]] && received=${BASH_REMATCH[1]} || received=0
        [[ $figures == *data_segs_out:* ]] && ((received >= sent && (unsent == 0 || sent < 100))) || sent=-1
        CONNECTIONS+=("$unsent $own $peer $sent $received")
    done < <(printf '%s\n' "$listed")
    return 0
}

# Sets ACTIVE to the connections that await a reply, or were sent some of one in the last MILLISECONDS.
count_active_clients() { # MILLISECONDS PID...
    local connection sent
    read_connections "${@:2}" || return 1
    ACTIVE=0
    for connection in "${CONNECTIONS[@]}"; do
        sent=${connection% *}
        ((${sent##* } >= $1)) || ((++ACTIVE))
    done
    return 0
}

# The kernel keeps a connection for a minute after its server has closed it.
port_has_closed_connections() {
    local port
    printf -v port %04X "$PORT"
    grep -qsE "^ *[0-9]+: [0-9A-F]+:$port \S+ 0[4569B] " /proc/net/tcp{,6}
}
