# Runs LAUNCH_0, which downloads a model and ends, as the service would: in its own view of the
# files, as its user, and with its secrets.
#% include "service/all.sh"

fetch_model() {
    local ARGV ENVIRONMENT COPIES said try
    local FOLDER=${FETCH_FOLDER:-$FOLDER}
    load_launch 0 || return
    # A log with a thread of its own may be lost when its process ends so soon.
    for try in 1 2 3; do
        said=$( (exec_launch timeout -k 2 "$FETCH_S") 2>&1 | tr '\r' '\n' | tr -d '\0' | tail -c 256K; exit "${PIPESTATUS[0]}")
        (($? != 124)) || return 124
        [[ $said =~ exiting|failed\ to\ (download|get|fetch)|error\ from || $try == 3 ]] && break
    done
    printf '%s\n' "$said" | scrub
}

main() {
    load_service enter
    section fetch fetch_model
    leave_service
}
