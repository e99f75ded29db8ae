# Lists the host's windows, or waits a little for one of them to move on.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"

await_news() {
    local events i
    for ((i = 0; i < 50; i++)); do
        mapfile events <"$DIR/events" && ((${#events[@]} == SEEN)) && window_runs "$DIR" || return 0
        sleep 0.1
    done 2>/dev/null
}

main() {
    if [[ -n $DIR ]]; then
        await_news
        section window describe_window "$DIR"
    else
        report_windows
    fi
}
