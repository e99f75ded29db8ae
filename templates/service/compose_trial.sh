# What Compose makes of edited files, which are private copies. EDITED: path and text, repeated.
# Of the service's own settings, only the lines for KEYS leave the host.
#% include "service/all.sh"

use_copies() { # FOLDER
    local i TEXT options=("${COMPOSE_FILES[@]/#/--file=}" "${COMPOSE_ENV_FILES[@]/#/--env-file=}") n
    for ((i = 0; i < ${#EDITED[@]}; i += 2)); do
        fill "${EDITED[i + 1]}" && printf %s "$TEXT" >"$1/$i.yaml" || return
        for n in "${!options[@]}"; do
            [[ ${options[n]#*=} != "${EDITED[i]}" ]] || options[n]=${options[n]%%=*}=$1/$i.yaml
        done
    done
    compose_options "${options[@]}"
}

print_hashes() {
    compose 20 --profile '*' config --hash '*' 2>&1 | scrub
    return "${PIPESTATUS[0]}"
}

print_keys() {
    local lines
    mapfile -t lines < <(compose 20 config --format json -- "$COMPOSE_SERVICE" 2>/dev/null | grep -F "${KEYS[@]/#/--regexp=}")
    print_redacted "${lines[@]}"
}

main() {
    local folder SAID
    load_service
    compose_matches
    section before print_hashes
    folder=$(mktemp -d) || return
    if use_copies "$folder"; then
        section after print_hashes
        section keys print_keys
    fi
    rm -rf -- "$folder"
}
