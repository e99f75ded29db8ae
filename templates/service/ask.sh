# Sends requests to a service, with its own API key. REQUESTS: NAME PATH BODY, repeated.
#% include "service/all.sh"

ask() { # PATH BODY
    printf %s "$2" | exchange "$REQUEST_S" "$1" ${2:+--data-binary @-}
}

main() {
    local i pids
    mapfile -t pids < <(runtime pids)
    [[ -z $WITH_KEY ]] || find_api_key "${pids[@]}" || guess_api_key
    for ((i = 0; i < ${#REQUESTS[@]}; i += 3)); do
        section "${REQUESTS[i]}" ask "${REQUESTS[@]:i+1:2}"
    done
}
