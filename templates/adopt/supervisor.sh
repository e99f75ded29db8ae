# How the supervisord DAEMON_PID is reached, and its programs. DAEMON_PROGRAM is its own file, and
# GIVEN_CONFIG its -c, if it has one.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "service/runtimes/supervisor.sh"

first_file() { # PATH...: from the daemon's folder
    local path
    for path; do
        [[ $path == /* ]] || path=$FOLDER/$path
        [[ -f $path ]] && realpath -s -- "$path" && return
    done
}

main() {
    local uid places=("$GIVEN_CONFIG")
    read -r _ uid _ < <(grep '^Uid:' "/proc/$DAEMON_PID/status")
    SUPERVISOR_USER=$(id -un -- "$uid") FOLDER=$(readlink "/proc/$DAEMON_PID/cwd")
    [[ -n $GIVEN_CONFIG ]] ||
        places=("${DAEMON_PROGRAM%/*/*}"/{etc/,}supervisord.conf {,etc/,/etc/,/etc/supervisor/}supervisord.conf)
    SUPERVISOR_CONFIG=$(first_file "${places[@]}")
    SUPERVISORCTL=$(first_file "${DAEMON_PROGRAM%/*}/supervisorctl" "$(type -P supervisorctl)")
    section daemon printf '%s\n' "user=$SUPERVISOR_USER" "config=$SUPERVISOR_CONFIG" "supervisorctl=$SUPERVISORCTL"
    [[ -n $SUPERVISOR_CONFIG && -n $SUPERVISORCTL ]] || return 0
    # Under another root, its paths mean other files.
    [[ -z $FOLDER || /proc/$DAEMON_PID/root -ef / ]] || return 0
    section status ask_supervisor 20 status
    section starting print_starting
}

print_starting() { # "NAME PID" for those whose startsecs have yet to pass
    local name
    for name in $(ask_supervisor 20 status | sed -nE 's/^(\S+) +STARTING.*/\1/p'); do
        echo "$name $(ask_supervisor 10 pid "$name")"
    done
}
