# The nftables rules that send a service's new connections to a holder, and whether they can be had.
#
# tproxy changes no address or port, so the host's input firewall sees what it always saw. A rule whose
# socket is gone matches nothing. Only the addresses on which the server listens are taken.

firewall() { # NFT_ARGUMENT...
    PATH=$PATH:/usr/sbin:/sbin timeout -k 1 10 nft "$@"
}

report_holding() { # PID...: NAME=VALUE lines for fleet.window.hold
    local HOLD_GID=61000 NETWORK=()
    while getent group "$HOLD_GID" >/dev/null; do ((++HOLD_GID)); done
    echo "hold_gid=$HOLD_GID"
    echo "hold_obstacle=$(holding_obstacle "$@")"
    ((EUID == 0)) && is_published "$@" || return 0
    has_siblings && echo hold_siblings=1
    forwarding_is_filtered && echo hold_forwarding_filtered=1
    firewall list chains 2>/dev/null | grep -q 'hook input .*policy drop' && echo hold_input_filtered=1
    return 0
}

holding_obstacle() { # PID...: prints one word, or nothing
    local tool
    ((EUID == 0)) && [[ -z ${FLEET_HOST_DIR:-} && -d /run/systemd/system ]] || { echo no-root && return; }
    for tool in nft ss setpriv systemd-socket-activate; do
        PATH=$PATH:/usr/sbin:/sbin type -P "$tool" >/dev/null || { echo "no-$tool" && return; }
    done
    case $(listening_addresses) in
    '') echo no-listener && return ;;
    *%*) echo own-filter && return ;;
    esac
    has_port_to_itself "$@" || { echo shared-port && return; }
    # The holder's socket takes on the unit's lists of addresses, and passes requests on from this host.
    [[ -z ${PROPERTY[IPAddressDeny]:-} || ${PROPERTY[IPAddressAllow]:-} == *127.0.0.* ]] &&
        [[ -z ${PROPERTY[IPIngressFilterPath]:-}${PROPERTY[RestrictNetworkInterfaces]:-} && ${PROPERTY[TriggeredBy]:-} != *.socket* ]] ||
        { echo own-filter && return; }
    printf '%s\n' "${UNIT_TEXT:-}" | grep -qE '^Exec.*(\b(nc|ncat|netcat|lsof|fuser) |/dev/tcp/)' && echo probes-port && return
    hold_rules 1 "$@" | firewall --check --file - 2>/dev/null || echo kernel
}

# Another listener on the port, or a proxy in front of the server, may choose its clients by their address.
has_port_to_itself() { # PID...
    local pid name
    for pid in $(listener_pids "$PORT"); do
        [[ " $* " != *" $pid "* ]] || continue
        is_published "$@" && read -r name <"/proc/$pid/comm" || return
        [[ $name == @(docker*|conmon|podman|rootless*|pasta*|passt*|slirp4netns|exe) ]] || return
    done
    ! is_published "$@" || (($(client 10 ps --format '{{.Ports}}' | grep -c -F ":$PORT->") <= 1))
} 2>/dev/null

has_siblings() { # other containers may reach it by its name, past the host's rules
    [[ ${FACT[network]:-default} != @(default|bridge|host|none|podman|pasta*|slirp4netns*) ]] &&
        (($(client 10 ps --quiet --filter "network=${FACT[network]}" | grep -c .) > 1))
} 2>/dev/null

listening_addresses() { # one a line; * is every address of both families
    local address NETWORK=()
    while read -r _ _ address _; do echo "${address%:*}"; done < <(sockets state listening sport = ":$PORT") | sort -u
}

is_published() { # PID...: the server is in a container, to which other machines' packets are forwarded
    local pid
    for pid; do in_other_network "$pid" && return; done
    return 1
}

# Held packets are not forwarded, so they would escape any such rules but the container runtime's own.
forwarding_is_filtered() {
    local own='^table ip6? (filter|mangle) .*chain FORWARD |^table (ip6? docker-bridges|inet netavark) '
    {
        firewall list chains | sed -nE '/^table /h; /^\s*chain /{x; s/\n.*//; G; h}; /hook forward/{g; s/\n//; p}' | grep -vE "$own"
        for family in iptables ip6tables; do
            PATH=$PATH:/usr/sbin:/sbin timeout -k 1 10 "$family-save" | grep -E '^-A (DOCKER-USER|FORWARD|NETAVARK_ADMIN) ' |
                grep -vE -e '-j (RETURN|ACCEPT|DOCKER[A-Z0-9-]*|NETAVARK_\w+|CNI-\w+)$' -e '^-A FORWARD -j ufw6?-'
        done
        firewall list chain ip filter DOCKER-USER | grep -E '\b(drop|reject|jump|goto)\b'
    } 2>/dev/null | grep -q .
}

known_clients() { # PID...: the addresses that the firewall has lately let through to the container
    local pid peer ADDRESS
    for pid; do in_other_network "$pid" && break; done
    while read -r peer; do
        address_text "$peer" && echo "$ADDRESS"
    done < <(sed -nE "s/^ *[0-9]+: \w+:($(listening_sockets "$pid" | cut -d ' ' -f 2 | paste -s -d '|')) (\w+):\w+ 0[1-9] .*/\2/p" \
        "/proc/$pid"/net/tcp{,6} | sort -u)
} 2>/dev/null

destinations() { # "FAMILY MATCH" for each address on which the server listens
    local address
    while read -r address; do
        case $address in
        '*') printf '%s\n' 'ip meta nfproto ipv4 fib daddr type local' 'ip6 meta nfproto ipv6 fib daddr type local' ;;
        0.0.0.0) echo 'ip meta nfproto ipv4 fib daddr type local' ;;
        '[::]') echo 'ip6 meta nfproto ipv6 fib daddr type local' ;;
        '[::ffff:'*) address=${address##*:} && echo "ip ip daddr ${address%]}" ;;
        '['*) echo "ip6 ip6 daddr ${address:1:-1}" ;;
        *) echo "ip ip daddr $address" ;;
        esac
    done < <(listening_addresses)
}

hold_rules() { # HOLDER_PORT PID...: fleet's own connections are those of the group HOLD_GID
    local syn="tcp dport $PORT tcp flags & (syn | ack) == syn" family match hold='' stay='' from sources known='' published=''
    local -A loopback=([ip]=127.0.0.1 [ip6]='[::1]') is_of=([ip]='\.' [ip6]=:)
    is_published "${@:2}" && published=1
    [[ -n $published ]] && forwarding_is_filtered && known=$(echo && known_clients "${@:2}" && echo none)
    while read -r family match; do
        sources=('')
        if [[ -n $known ]]; then
            from=$(printf '%s\n' "$known" | grep -e "${is_of[$family]}" | paste -s -d ,)
            sources=('fib saddr type local' ${from:+"$family saddr { $from }"})
        fi
        for from in "${sources[@]}"; do
            hold+="$syn $from $match tproxy $family to ${loopback[$family]}:$1 accept"$'\n'
            # The first chain to translate a connection has the last word, and this one changes nothing.
            stay+="$syn $from $match dnat $family to $family daddr"$'\n'
        done
    done < <(destinations)
    printf '%s\n' "table inet fleet_hold_$1 {" 'set own { type inet_service; flags dynamic, timeout; timeout 1s; }' \
        'chain note_own { type filter hook output priority -150' "$syn meta skgid $HOLD_GID update @own { tcp sport }" '}' \
        'chain hold { type filter hook prerouting priority -90' 'iif lo tcp sport @own return' "$hold}"
    [[ -z $published ]] || printf '%s\n' 'chain stay { type nat hook prerouting priority -110' "$stay}" \
        'chain stay_local { type nat hook output priority -110' "meta skgid $HOLD_GID return" \
        "${stay//fib saddr type local/}}"
    echo '}'
}
