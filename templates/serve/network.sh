# What ranks need of each other's hosts; see fleet.jobs.serve.nodes.network.
#% include "lib/base.sh"

list_addresses() { # lines of INTERFACE ADDRESS/PREFIX MBIT_PER_S
    local listed name address
    listed=$(PATH=$PATH:/usr/sbin:/sbin timeout -k 1 10 ip -o -4 address show up scope global) || return
    while read -r _ name _ address _; do
        [[ -z $name ]] || echo "$name $address $(cat -- "/sys/class/net/$name/speed" 2>/dev/null)"
    done <<<"$listed"
}

# Each host says its own name on the master port, so an address that leads elsewhere is seen too.
answer_peers() { # until each has asked, or the time is up
    local line count=1 listener
    # shellcheck disable=SC2016
    exec 5< <(exec timeout -k 1 "$WAIT_S" systemd-socket-activate --accept --inetd \
        --listen "${ADDRESSES[RANK]}:$MASTER_PORT" -- /bin/sh -c 'echo "$0"; echo asked >&2' "$TOKEN-$RANK" 2>&1 >/dev/null)
    listener=$!
    while ((count < ${#ADDRESSES[@]})) && read -r line <&5; do
        [[ $line != asked ]] || count=$((count + 1))
        [[ $line != *@(Failed|failed)* ]] || echo "deaf $line"
    done
    kill "$listener" 2>/dev/null
    cat <&5 >/dev/null
}

ask_peer() { # RANK
    local said deadline
    clock
    deadline=$((NOW + WAIT_S * 100))
    # shellcheck disable=SC2016
    until said=$(timeout 3 "$BASH" -c 'head -c 100 <"/dev/tcp/$0/$1"' "${ADDRESSES[$1]}" "$MASTER_PORT" 2>&1) && [[ $said == "$TOKEN-$1" ]]; do
        before "$deadline" || { echo "$1 ${said##*: }" && return; }
        sleep 0.05
    done
}

reach() { # prints RANK WHY for each that does not answer
    local rank
    answer_peers &
    for rank in "${!ADDRESSES[@]}"; do
        ((rank == RANK)) || ask_peer "$rank" &
    done
    wait
}

main() {
    section result "$ACTION"
}
