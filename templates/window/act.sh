# What a controller may do to a window that is already on the host. Runs as the window's owner.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"
#% include "window/guard.sh"

abort() {
    local PID STARTED
    : >"$DIR/abort"
    recorded_pid "$DIR/runner.pid" && is_alive "$PID" "$STARTED" || return 0
    kill -TERM "$PID" && kill -CONT "$PID"
}

answer() {
    : >"$DIR/answer.$1"
}

main() {
    case $ACTION in
    abort) section action abort ;;
    repair) section action launch repair ;;
    accept | reject) section action answer "$ACTION" ;;
    collected) section action touch -- "$DIR/collected" ;;
    collect) "$BASH" -- "$DIR/window.sh" evidence "$MARK" ;;
    esac
}
