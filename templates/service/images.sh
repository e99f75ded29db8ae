# An image, with the service's own client. ACTION is `look`, `pull` or `follow`; LOG is the pull's.
#% include "service/all.sh"

begin_pull() { # prints its log, whose last line will be its status
    LOG=$(mktemp) || return
    # shellcheck disable=SC2016 # For the inner shell.
    setsid --fork sh -c 'timeout -k 1 "$0" "$@"; echo "status $?"' "$PULL_S" "${CLIENT_AS[@]}" "${CLIENT[@]}" pull -- "$IMAGE" \
        </dev/null >"$LOG" 2>&1 && printf %s "$LOG"
}

follow_pull() { # for a few seconds at most
    local i
    for ((i = 0; i < 30; i++)); do
        grep -q '^status ' -- "$LOG" && break
        sleep 0.1
    done
    tail -n 2000 -- "$LOG" 2>&1 | scrub
    ((i == 30)) || rm -f -- "$LOG"
}

print_image() {
    local records
    mapfile -d '' records < <(image_facts '' "$IMAGE")
    note_secrets "${records[@]#*=}"
    ((${#records[@]})) && print_facts "${records[@]}"
}

main() {
    load_service
    use_client "$SERVICE_UID" "${IMAGE_CLIENT[@]}"
    cd / || return
    case $ACTION in
    look) section said print_image ;;
    pull) section said begin_pull ;;
    follow) section said follow_pull ;;
    esac
}
