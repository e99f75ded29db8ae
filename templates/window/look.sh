# Describes a window, after waiting up to WAIT_DS tenths of a second for it to have more than SEEN events.
# Each look costs the host a login's processes, so news of an arm alone waits for up to half a second.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"

await_news() {
    local events i silent
    # A read that times out starts no process, as `sleep` would beside an arm that is being measured.
    exec {silent}<> <(:)
    for ((i = 0; i < WAIT_DS * 4; i++)); do
        mapfile -s "$SEEN" events <"$DIR/events" && window_runs "$DIR" || return 0
        ((${#events[@]} == 0)) || [[ $i -lt 20 && ${events[-1]} == *' arm '* ]] || return 0
        read -r -t 0.025 -u "$silent"
    done 2>/dev/null
    return 0
}

main() {
    await_news
    section window describe_window "$DIR"
}
