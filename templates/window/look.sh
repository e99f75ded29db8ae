# Describes a window, after waiting up to WAIT_DS tenths of a second for it to have more than SEEN events.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"

await_news() {
    local events i
    for ((i = 0; i < WAIT_DS; i++)); do
        mapfile events <"$DIR/events" && ((${#events[@]} == SEEN)) && window_runs "$DIR" || return 0
        sleep 0.1
    done 2>/dev/null
}

main() {
    await_news
    section window describe_window "$DIR"
}
