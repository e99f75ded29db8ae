# What the server itself answers. DESCRIBE and GENERATE hold NAME PATH BODY, repeated.

print_listeners() { # the addresses on which PORT listens, in hexadecimal
    local address port
    while read -r address port _; do
        ((16#$port == PORT)) && echo "$address"
    done < <(listening_sockets)
    return 0
}

find_url() { # sets URL; /proc/net prints each four bytes of an address backwards
    local address bytes=() i
    URL=http://127.0.0.1:$PORT
    address=$(print_listeners | sort | head -n 1)
    [[ $address == *[1-9A-F]* ]] || return 0
    for ((i = 0; i < ${#address}; i += 8)); do
        bytes+=("0x${address:i+6:2}" "0x${address:i+4:2}" "0x${address:i+2:2}" "0x${address:i:2}")
    done
    if ((${#bytes[@]} == 4)); then
        printf -v URL 'http://%d.%d.%d.%d:%d' "${bytes[@]}" "$PORT"
    else
        printf -v address '%02x%02x:' "${bytes[@]}"
        URL="http://[${address%:}]:$PORT"
    fi
}

ask() { # PERCENT NAME PATH BODY: sets REPLY; fails unless it is a whole reply with status 200
    local ALLOWED DEADLINE=$((DEADLINE - 30)) good=$'\n200 [0-9.,]+ 0$'
    # Silence for less than a second says nothing about the server.
    before $((DEADLINE - 100)) || return
    allow "$1"
    [[ $ALLOWED == 0.* ]] && ALLOWED=1
    REPLY=$(exchange "$ALLOWED" "$3" ${4:+--data-binary "$4"} | head -c 1M | tr -d '\0')
    section "${PREFIX}reply $2" print_redacted "$ALLOWED" "$REPLY"$'\n'
    [[ $REPLY == *$'\n'40[13]\ * ]] && WANTS_KEY=1
    [[ $REPLY =~ $good ]]
}

ask_without_key() { # where it has a key, or has asked for one
    [[ -n $API_KEY${WANTS_KEY:-} ]] || return 0
    local i REPLY API_KEY='' PREFIX="${PREFIX}keyless "
    for ((i = 0; i < ${#KEYLESS[@]}; i += 3)); do ask 10 "${KEYLESS[@]:i:3}"; done
}

ask_server() {
    local i turn
    find_url
    section "${PREFIX}url" echo "$URL"
    ask 30 health "$HEALTH_PATH" '' || return 0
    for ((i = 0; i < ${#DESCRIBE[@]}; i += 3)); do
        ask 30 "${DESCRIBE[@]:i:3}"
        [[ -n $ASLEEP_PATTERN && $REPLY =~ $ASLEEP_PATTERN ]] && return 0
    done
    ask_without_key
    ((${#GENERATE[@]})) || return 0
    # Services that share a GPU take turns, or each would slow the other down.
    exec {turn}<"/proc/$$" && flock --wait $((BUDGET / 1000)) "$turn"
    for ((i = 0; i < ${#GENERATE[@]}; i += 3)); do
        ask 50 "${GENERATE[@]:i:3}" || return 0
    done
}
