# A service that is supervisord's PROGRAM. SUPERVISORCTL with SUPERVISOR_CONFIG reaches the daemon,
# which runs as SUPERVISOR_USER. SUPERVISOR_PROBE is the text of supervisor_probe.py.

# The daemon's user may own its files and its Python, so root runs neither as itself.
as_supervisor() { # SECONDS COMMAND...
    local as=() gid home
    if ((EUID == 0)) && [[ $SUPERVISOR_USER != root ]]; then
        IFS=: read -r _ _ _ gid _ home _ < <(getent passwd "$SUPERVISOR_USER")
        as=(setpriv "--reuid=$SUPERVISOR_USER" "--regid=$gid" --init-groups -- env "HOME=$home")
    fi
    (cd / && exec timeout -k 1 "$1" "${as[@]}" "${@:2}") 9>&-
}

is_denied() { # WHAT_SUPERVISORCTL_SAID
    [[ $1 =~ Permission\ denied|could\ not\ (read|find)\ config|requires\ authentication ]]
}

# Its exit status varies between releases, so callers go by what it prints.
ask_supervisor() { # SECONDS ARGUMENT...
    local said again command=("$SUPERVISORCTL" -c "$SUPERVISOR_CONFIG" "${@:2}")
    said=$(as_supervisor "$1" "${command[@]}" 2>&1 </dev/null)
    if ((EUID != 0)) && is_denied "$said" && [[ -z ${FLEET_HOST_DIR:-} ]]; then
        again=$(as_supervisor "$1" sudo -n -u "$SUPERVISOR_USER" "${command[@]}" 2>/dev/null </dev/null)
        said=${again:-$said}
    fi
    printf '%s\n' "$said"
}

program_status() { # sets STATUS to RUNNING and the like, or missing, denied or absent; PROGRAM_PID; SAID
    SAID=$(ask_supervisor 10 status "$PROGRAM") STATUS=unknown PROGRAM_PID=''
    if [[ $SAID =~ \ (RUNNING|STARTING|BACKOFF|STOPPING|STOPPED|EXITED|FATAL)(\ +pid\ ([0-9]+))? ]]; then
        STATUS=${BASH_REMATCH[1]} PROGRAM_PID=${BASH_REMATCH[3]}
    elif [[ $SAID == *'no such '@(process|group)* ]]; then
        STATUS=missing
    elif is_denied "$SAID"; then
        STATUS=denied
    elif [[ $SAID == *@(no such file|refused connection)* ]]; then
        STATUS=absent
    fi
}

program_pid() { # `status` names none until startsecs have passed
    ask_supervisor 10 pid "$PROGRAM" | grep -x '[1-9][0-9]*'
}

# startsecs is only a wait, during which the server may already serve.
supervisor_state() {
    local STATUS PROGRAM_PID SAID
    program_status
    case $STATUS in
    RUNNING | STARTING) echo active ;;
    STOPPING) echo stopping ;;
    denied) if port_is_open; then echo active; else echo unknown; fi ;;
    unknown) echo unknown ;;
    *) echo inactive ;;
    esac
}

supervisor_pids() {
    local pid
    if pid=$(program_pid); then
        tree_pids "$pid" | sort -un
    elif is_denied "$(ask_supervisor 10 pid)"; then
        commands_pids
    fi
}

supervisor_may_escalate() {
    ((EUID != 0)) && [[ $SUPERVISOR_USER != "$(id -un)" && -z ${FLEET_HOST_DIR:-} ]] &&
        timeout -k 1 5 sudo -n -k systemd-run --version >/dev/null
}

# shellcheck disable=SC2120
read_program() { # [FILE TEXT_IN_ITS_PLACE]: sets PROPERTY, EXEC_START and BASE_ENVIRONMENT
    local word daemon line='' python
    daemon=$(ask_supervisor 10 pid | grep -x '[1-9][0-9]*')
    read -r line <"$(type -P -- "$SUPERVISORCTL")"
    read -r -a python < <(lines_of "${line#\#!}")
    EXEC_START=() BASE_ENVIRONMENT=() PROPERTY=([daemon]=$daemon)
    # The program's own user cannot read the daemon's environment, but sees what the program inherited.
    [[ -z $daemon || -r /proc/$daemon/environ ]] || daemon=$(program_pid)
    while IFS= read -r -d '' word; do
        case $word in
        word=*) EXEC_START+=("${word#*=}") ;;
        variable=*) BASE_ENVIRONMENT+=("${word#*=}") ;;
        *) PROPERTY[${word%%=*}]=${word#*=} ;;
        esac
    done < <(printf %s "${2:-}" | as_supervisor 20 "${python[@]}" -B -c "$SUPERVISOR_PROBE" "$SUPERVISOR_CONFIG" "$PROGRAM" "${daemon:-0}" "${@:1:1}")
} 2>/dev/null

supervisor_load() {
    read_program
    load_account "${PROPERTY[uid]:-$SUPERVISOR_USER}"
    FOLDER=${PROPERTY[folder]:-/} UNSEEN=${PROPERTY[unseen]:-}
}

supervisor_details() {
    local name STATUS PROGRAM_PID SAID
    for name in "${!PROPERTY[@]}"; do printf '%s=%s\n' "$name" "${PROPERTY[$name]}"; done | scrub
    program_status
    printf '%s\n' "status=$STATUS" "pid=$PROGRAM_PID" "said=${SAID//$'\n'/ }"
    supervisor_permits || echo forbidden=1
    echo plain_view=1
}

others_in_group() {
    ask_supervisor 10 status "${PROGRAM%%:*}:*" | sed -nE 's/^(\S+) +[A-Z]{5,8}( .*)?$/\1/p' | grep -vxF -e "$PROGRAM" -e "${PROGRAM%%:*}" | paste -s -d ' '
}

supervisor_permits() { # whether this account may stop and start it
    local verb command=("$SUPERVISORCTL" -c "$SUPERVISOR_CONFIG")
    ((EUID != 0)) && is_denied "$(as_supervisor 10 "${command[@]}" pid 2>&1 </dev/null)" || return 0
    [[ -z ${FLEET_HOST_DIR:-} ]] || return 1
    for verb in status pid stop start; do
        timeout -k 1 5 sudo -n -u "$SUPERVISOR_USER" -l "${command[@]}" "$verb" "$PROGRAM" >/dev/null 2>&1 || return 1
    done
}

supervisor_obstacles() {
    [[ -d $FOLDER ]] || echo "gone $FOLDER"
}

supervisor_configuration() ( # of this program alone, so that an edit to another voids no measurement
    read_program
    echo "${PROPERTY[digest]:-}"
)

run_is_alive() {
    [[ -n ${RUN:-} ]] && is_alive "${RUN%.*}" "${RUN#*.}"
}

supervisor_run_id() {
    local pid
    run_is_alive && echo "$RUN" && return
    pid=$(program_pid) && read_stat "$pid" && echo "$pid.${STAT[19]}"
}

supervisor_ended_by() { # its status may already be that of the next run, so its daemon's log is asked too
    local STATUS PROGRAM_PID SAID last
    program_status
    case $STATUS in
    EXITED | BACKOFF | FATAL) echo crash ;;
    RUNNING | STARTING)
        run_is_alive && return 0
        last=$(ask_supervisor 10 maintail | grep -F -e " exited: ${PROGRAM##*:} " -e " stopped: ${PROGRAM##*:} " | tail -n 1)
        [[ $last != *' exited: '* ]] || echo crash
        ;;
    *) echo hand ;;
    esac
}

supervisor_log_file() {
    [[ -v PROPERTY[log] && -z ${PROPERTY[automatic_log]:-} ]] || read_program
    printf '%s\n' "${PROPERTY[log]:-}"
}

# Its log holds every boot, so a window notes where the last one ended.
note_end_of_log() {
    [[ ! -f ${PROPERTY[log]:-} ]] || stat -L -c '%i %s' -- "${PROPERTY[log]}" >"$DIR/log-end"
} 2>/dev/null

supervisor_log() { # [RUN_ID]
    local log inode='' size=0 now
    log=$(supervisor_log_file)
    [[ -f $log ]] && now=$(stat -L -c '%i %s' -- "$log") || return 0
    [[ ! -s ${DIR:-}/log-end ]] || read -r inode size <"$DIR/log-end"
    [[ $inode == "${now% *}" ]] && ((size <= ${now#* })) || size=0
    as_supervisor 10 tail -c "+$((size + 1))" -- "$log" | tail -c 256K | tail -n $(($# ? 5000 : 20))
}

supervisor_may_control() {
    supervisor_permits
}

# Without stopasgroup, supervisord ends a script and leaves the server that the script started.
supervisor_stop() { # SECONDS
    local pid own left=()
    own=$(supervisor_pids)
    for pid in $(listener_pids "$PORT"); do
        [[ $'\n'$own$'\n' == *$'\n'$pid$'\n'* ]] && read_stat "$pid" && left+=("$pid ${STAT[19]}")
    done
    [[ $(ask_supervisor "$1" stop "$PROGRAM" | tee -a "$DIR/control.log") == *stopped* ]] || return 0
    for pid in "${left[@]}"; do
        [[ -z ${PROPERTY[stopasgroup]:-} ]] && is_alive "${pid% *}" "${pid#* }" && kill -TERM "${pid% *}"
    done
    note_end_of_log
}

supervisor_has_stopped() {
    [[ $(supervisor_state) == inactive ]]
}

supervisor_before_restore() { :; }

# supervisorctl returns only after startsecs, which may be far longer than a boot.
supervisor_start() { # SECONDS
    local starter
    ask_supervisor "$1" start "$PROGRAM" >>"$DIR/control.log" &
    starter=$!
    while is_alive "$starter" && ! program_pid >/dev/null; do sleep 0.05; done
    return 0
}

# A census asks this twice a second, and supervisorctl costs more CPU than a measurement can spare.
supervisor_is_started() {
    local children=''
    [[ -z ${PROPERTY[daemon]:-} ]] || ! is_alive "${PROPERTY[daemon]}" || children=of$(child_pids "${PROPERTY[daemon]}")
    [[ -z $children || $children != "${CHILDREN_WHILE_STOPPED:-}" ]] || return 1
    [[ $(supervisor_state) == active ]] && return 0
    CHILDREN_WHILE_STOPPED=$children
    return 1
}

supervisor_has_died() {
    ! run_is_alive
}

# `reread` starts and stops nothing. It shows the edits that `update` would apply.
why_no_update() {
    local said others
    others=$(others_in_group)
    [[ -z $others ]] || { echo "together $others" && return; }
    said=$(ask_supervisor 20 reread)
    if lines_of "$said" | grep -qxF -e "${PROGRAM%%:*}: changed" -e "${PROGRAM%%:*}: disappeared"; then
        echo edited
    elif lines_of "$said" | grep -qvE ': (changed|available|disappeared)$|^No config updates'; then
        echo unread
    fi
}

# A change to a script alone needs no update, which would also load edits that are not fleet's.
supervisor_prepare_change() {
    each_file prepare_update
}

prepare_update() {
    local why
    [[ $TARGET -ef ${PROPERTY[file]:-} ]] || return 0
    why=$(why_no_update)
    [[ -z $why ]] || { echo "supervisord cannot update $PROGRAM alone: $why" >&2 && return 1; }
    : >"$DIR/updates"
}

# With a group's name, `update` leaves every other group as it runs, edited or not.
supervisor_reload() {
    [[ -e $DIR/updates ]] || return 0
    [[ $(ask_supervisor 60 update "${PROGRAM%%:*}" | tee -a "$DIR/control.log") != *@(error|ERROR):* ]]
}
