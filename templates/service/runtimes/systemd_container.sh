# The container of a unit that runs `docker run` or `podman run`, or of a Quadlet. Its processes
# are its daemon's, outside the unit's cgroup.

unit_container_among() { # PID...: sets CLIENT, CONTAINER_REF and UNIT_CLIENT, the words that ran it
    local pid name ARGV ENVIRONMENT words
    for pid; do
        { read -r name <"/proc/$pid/comm"; } 2>/dev/null && [[ $name == @(docker|podman|conmon) ]] && read_process "$pid" || continue
        words=" ${ARGV[*]} " UNIT_CLIENT=("${ARGV[@]}")
        [[ $name == conmon || $words == *' run '* ]] || continue
        use_client "$(stat -c %u "/proc/$pid")" "$(type -P "${name/conmon/podman}")"
        if [[ $name == conmon ]]; then
            [[ $words =~ \ -c\ ([0-9a-f]{64})\  ]] && is_container "${BASH_REMATCH[1]}" && return 0
        elif [[ $words =~ \ --name[\ =]([^ ]+) ]]; then
            is_container "${BASH_REMATCH[1]}" && return 0
        else
            name=$(client 10 ps --format '{{.ID}} {{.Ports}}' | grep -m 1 -F ":$PORT->") && is_container "${name%% *}" && return 0
        fi
    done
    return 1
} 2>/dev/null

with_unit_container() { # a filter: the unit's processes, and then its container's
    local pids
    mapfile -t pids
    ((${#pids[@]})) || return 0
    printf '%s\n' "${pids[@]}"
    unit_container_among "${pids[@]}" && container_processes "$CONTAINER_REF" | grep -vxF "${pids[@]/#/--regexp=}"
    return 0
}

systemd_find() { # PID...: the unit's
    unit_container_among "$@"
}

missing_env_files() { # those that the client reads
    local word previous=''
    ((${#FACTS[@]})) || return 0
    for word in "${UNIT_CLIENT[@]}" "${EXEC_START[@]}"; do
        [[ $previous$word =~ ^--env-file[=\ ](/[^$]*)$ ]] && is_gone "${BASH_REMATCH[1]}" && echo "gone --env-file=${BASH_REMATCH[1]}"
        [[ $word == --env-file ]] && previous="$word " || previous=''
    done | sort -u
}

name_is_kept() { # by a container that nothing removes
    local word scripts=()
    ((${#FACTS[@]})) && [[ ${FACT[removed]} == false && " ${UNIT_CLIENT[*]} " == *' --name'[\ =]* ]] || return 1
    for word in "${EXEC_START[@]}"; do [[ -f $word ]] && scripts+=("$word"); done
    ! { printf '%s\n' "$UNIT_TEXT" && grep -Ihs '' -- /dev/null "${scripts[@]}"; } | grep -qE -e ' rm ' -e --replace
}
