# Launching DIR/window.sh under a guard. Needs windows.sh.
#% include "lib/transient.sh"

launch() { # run or repair: returns once the program has begun, or has ended
    local seen i
    seen=$(stat -c %s -- "$DIR/events")
    if [[ $GUARD == process ]]; then
        FLEET_WINDOW=$DIR/window.sh setsid --fork "$BASH" -- "$DIR/window.sh" "$1" </dev/null >/dev/null 2>&1
    else
        launch_unit "$1"
    fi || return
    for ((i = 0; i < 500; i++)); do
        (($(stat -c %s -- "$DIR/events") > seen)) && return
        sleep 0.03
    done
}

guard_takes() { # PROPERTY...: systemd-run fails on one that it, or its manager, does not know
    timeout -k 1 10 systemd-run "--$GUARD" --quiet --collect "${@/#/--property=}" true >/dev/null 2>&1
}

launch_unit() {
    local options=("${UNIT_PROPERTIES[@]/#/--property=}") property newer=(Type=exec OOMPolicy=continue)
    # A systemd that lacks one behaves as the window needs without it.
    if guard_takes "${newer[@]}"; then
        options+=("${newer[@]/#/--property=}")
    else
        for property in "${newer[@]}"; do guard_takes "$property" && options+=("--property=$property"); done
    fi
    # Root keeps its own PATH: the operator's may lead to files that others can write.
    [[ $GUARD == system ]] || options+=("--setenv=PATH=$PATH")
    [[ -z ${FLEET_HOST_DIR:-} ]] || options+=("--setenv=FLEET_HOST_DIR=$FLEET_HOST_DIR")
    # KillMode=mixed: once the runner is gone, what is left gets SIGKILL with no wait.
    transient_unit "$DIR/window.sh" "--$GUARD" "--unit=fleet-window-${DIR##*/}" \
        --description='fleet window' "--setenv=FLEET_WINDOW=$DIR/window.sh" "${options[@]}" \
        --property={KillMode=mixed,IgnoreSIGPIPE=no} \
        --property="ExecStopPost=$BASH -c '$READ_PROGRAM' bash take-over" -- "$1"
}
