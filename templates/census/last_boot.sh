# When the running server became ready, and how fast it has answered. No user's text leaves the host.
#% include "service/all.sh"

log_file() { # prints its end, if it has one
    [[ -n $PRODUCTION_LOG ]] && timeout -k 1 10 "${AS_SERVICE[@]}" tail -c 64M -- "$PRODUCTION_LOG"
}

ready_at() { # in seconds since 1970, by the clock of whatever kept the line
    local stamp=''
    if [[ $RUNTIME == systemd ]]; then
        stamp=@$(in_scope 10 journalctl --quiet --no-pager --output short-unix "_SYSTEMD_INVOCATION_ID=$RUN" |
            grep -aE -m 1 -e "$READY_LINE" | cut -d ' ' -f 1)
    elif [[ $RUNTIME == @(container|compose) ]] && runtime find; then
        stamp=$(client 20 logs --timestamps --since "$RUN" -- "$CONTAINER_REF" 2>&1 | grep -aE -m 1 -e "$READY_LINE" | cut -d ' ' -f 1)
    fi
    [[ -n ${stamp#@} ]] || stamp=$(log_file | stamp_before_ready)
    [[ -n $stamp ]] && date -d "$stamp" +%s.%N
}

# A file has only the engine's own stamps: Ollama's, or vLLM's, which have no year.
stamp_before_ready() {
    grep -aE -B 20 -e "$READY_LINE" | tail -n 21 |
        sed -nE "s/^time=([-0-9T:.+Z]+) .*/\1/p; s/^(\(\w+ pid=[0-9]+\) *)*[A-Z]+ ([0-9]{2}-[0-9]{2} [0-9:]{8}).*/$(date +%Y)-\2/p" |
        tail -n 1
}

elapsed_at_ready() {
    log_file | grep -aE -e "$READY_LINE" | tail -n 1 | grep -aoE '^[0-9.]+ '
}

timings() {
    { log_file || runtime log "$RUN"; } | grep -aoE '(prompt )?eval time = +[0-9.]+ ms / +[0-9]+ (tokens|runs)' | tail -n 400
}

main() {
    load_service
    RUN=$(runtime run_id)
    section ready-at ready_at
    section ready-line elapsed_at_ready
    section timings timings
} 2>/dev/null
