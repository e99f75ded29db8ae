# Requests to a server on this host. Needs secrets.sh. ENDPOINT_N is from fleet.service.http.

API_KEY='' REPLY_ENDING='\n%{http_code} %{time_total}'

use_endpoint() { # N: sets URL, HEALTH_PATH and the others that it has
    local -n endpoint=ENDPOINT_$1
    local name
    PROVEN=$'\n'
    for name in "${!endpoint[@]}"; do printf -v "$name" %s "${endpoint[$name]}"; done
}

key_option() {
    local key=${API_KEY//\\/\\\\}
    printf 'header = "Authorization: Bearer %s"\n' "${key//\"/\\\"}"
}

# The host asks its own port, by an address that no certificate names.
become_curl() { # SECONDS PATH CURL_ARGUMENT...
    local key=()
    [[ -z $API_KEY ]] || { exec 7< <(key_option) && key=(--config /dev/fd/7); }
    exec curl -q --silent --globoff --insecure --noproxy '*' --max-time "$1" "${key[@]}" \
        --header 'Content-Type: application/json' --header 'Expect:' "${@:3}" "$URL$2" 9>&-
}

http() { # SECONDS PATH CURL_ARGUMENT...
    (become_curl "$@")
}

fetch() { # SECONDS PATH CURL_ARGUMENT...: the body of a good reply, of at most 4 MiB
    become_curl "$@" --fail | head -c 4194304 | tr -d '\0'
}

# The body, then a line of "HTTP_STATUS SECONDS CURL_STATUS", as fleet.service.http.read_reply reads.
exchange() { # SECONDS PATH CURL_ARGUMENT...
    become_curl "$@" --write-out "$REPLY_ENDING" | head -c 16777216
    end_reply "${PIPESTATUS[0]}"
}

end_reply() { # CURL_STATUS
    (($1 == 0)) || printf '\n000 0'
    printf ' %d\n' "$1" && return "$1"
}

# Behind a prefix even this path may want the key, which whoever takes a window over has yet to find.
# shellcheck disable=SC2120
is_healthy() { # [SECONDS]
    local status
    status=$(become_curl "${1:-2}" "$HEALTH_PATH" --output /dev/null --write-out '%{http_code}') || return 1
    [[ $status == [23]?? || ($status == 401 && -z $API_KEY) ]]
}

# A request to a container whose network is just coming up is lost for a whole second.
has_come_up() { # POLLS so far
    if (($1 < 12)); then is_healthy 0.15; else is_healthy; fi
}

# A server of many models proves itself by loading those that it should have.
generates_token() { # SECONDS [DEADLINE_FOR_LOADING [MODELS]]
    if [[ -n $MANY_MODELS ]]; then
        clock
        load_models "${2:-$((NOW + $1 * 100))}" "${3-$WANTED}" && return 0
        return 1
    fi
    [[ $(fetch "$1" "$TOKEN_PATH" --data-binary "$TOKEN_BODY") =~ $TOKEN_PATTERN ]]
}

model_identity() {
    [[ -z $MANY_MODELS ]] || { loaded_models && return 0; return 1; }
    [[ $(fetch 10 "$IDENTITY_PATH") =~ $IDENTITY_PATTERN ]] && printf '%s\n' "${BASH_REMATCH[1]}"
}

# Status 0: a request is in flight. 1: none is. 2: the server does not say.
is_busy() {
    local reply
    [[ -z $MANY_MODELS ]] || { any_model_is_busy; return $?; }
    [[ -n $BUSY_PATH ]] && reply=$(fetch 5 "$BUSY_PATH") && [[ -n $reply ]] || return 2
    [[ $reply =~ $BUSY_PATTERN ]]
}
