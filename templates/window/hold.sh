# Holding new connections while production is away. HOLD_GID is empty where the window does not hold.
# The holder is a unit of its own, so that it outlives a killed runner, and then the window for as long
# as it relays. It holds while the file holding.PORT exists, where PORT is its own.
#% include "service/holding.sh"
#% include "window/holder.sh"

HOLDING=''
[[ -z $HOLD_GID ]] || AS_EXEMPT=(setpriv "--regid=$HOLD_GID" --keep-groups) HELD_PORT=$PORT

begin_hold() { # sets HOLDING to the holder's folder
    local port NETWORK=() polls
    [[ -n $HOLD_GID && -z $HOLDING ]] && port_is_open || return 0
    until port=$((20000 + RANDOM % 10000)) && [[ -z $(sockets --all sport = ":$port") && ! -e /run/fleet-hold-$port ]]; do :; done
    hold_rules "$port" "${PRODUCTION_PIDS[@]}" >"$DIR/holding.$port" || cut_short disk-full
    start_holder "$port" || cut_short cannot-hold
    HOLDING=/run/fleet-hold-$port
    for ((polls = 0; polls < 1000; polls++)); do
        [[ ! -e $HOLDING/on ]] || return 0
        nap 0.01
    done
    cut_short cannot-hold
}

start_holder() { # PORT
    local unit=fleet-hold-$1 uid name hex both=() listen=("ListenStream=127.0.0.1:$1")
    # A held connection has production's port. The kernel lets a server bind that all the same only if
    # both reuse the address, or both reuse the port and have one owner.
    printf -v hex %04X "$PORT"
    uid=$(sed -nE "s/^ *[0-9]+: \w+:$hex \S+ 0A( +\S+){3} +([0-9]+) .*/\2/p" /proc/net/tcp{,6} 2>/dev/null | head -n 1)
    ! grep -qs '^0*1 ' /proc/net/if_inet6 || listen+=("ListenStream=[::1]:$1")
    for name in IPAddress{Allow,Deny}; do [[ -z ${PROPERTY[$name]:-} ]] || listen+=("$name=${PROPERTY[$name]}"); done
    [[ ${SCOPE:-} != system || -z ${PROPERTY[Slice]:-} ]] || both=("Slice=${PROPERTY[Slice]}")
    listen+=("${both[@]}" Transparent=yes ReusePort=yes NoDelay=yes Backlog=4096)
    transient_unit "$DIR/window.sh" "--unit=$unit" --description="fleet's holder of port $PORT" \
        "${listen[@]/#/--socket-property=}" "${both[@]/#/--property=}" \
        --property={"RuntimeDirectory=$unit",IgnoreSIGPIPE=no,TasksMax=8192,TimeoutStopSec=5,StandardOutput=null} \
        "--property=ExecStopPost=-$(PATH=$PATH:/usr/sbin:/sbin type -P nft) delete table inet fleet_hold_$1" \
        "--property=ExecStopPost=-$(type -P systemctl) stop --no-block $unit.socket" \
        -- holder "$1" "${uid:-0}" "${PROPERTY[ControlGroup]:-}" &&
        timeout -k 1 30 systemctl start -- "$unit.service"
} 9>&-

is_holding() {
    compgen -G "$DIR/holding.*" >/dev/null
}

release_hold() { # whoever restores may call it, and more than once
    HOLDING=''
    ! is_holding || mv -fT -- "$DIR"/holding.* "$DIR/released"
}

end_holder() { # with every connection that it has
    local file=("$DIR"/holding.*)
    [[ -e ${file[0]} ]] || return 0
    release_hold
    await_holder
    timeout -k 1 20 systemctl stop -- "fleet-hold-${file[0]##*.}".{socket,service} 2>/dev/null
}

# So that the window's events have the holder's figures, and its unit is gone unless it still relays.
await_holder() {
    local polls port events
    [[ -n $HOLD_GID ]] && port=$(sed -nE '1s/^table inet fleet_hold_([0-9]+).*/\1/p' "$DIR/released" 2>/dev/null) || return 0
    for ((polls = 0; polls < 300; polls++)); do
        # A runner that was killed may have made the socket, and never started its service.
        [[ -e /run/fleet-hold-$port ]] || { timeout -k 1 10 systemctl stop -- "fleet-hold-$port".{socket,service} 2>/dev/null; break; }
        events=$(<"$DIR/events")
        [[ ${events##*' holding'} == *' released '* ]] && compgen -G "/run/fleet-hold-$port/open/*" >/dev/null && break
        [[ ${events##*' holding'} == *' released '* ]] || ! compgen -G "/run/fleet-hold-$port/waiting/*" >/dev/null || polls=0
        sleep 0.05 9>&-
    done
    return 0
}

# A client that keeps its connection would never reach the holder, so it is closed between two requests.
# The safest moment is just after a reply: a client that then pauses at all cannot be sending its next.
# RUNNING was read at ASKED_AT. Fails while a connection is left that may yet carry a request.
close_idle_connections() { # PATIENT: until it is empty, one in the middle of its pause is left alone
    local connection own peer sent received since streaming=0 idle=() left=0
    read_connections "${PRODUCTION_PIDS[@]}" || return 0
    clock
    since=$(((NOW - ASKED_AT) * 10))
    for connection in "${CONNECTIONS[@]}"; do
        sent=${connection% *} sent=${sent##* } received=${connection##* }
        own=${connection#* } peer=${own#* } own=${own%% *} peer=${peer%% *}
        ((++left))
        ((sent >= 0 && received > since + 100)) || continue
        # The server's count is met only by streams that have sent something since it was read.
        ((RUNNING > 0 && sent < since - 30)) && ((++streaming)) && continue
        ((${connection%% *} == 0 && sent >= 20)) || continue
        # A reply that ended as it began may be a stream's headers, with its request still in a queue.
        if ((received - sent > 100)); then
            ((sent < 200 || sent > 2000)) || [[ -z $1 ]] || continue
        else
            ((RUNNING == 0 && sent > 300)) || continue
        fi
        idle+=(or '(' src "$own" dst "$peer" ')')
    done
    ((${#idle[@]} && streaming >= RUNNING)) || return $((left > 0))
    # A kernel that cannot close them lists none, and waiting would not change that.
    [[ -n $(sockets --kill state established "${idle[@]:1}") ]] || return 0
    return $((left > ${#idle[@]} / 7))
}
