# One service's part of an audit. Its sections' names begin with PREFIX; see fleet.audit.evidence.

audit_service() { # N
    local PREFIX="service $1 " pids=()
    eval "${SERVICES[$1]}"
    report_service "$PREFIX"
    if ! sees_all && may_be_root; then
        again_as_root "$1"
        return
    fi
    pids=("${SERVICE_PIDS[@]:0:64}")
    section "${PREFIX}standing" print_standing
    section "${PREFIX}listening" print_listeners
    section "${PREFIX}ages" print_ages "${pids[@]}"
    within 20 report_files "${pids[@]}"
    # In a window, production is stopped on purpose, and any work here would skew its figures.
    if [[ -z $IN_WINDOW ]]; then
        sees_all && within 30 report_next_launch "${pids[@]}"
        # The server of a detached container, or of another account, has no process that is ours.
        [[ $SERVICE_STATE == active || ${#pids[@]} -gt 0 ]] && ask_server
    fi
    section "${PREFIX}end" true
}

sees_all() { # whether this account can read whatever the service starts from
    local file
    ((EUID == 0)) && return
    ((EUID == SERVICE_UID)) || return
    for file in "${ENVIRONMENT_FILES[@]}"; do
        [[ -r $file || (! -e $file && -x ${file%/*}/) ]] || return
    done
}

may_be_root() {
    [[ -n $UNIT && $SCOPE == system && -z ${FLEET_HOST_DIR:-} ]] &&
        timeout -k 1 5 sudo -n -k systemd-run --version >/dev/null
}

again_as_root() { # N: its sections then replace those that this account could give
    { declare -p DEADLINE IN_WINDOW && printf 'ROOT_JOB=%d\n%s\n' "$1" "$SOURCE"; } | "${ROOT_SHELL[@]}"
}

print_standing() {
    sees_all && echo sees_all=1
    [[ -z ${ROOT_JOB:-} ]] || echo as_root=1
    [[ -z $API_KEY ]] || echo has_key=1
    [[ -n $UNIT ]] || return 0
    printf '%s\n' "wanted_by=${PROPERTY[WantedBy]:-}${PROPERTY[RequiredBy]:-}" "oom_kills=$(count_oom_kills)"
    [[ $SCOPE == user && -z ${FLEET_HOST_DIR:-} && ! -e /var/lib/systemd/linger/$SERVICE_USER ]] &&
        echo no_linger=1
    return 0
}

count_oom_kills() { # of the last day, by the journal, or of this run, by its cgroup
    local field=UNIT logged name count=0 events=/sys/fs/cgroup${PROPERTY[ControlGroup]:-/none}/memory.events
    [[ $SCOPE == user ]] && field=USER_UNIT
    logged=$(in_scope 3 journalctl --quiet --no-pager --output cat --since -24h \
        MESSAGE_ID=fe6faa94e7774663a0da52717891d8ef "$field=${PROPERTY[Id]:-$UNIT}" 2>/dev/null | grep -c .)
    if [[ -r $events ]]; then
        while read -r name count && [[ $name != oom_kill ]]; do :; done <"$events"
    fi
    echo $((logged > count ? logged : count))
}

print_ages() { # PID...: "PID START_TICKS" for each, after "SECONDS_SINCE_1970 HUNDREDTHS_SINCE_BOOT"
    local pid now
    now=$(date +%s.%N)
    clock
    echo "$now $NOW"
    for pid; do read_stat "$pid" && echo "$pid ${STAT[19]}"; done
    return 0
}

report_next_launch() { # PID...
    local ARGV ENVIRONMENT=("${VALUES[@]}") VALUE programs=() pid
    expand_exec_start
    if [[ -z $SCRIPT ]] && ! is_shell_script "${ARGV[0]:-}"; then
        section "${PREFIX}launch" report_launch 0 direct
        return
    fi
    variable_value "$BINARY_KEY"
    programs=(${VALUE:+"$VALUE"})
    # Of the running processes, the server is the one that was told the port.
    for pid; do
        read_process "$pid" && ! is_shell_script "${ARGV[0]}" &&
            [[ " ${ARGV[*]} ${ENVIRONMENT[*]} " == *[\ =]"$PORT"[\ :]* ]] || continue
        [[ ${ARGV[0]##*/} == python* && ${ARGV[1]:--} != -* ]] && ARGV=("${ARGV[1]}")
        programs+=("${ARGV[0]}")
        break
    done
    section "${PREFIX}launch" report_launch 0 '' "${programs[@]}"
}

is_shell_script() { # PROGRAM: a shell counts too
    local line='' shell='(^|[/ ])(ba|da|z|k)?sh( |$)'
    [[ -f $1 && -r $1 ]] && read -r -n 200 line <"$1"
    [[ $1 =~ $shell || ($line == '#!'* && $line =~ $shell) ]]
}
