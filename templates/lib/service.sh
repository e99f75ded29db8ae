# Looking at one service. Needs processes.sh, and the settings of fleet.host.service.

AS_OPERATOR=()
if ((EUID == 0 && ${OPERATOR_UID:-0} != 0)); then
    AS_OPERATOR=(setpriv "--reuid=$OPERATOR_UID" "--regid=$OPERATOR_GID" --init-groups --
        env "HOME=$OPERATOR_HOME" "USER=$OPERATOR" "LOGNAME=$OPERATOR" "PATH=$OPERATOR_PATH"
        "XDG_RUNTIME_DIR=/run/user/$OPERATOR_UID")
fi

in_scope() { # SECONDS PROGRAM ARGUMENT...: systemctl or journalctl, for the service's manager
    if [[ $SCOPE == user ]]; then
        timeout -k 1 "$1" "${AS_OPERATOR[@]}" "$2" --user "${@:3}"
    else
        timeout -k 1 "$@"
    fi
}

unit_property() { # NAMES [UNIT]
    in_scope 10 systemctl show --value --property "$1" -- "${2:-$UNIT}"
}

unit_properties() { # NAMES: NAME=VALUE lines
    in_scope 10 systemctl show --property "$1" -- "$UNIT"
}

# On a command line, `pgrep -f llama-server` would find itself.
as_input() { # COMMAND: for bash -s
    printf '{ %s\n} </dev/null\n' "$1"
}

port_is_open() {
    local hex
    printf -v hex ' %04X ' "$PORT"
    [[ $(listening_sockets) == *"$hex"* ]]
}

# Prints active, starting, stopping, inactive or unknown. A unit waiting to restart has died.
service_state() {
    if [[ -z $UNIT ]]; then
        # With `< <(…)` the writer would be timeout's child, whose exit hangs up a stopped runner.
        as_input "$IS_ACTIVE" | timeout -k 1 10 "${AS_OPERATOR[@]}" bash -s >/dev/null 2>&1
        case $? in
        0) echo active ;;
        124 | 126 | 127 | 137) echo unknown ;;
        *) echo inactive ;;
        esac
        return
    fi
    case $(unit_properties ActiveState,SubState 2>/dev/null) in
    *=auto-restart* | *ActiveState=inactive* | *ActiveState=failed*) echo inactive ;;
    *ActiveState=active* | *ActiveState=reloading*) echo active ;;
    *ActiveState=activating*) echo starting ;;
    *ActiveState=deactivating*) echo stopping ;;
    *) echo unknown ;;
    esac
}

service_pids() {
    local cgroup='' roots=()
    if [[ -n $UNIT ]]; then
        cgroup=$(unit_property ControlGroup)
        [[ -n $cgroup ]] && cgroup_pids "$cgroup" && return
        mapfile -t roots < <(unit_property MainPID | grep -vx 0)
    else
        mapfile -t roots < <(listener_pids "$PORT" | sort -un)
    fi
    tree_pids "${roots[@]}" | sort -un
}

# The running units that stopping this one would stop too, nearest first.
dependent_units() {
    [[ -n $UNIT ]] || return 0
    local queue=("$(unit_property Id)") seen unit others
    seen=" ${queue[0]} "
    while ((${#queue[@]})); do
        read -r -d '' -a others < <(
            unit_property RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo "${queue[0]}"
        )
        queue=("${queue[@]:1}")
        for unit in "${others[@]}"; do
            [[ $seen != *" $unit "* && $(unit_property ActiveState "$unit") == active ]] || continue
            seen+="$unit "
            queue+=("$unit")
            printf '%s\n' "$unit"
        done
    done
}

journal_tail() { # LINES
    [[ -n $UNIT ]] || return 0
    in_scope 10 journalctl --quiet --no-pager --output cat --lines "$1" --unit "$UNIT" 2>/dev/null
}
