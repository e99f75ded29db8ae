# The env file without its secrets, and the promotions that could be undone. STATES are the
# folders of both kinds of guard.
#% include "lib/all.sh"

scrubbed_env_file() {
    head -c 4M -- "$ENV_FILE" | scrub
}

describe_promotion() { # FOLDER: its receipt, then "AFTER NOW kept|new" for each file
    local after
    head -n 1 -- "$1/receipt.json" && echo
    for after in "$1"/after.*; do
        echo "$(<"$after") $(digest "$(<"$1/path.${after##*.}")") $([[ -e $1/original.${after##*.} ]] && echo kept || echo new)"
    done
}

main() {
    local state folder
    load_service
    load_values
    if [[ -r $ENV_FILE ]]; then
        section digest digest "$ENV_FILE"
        section env-file scrubbed_env_file
    fi
    for state in "${STATES[@]}"; do
        for folder in "$state"/promotions/*; do
            [[ -r $folder/receipt.json && $folder != *.pending ]] && section "promotion $folder" describe_promotion "$folder"
        done
    done
    return 0
}
