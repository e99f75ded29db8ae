# One service, as it is configured and as it runs; see fleet.service.report.
#% include "service/holding.sh"

report_service() { # N
    local PREFIX="service $1 " pid pids=() state AUDITOR_HOME=${AUDITOR_HOME:-${HOME:-}}
    eval "${SERVICES[$1]}"
    if ((${#ROOT_SHELL[@]})) && runtime may_escalate; then
        # Where root's part fails after all, this account reports what it can.
        { declare -p DEADLINE IN_WINDOW AUDITOR_HOME && printf 'ROOT_JOB=%d\n%s\n' "$1" "$SOURCE"; } | "${ROOT_SHELL[@]}" && return
    fi
    state=$(runtime state)
    section "${PREFIX}state" echo "$state"
    # In a window, production is stopped on purpose, and any work here would skew its figures.
    if [[ -n $TRY_START && -z $IN_WINDOW ]]; then load_service enter; else load_service; fi
    [[ $state == inactive ]] || mapfile -t pids < <(runtime pids)
    section "${PREFIX}pids" echo "${pids[*]}"
    pids=("${pids[@]:0:64}")
    ((${#FACTS[@]})) || { ((${#pids[@]})) && runtime find "${pids[@]}" && read_container; }
    ((${#FACTS[@]} == 0)) || section "${PREFIX}container" report_container
    for pid in "${pids[@]}"; do section "${PREFIX}process $pid" print_process "$pid"; done
    find_api_key "${pids[@]}" || guess_api_key
    report_configuration "${pids[@]}"
    section "${PREFIX}listening" print_listeners
    section "${PREFIX}ages" print_ages "${pids[@]}"
    section "${PREFIX}config" within 10 print_running_config "${pids[@]}"
    within 20 report_files "${pids[@]}"
    leave_service
    # The server of a detached container, or of another account, has no process that is ours.
    [[ -z $IN_WINDOW && -n $HEALTH_PATH && ($state == active || ${#pids[@]} -gt 0) ]] && ask_server "${pids[@]}"
    section "${PREFIX}end" true
}

report_configuration() { # PID...
    section "${PREFIX}about" print_about
    section "${PREFIX}details" print_details "$@"
    section "${PREFIX}obstacles" runtime obstacles
    section "${PREFIX}environment" print_redacted "${BASE_ENVIRONMENT[@]}"
    section "${PREFIX}values" print_redacted "${VALUES[@]}"
    DOLLAR='$$' section "${PREFIX}words" print_redacted "${EXEC_START[@]}"
    section "${PREFIX}environment-files" print_redacted "${ENVIRONMENT_FILES[@]}"
    section "${PREFIX}env-file" check_env_file
    [[ -z $SCRIPT ]] || section "${PREFIX}script" "${AS_SERVICE[@]}" test -f "$SCRIPT" -a -r "$SCRIPT"
    section "${PREFIX}dependents" runtime dependents
}

print_details() { # PID...: for a window, also whether it could hold requests
    runtime details
    print_memory_limits "$@"
    [[ -z ${STATE:-} || $state != active ]] || report_holding "${pids[@]}"
}

print_about() {
    printf '%s\n' "user=$SERVICE_USER" "folder=$FOLDER" "unseen=$UNSEEN" "as_root=${ROOT_JOB:+1}" "has_key=${API_KEY:+1}" \
        "configuration=$(digest_configuration)"
    ((EUID == 0 || EUID == SERVICE_UID)) && echo same_rights=1
    env_file_is_sourced && echo sourced=1
    starts_a_script && echo starts_a_script=1
    return 0
}

starts_a_script() { # a shell script may bear the server's own name
    local line=''
    [[ -f ${EXEC_START[0]:-} ]] && read -r -n 200 line <"${EXEC_START[0]}"
    [[ $line =~ ^#!.*[/\ ]$SHELL_NAME(\ |$) ]]
} 2>/dev/null

print_process() { # PID
    local ARGV ENVIRONMENT folder
    read_process "$1" || return
    folder=$(readlink "/proc/$1/cwd")
    if [[ -z $folder && " ${pids[*]:0:4} " == *" $1 "* ]] && may_differ_from_container; then
        mapfile -d '' ENVIRONMENT < <(within_container "$1" cat environ)
        folder=$(within_container "$1" readlink cwd)
    fi
    print_command "$folder"
}

print_ages() { # PID...: "PID START_TICKS PRIVATE_KIB" for each, after "SECONDS_SINCE_1970 HUNDREDTHS_SINCE_BOOT"
    local pid now
    now=$(date +%s.%N)
    clock
    echo "$now $NOW"
    for pid; do read_stat "$pid" && echo "$pid ${STAT[19]} $(private_kib "$pid")"; done
    return 0
}

# Only line numbers and kinds of fault leave the host: a line may hold a secret.
check_env_file() {
    [[ -n $ENV_FILE ]] || return 0
    if env_file_is_sourced; then
        "${AS_SERVICE[@]}" test -f "$ENV_FILE" -a -r "$ENV_FILE" || return
    else
        [[ -r $ENV_FILE ]]
        return
    fi
    local ENVIRONMENT=("${BASE_ENVIRONMENT[@]}" LC_ALL=C)
    # shellcheck disable=SC2016 # For the inner shell.
    local ARGV=("$BASH" --norc -c '. "$1"' - "$ENV_FILE")
    LC_ALL=C sed -n $'1{/^\xff\xfe\\|^\xfe\xff/{s/.*/1 utf-16/p;q}; /^\xef\xbb\xbf/s/.*/1 bom/p}' -- "$ENV_FILE"
    LC_ALL=C grep -an -m 1 $'^[^#]*\r$' -- "$ENV_FILE" | LC_ALL=C sed 's/:.*/ crlf/'
    (exec_launch timeout -k 1 10) 2>&1 >/dev/null |
        # A relative path may be meant for a folder that the script changes to.
        LC_ALL=C sed -E '/: line [0-9]+: [^/][^:]*: No such file/d' |
        LC_ALL=C sed -nE 's/.*: line ([0-9]+): .*(command not found|No such file|syntax error|unexpected EOF|not a valid identifier).*/\1 \2/p'
    return 0
}
