# What is done to a served model with no window, because it starts and stops nothing that serves;
# see fleet.jobs.serve.control.
#% include "service/all.sh"
#% include "service/ready.sh"
#% include "lib/windows.sh"
#% include "serve/unit_files.sh"

compare_secrets() {
    gather_secrets || return
    [[ -n $SECRETS_FILE && -r $SERVED_DIR/$SECRETS_FILE && $(<"$SERVED_DIR/$SECRETS_FILE") == "$SECRET_TEXT" ]] && echo same
    return 0
}

served_has_died() { service_has_died "$1"; }
served_log() { service_log; }
served_is_ready() { holds_its_port; } # its tokens are for the smoke test to ask

await_boot() { # of a service that was started earlier; prints why it is not ready, and then its log
    local WHY BOOT_LOG=$PRODUCTION_LOG
    use_endpoint 0
    note_own_secrets
    load_service
    load_production
    RUN=$(runtime run_id)
    clock
    await_ready served $((NOW + BOOT_S * 100)) && WHY=''
    printf '%s\n' "$WHY" "$(runtime ending)"
    service_log | scrub
}

disable_unit() {
    manage disable -- "$UNIT"
}

update_files() { # of a service that runs on; FILES holds a path and its text, repeated
    local i
    for ((i = 0; i < ${#FILES[@]}; i += 2)); do
        printf %s "${FILES[i + 1]}" | put "${FILES[i]}" 644 || return
    done
    enable_trim
}

save_unit() { # prints where the copy is
    local copy
    printf -v copy '%s/replaced/%s.%(%Y%m%d-%H%M%S)T' "${SERVED_DIR%/*/*}" "$UNIT" -1
    mkdir -p -- "${copy%/*}" && put "$copy" 600 <"$UNIT_PATH" && printf %s "$copy"
}

remove() {
    hold_lock 2 || { echo "a window holds the host's lock" && return 1; }
    erase
}

main() {
    section result "$ACTION"
}
