# What a controller may do to a window that is already on the host. Runs as the window's owner.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"
#% include "window/guard.sh"

abort() {
    local PID STARTED
    [[ -w $DIR ]] || return
    : >"$DIR/abort"
    recorded_pid "$DIR/runner.pid" && is_alive "$PID" "$STARTED" || return 0
    kill -TERM "$PID" && kill -CONT "$PID"
}

repair() {
    [[ -z $UNDRAIN ]] || (umask 077 && printf %s "$UNDRAIN" >"$DIR/undrain")
    # The manager that guarded the window may be what was lost.
    launch repair || GUARD=process launch repair
}

main() {
    case $ACTION in
    abort) section action abort ;;
    repair) section action repair ;;
    answer) section action touch -- "$DIR/answer.$ANSWER" ;;
    collected | dismissed) section action touch -- "$DIR/"{collected,"$ACTION"} ;;
    collect) "$BASH" -- "$DIR/window.sh" evidence "$MARK" "$PARTS" ;;
    esac
}
