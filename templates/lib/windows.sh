# Where windows are kept on a host, and the one lock that they share. Needs processes.sh.

SYSTEM_STATE=${FLEET_HOST_DIR:-/var/lib/fleet}
USER_STATE=${FLEET_HOST_DIR:-${XDG_STATE_HOME:-${HOME:-}/.local/state}/fleet-host}

# The lock is an flock on a folder: any account can take it, and it dies with its holder.
find_lock() { # sets LOCK
    LOCK=/tmp/fleet-window
    [[ -k /run/lock ]] && LOCK=/run/lock/fleet-window
    [[ -z ${FLEET_HOST_DIR:-} ]] || LOCK=$FLEET_HOST_DIR/lock
}

hold_lock() { # SECONDS: sets LOCK, and holds it on descriptor 9
    find_lock
    mkdir -m 1777 -- "$LOCK" 2>/dev/null
    [[ -d $LOCK && ! -L $LOCK ]] && exec 9<"$LOCK" && flock --wait "$1" 9
}

lock_holder() { # the summary of the window that holds the lock; fails when none does
    local LOCK HOLDER_FILE
    find_lock
    [[ -d $LOCK ]] || return 1
    flock --nonblock --shared --conflict-exit-code 75 "$LOCK" true
    (($? == 75)) || return 1
    ! find_last_holder || head -c 262144 -- "$HOLDER_FILE"
    return 0
}

find_last_holder() { # sets HOLDER_FILE to the summary of the last window that took LOCK, or fails
    local file
    HOLDER_FILE=''
    for file in "$LOCK"/holder.*; do
        [[ -f $file && (-z $HOLDER_FILE || $file -nt $HOLDER_FILE) ]] && HOLDER_FILE=$file
    done
    [[ -n $HOLDER_FILE ]]
}

# A state is the name of an empty file, because a rename succeeds on a full disk:
# new, then untouched or down; from down: restored, failed or unknown.
window_state() { # FOLDER
    local state
    for state in new down untouched restored failed unknown; do
        [[ -e $1/state.$state ]] && echo "$state" && return
    done
    return 1
}

recorded_pid() { # FILE: sets PID and STARTED; fails when it was written before this boot
    local boot current
    { read -r PID STARTED boot <"$1" && read -r current </proc/sys/kernel/random/boot_id; } 2>/dev/null &&
        [[ $boot == "$current" ]]
}

still_runs() { # PID_FILE
    local PID STARTED
    recorded_pid "$1" && is_alive "$PID" "$STARTED"
}

record_pid() { # PID: a line that names this process for ever
    local boot
    read_stat "$1" && read -r boot </proc/sys/kernel/random/boot_id && echo "$1 ${STAT[19]} $boot"
}

window_runs() { # FOLDER: its runner, its watchdog or its unit is still at work
    local manager=--system
    still_runs "$1/runner.pid" || still_runs "$1/watchdog.pid" && return 0
    [[ -e $1/guard.process ]] && return 1
    # Nothing launches a window again that was collected with all its work done.
    [[ -e $1/collected && (-e $1/state.restored || -e $1/state.untouched) && ! -e $1/drained && ! -e $1/unswept ]] && return 1
    [[ -e $1/guard.user ]] && manager=--user
    [[ $(timeout -k 1 10 systemctl "$manager" is-active "fleet-window-${1##*/}.service" 2>/dev/null) =~ ^(active|.*ing)$ ]]
}

describe_window() { # FOLDER: as fleet.window.handle reads it
    local running=''
    [[ -r $1/summary ]] || return 1
    # Looked at first: a window that has ended has also written its last state and event.
    window_runs "$1" && running=1
    window_facts "$1" "$running"
}

window_facts() { # FOLDER RUNNING
    local summary=''
    IFS= read -r summary <"$1/summary"
    printf 'running=%s\nfolder=%s\nstate=%s\n' "$2" "$1" "$(window_state "$1")"
    printf 'now=%s\nsummary=%s\n' "${EPOCHREALTIME:-$(date +%s.%N)}" "$summary"
    [[ -e $1/collected ]] && echo collected=1
    [[ -e $1/abort ]] && echo aborted=1
    [[ -e $1/dismissed ]] && echo dismissed=1
    [[ -e $1/drained ]] && echo drained=1
    echo events=
    head -c 1048576 -- "$1/events"
}

describe_bake() { # FOLDER: as fleet.window.handle reads it
    local running='' progress
    [[ -r $1/summary ]] && read -r progress <"$1/progress" || return 1
    still_runs "$1/runner.pid" && running=1
    echo "progress=$progress"
    [[ -e $1/state.baking ]] || echo over=1
    [[ ! -r $1/log ]] || head -c 32K -- "$1/log" | sed 's/^/log=/; $a\'
    window_facts "$1" "$running"
}

report_windows() { # every window and bake that this account can see, and the lock's holder
    local folder folders=("$SYSTEM_STATE"/windows/*)
    [[ $USER_STATE == "$SYSTEM_STATE" ]] || folders+=("$USER_STATE"/windows/*)
    for folder in "${folders[@]}"; do
        [[ -d $folder ]] && section "window ${folder##*/}" describe_window "$folder"
    done
    folders=("$SYSTEM_STATE"/bakes/*)
    [[ $USER_STATE == "$SYSTEM_STATE" ]] || folders+=("$USER_STATE"/bakes/*)
    for folder in "${folders[@]}"; do
        [[ -d $folder ]] && section "bake ${folder##*/}" describe_bake "$folder"
    done
    section lock lock_holder
}
