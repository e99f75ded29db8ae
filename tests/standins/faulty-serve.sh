# shellcheck shell=bash disable=SC2154
# Sourced by the test host's serve script just before it becomes the server, to misbehave on demand.
# An arm is told how by FAULT. Production is told by files in /tmp/faults.

be_mute() {
    # It closes what it inherits, so the script stays, to hold the lock that is_active looks at.
    systemd-socket-activate --listen "127.0.0.1:$PORT" --inetd --accept /usr/local/bin/mute-http
    exit
}

if [[ -n ${FLEET_RUN:-} ]]; then
    case ${FAULT:-} in
    deaf)
        trap '' TERM
        "$LLAMA_BIN" "${flags[@]}" >"$LOG_FILE" 2>&1 &
        while :; do sleep 86400 || true; done
        ;;
    detach)
        setsid --fork env -i /usr/bin/sleep 86400 </dev/null >/dev/null 2>&1
        exec setsid --fork "$LLAMA_BIN" "${flags[@]}" >"$LOG_FILE" 2>&1
        ;;
    mute) be_mute ;;
    esac
else
    for failure in /tmp/faults/fail.*; do
        [[ -e $failure ]] && rm "$failure" && exit 1
    done
    [[ ! -e /tmp/faults/broken ]] || { echo 'CUDA error: no device' | tee "$LOG_FILE" && exit 1; }
    [[ ! -e /tmp/faults/mute ]] || be_mute
    while [[ -e /tmp/faults/slow ]]; do sleep 0.05; done
fi
