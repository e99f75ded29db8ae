# What a service is, as configured and as it runs. Read-only; see fleet.host.service.
# Needs launch.sh, capture.sh and http.sh.

report_service() { # PREFIX for the sections' names; sets SERVICE_STATE and SERVICE_PIDS
    local pid pids=() state
    state=$(service_state)
    section "$1state" echo "$state"
    load_service
    load_values
    section "$1unit" print_properties
    section "$1values" print_redacted "${VALUES[@]}"
    section "$1exec-start" print_redacted "${EXEC_START[@]}"
    section "$1env-file" check_env_file
    section "$1script" read_script
    section "$1configuration" digest_configuration
    section "$1dependents" dependent_units
    [[ $state == inactive ]] || mapfile -t pids < <(service_pids)
    SERVICE_STATE=$state SERVICE_PIDS=("${pids[@]}")
    section "$1pids" echo "${pids[*]}"
    for pid in "${pids[@]:0:64}"; do
        section "$1process $pid" print_process "$pid"
    done
    find_api_key "${pids[@]}" || guess_api_key
    return 0
}

print_properties() {
    local name
    for name in Id LoadState ActiveState SubState UnitFileState Type Restart NRestarts Result MainPID \
        FragmentPath DropInPaths NeedDaemonReload TriggeredBy RefuseManualStart RefuseManualStop \
        ExecMainStartTimestamp ControlGroup Memory{Max,High,SwapMax,Limit} CPUQuotaPerSecUSec Allowed{CPUs,MemoryNodes} \
        confined unreadable; do
        echo "$name=${PROPERTY[$name]:-}"
    done
    printf '%s\n' "user=$SERVICE_USER" "uid=$SERVICE_UID" "folder=$FOLDER" \
        "sourced=$(env_file_is_sourced && echo 1)" "environment_files=${ENVIRONMENT_FILES[*]}"
}

print_process() { # PID
    local ARGV ENVIRONMENT
    read_process "$1" && print_command "$(readlink "/proc/$1/cwd")"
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

# The names that the script and its env file read, and the programs in it that act beyond it.
read_script() {
    local files=(${SCRIPT:+"$SCRIPT"}) word
    for word in "${EXEC_START[@]:0:2}"; do
        [[ -z $SCRIPT && -f $word && $(head -c 2 -- "$word" | tr -d '\0') == '#!' ]] && files+=("$word")
    done
    [[ -z $SCRIPT ]] || "${AS_SERVICE[@]}" test -f "$SCRIPT" -a -r "$SCRIPT" || return
    { printf '%s\n' "${EXEC_START[@]}" && LC_ALL=C sed '/^\s*#/d' -- /dev/null "${files[@]}" ${ENV_FILE:+"$ENV_FILE"}; } 2>/dev/null |
        LC_ALL=C grep -aoE '\$\{?[#!]?[A-Za-z_][A-Za-z0-9_]*|\(\([^)]*\)\)|\b(pkill|killall|pgrep|pidof|(docker|podman) +(run|start|compose)|tmux +(new|send))' |
        LC_ALL=C grep -oE '[A-Za-z_][A-Za-z0-9_]*' | sort -u
    return 0
}

digest_configuration() {
    {
        [[ -z $UNIT ]] || in_scope 10 systemctl cat -- "$UNIT"
        cat -- /dev/null ${SCRIPT:+"$SCRIPT"} ${ENV_FILE:+"$ENV_FILE"} "${ENVIRONMENT_FILES[@]}"
    } 2>/dev/null | sha256sum | cut -c 1-64
}
