# Reading a unit. Words come from systemd's bus, because `systemctl show` prints them ambiguously.

systemd_load() {
    local line user=${OPERATOR:-$(id -un)} TEXT_LINES
    NEEDED=() STOP_COMMANDS=0
    split_lines "$(in_scope 10 systemctl show -- "$UNIT" 2>/dev/null | grep -E '^[A-Za-z]+=')"
    for line in "${TEXT_LINES[@]}"; do
        PROPERTY[${line%%=*}]=${line#*=}
        [[ $line == @(Exec|EnvironmentFiles)* ]] || continue
        if [[ $line =~ ^EnvironmentFiles=(.+)\ \(ignore_errors=(yes|no)\)$ ]]; then
            ENVIRONMENT_FILES+=("${BASH_REMATCH[1]}")
            [[ ${BASH_REMATCH[2]} == yes || ${BASH_REMATCH[1]} == *[*?]* ]] || NEEDED+=("EnvironmentFile=${BASH_REMATCH[1]}")
        elif [[ $line =~ ^(Exec(Condition|Start(Pre|Post)?))=\{\ path=(/[^\;]*)\ \;.*ignore_errors=no ]]; then
            [[ ${BASH_REMATCH[1]} == ExecStart ]] || NEEDED+=("${BASH_REMATCH[1]}=${BASH_REMATCH[4]}")
        elif [[ $line == ExecStop?(Post)='{ path='* && ! $line =~ path=([^\ ]*[^[:alnum:]_\ ])?(kill|rm)\  ]]; then
            ((++STOP_COMMANDS))
        fi
    done
    # One setting a line, with no comment and no space around it.
    UNIT_TEXT=$(systemd_configuration 2>/dev/null | sed -E 's/\r$//; /^\s*[#;]/d' |
        sed -E ':a; /(^|[^\\])(\\\\)*\\$/{N; s/\\\n/ /; ta}; s/^\s+//; s/^(\w+)\s*=\s*/\1=/')
    note_secrets_in "$UNIT_TEXT"
    [[ $SCOPE == user ]] || user=${PROPERTY[User]:-root}
    # shellcheck disable=SC2086 # A list of groups.
    load_account "$user" "${PROPERTY[Group]:-}" ${PROPERTY[SupplementaryGroups]:-}
    FOLDER=${PROPERTY[WorkingDirectory]:-}
    FOLDER=${FOLDER#[-!]}
    [[ -n $FOLDER || $SCOPE == user ]] || FOLDER=/
    [[ $FOLDER == /* ]] || FOLDER=$SERVICE_HOME
    read_exec_start
    imitate_environment
}

bus_property() { # NAME: sets WORDS to the strings and numbers that make it up
    local name=${PROPERTY[Id]:-$UNIT} path=/org/freedesktop/systemd1/unit/ text word i
    local string='^ *"(([^"\]|\\.)*)"' bare='^ *([^ "]+)'
    for ((i = 0; i < ${#name}; i++)); do printf -v path '%s_%02x' "$path" "'${name:i:1}"; done
    text=$(in_scope 10 busctl get-property org.freedesktop.systemd1 "$path" org.freedesktop.systemd1.Service "$1") || return 1
    WORDS=()
    while [[ $text =~ $string || $text =~ $bare ]]; do
        text=${text:${#BASH_REMATCH[0]}}
        # shellcheck disable=SC2059 # busctl escapes as C does, and so does a format.
        printf -v word "x${BASH_REMATCH[1]//%/%%}"
        WORDS+=("${word:1}")
    done
} 2>/dev/null

read_exec_start() {
    local WORDS
    # The type, the number of commands, the program, the number of words, and those.
    bus_property ExecStart && ((WORDS[1] > 0)) && take_words "${WORDS[2]}" "${WORDS[@]:4:WORDS[3]}"
}

take_words() { # PROGRAM NAME ARGUMENT...: sets EXEC_START, in which variables always expand
    EXEC_START=("$1" "${@:3}")
    [[ $1 == "$2" ]] || PROPERTY[argv0]=$2
    [[ ${PROPERTY[ExecStartEx]:-} =~ \;\ flags=([a-z\ -]*)\;\ start_time ]] && PROPERTY[flags]=${BASH_REMATCH[1]}
    [[ ${PROPERTY[flags]:-} != *no-env-expand* ]] || EXEC_START=("${EXEC_START[@]//\$/\$\$}")
}

# For an account that cannot have systemd start a copy of the unit.
imitate_environment() {
    local file line kind WORDS=() ENVIRONMENT=("PATH=${OPERATOR_PATH:-$PATH}")
    while IFS= read -r line; do
        # A value in $'...' needs a shell to read, and no server depends on one.
        [[ $line == *=\$\'* ]] || ENVIRONMENT+=("$line")
    done < <(in_scope 10 systemctl show-environment 2>/dev/null)
    ENVIRONMENT+=("HOME=$SERVICE_HOME" "USER=$SERVICE_USER" "LOGNAME=$SERVICE_USER")
    for kind in Runtime:/run State:/var/lib Cache:/var/cache Logs:/var/log Configuration:/etc; do
        line=${PROPERTY[${kind%:*}Directory]:-} file=${kind#*:}/ kind=${kind%:*}
        [[ -z $line ]] || ENVIRONMENT+=("${kind^^}_DIRECTORY=$file${line// /:$file}")
    done
    [[ -z ${PROPERTY[Environment]:-} ]] || bus_property Environment
    WORDS=("${WORDS[@]:2}")
    ENVIRONMENT+=("${WORDS[@]}") PROPERTY[declared]=${WORDS[*]%%=*}
    for file in "${ENVIRONMENT_FILES[@]}"; do
        [[ -r $file ]] && read_environment_file "$file"
        [[ -r $file ]] || is_gone "$file" || UNSEEN=$file
    done
    BASE_ENVIRONMENT=("${ENVIRONMENT[@]}")
    has_setting 'Root(Directory|Image)|Bind(ReadOnly)?Paths|TemporaryFileSystem|(Load|Set|Import)Credential[A-Za-z]*' &&
        UNSEEN=${UNSEEN:-"what ${BASH_REMATCH[1]}= gives it"}
    return 0
}

has_setting() { # PATTERN of its name
    [[ $'\n'$UNIT_TEXT =~ $'\n'($1)=[^$'\n'] ]]
}

last_setting() { # NAME: prints its value, as the unit's text has it
    local text=$'\n'$UNIT_TEXT
    [[ $text != *$'\n'"$1="* ]] || { text=${text##*$'\n'"$1="} && printf '%s\n' "${text%%$'\n'*}"; }
}

systemd_details() {
    local name
    for name in Id LoadState SubState UnitFileState Transient NRestarts Result MainPID KillMode \
        NeedDaemonReload TriggeredBy WantedBy RequiredBy RefuseManualStart RefuseManualStop TimeoutStopUSec \
        Memory{Max,High,SwapMax,Limit} CPUQuotaPerSecUSec Allowed{CPUs,MemoryNodes} \
        SourcePath FragmentPath DropInPaths RootDirectory Bind{,ReadOnly}Paths argv0 flags copied declared; do
        echo "$name=${PROPERTY[$name]:-}"
    done
    echo "settings=$(printf '%s\n' "$UNIT_TEXT" | sed -nE 's/^(\w+)=.+/\1/p' | sort -u | paste -s -d ' ')"
    echo "stop_commands=$STOP_COMMANDS"
    echo "interrupted=$(units_that_stop_too | sed -n 's/^lost //p' | paste -s -d ' ')"
    stop_signal_is SigIgn && echo ignores_stop=1
    stop_signal_is SigCgt && echo catches_stop=1
    [[ -n ${PROPERTY[copied]:-} && -z $SANDBOXED ]] && echo plain_view=1
    name_is_kept && echo "name_kept=${FACT[name]}"
    echo "oom_kills=$(count_oom_kills)"
    [[ $UNIT_TEXT =~ DeviceAllow=/dev/(nvidia[0-9]|dri/) ]] && echo confined=1
    [[ $SCOPE == user && -z ${FLEET_HOST_DIR:-} && ! -e /var/lib/systemd/linger/$SERVICE_USER ]] && echo no_linger=1
    return 0
}

stop_signal_is() { # SigIgn or SigCgt: in that mask of the main process
    [[ $(<"/proc/${PROPERTY[MainPID]:-0}/status") =~ $1:.([0-9a-f]+) ]] &&
        ((16#${BASH_REMATCH[1]} >> (${PROPERTY[KillSignal]:-15} - 1) & 1))
} 2>/dev/null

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

# What any account can see to be missing, and then what the copy of the unit ran into.
systemd_obstacles() {
    local entry paths=("${NEEDED[@]}") units
    mapfile -t -O "${#paths[@]}" paths < <(
        printf '%s\n' "$UNIT_TEXT" | tac | grep -E '^Standard(Output|Error)=' | sort -s -u -t = -k 1,1 |
            sed -nE 's,=(append|file|truncate):(/[^%]*/)[^/]*$,=\2,p'
    )
    [[ ${PROPERTY[WorkingDirectory]:-} != /* ]] || has_setting '(Runtime|State|Cache|Logs)Directory' || paths+=("WorkingDirectory=$FOLDER")
    for entry in "${paths[@]}"; do
        # Inside a sandbox of its own, a path may mean another file.
        [[ $entry == @(Exec|Working)* && $UNSEEN == what\ @(Root|Bind|Temporary)* || $entry != *=/* ]] && continue
        if [[ $entry == @(Exec|Working)* && ${#VIEW[@]} -gt 0 ]]; then
            "${VIEW[@]}" test -e "${entry#*=}" || echo "gone $entry"
        else
            is_gone "${entry#*=}" && echo "gone $entry"
        fi
        [[ $entry == Exec* && $EUID == 0 && -f ${entry#*=} && ! -x ${entry#*=} ]] && echo "not-executable $entry"
    done
    entry=$(last_setting User)
    [[ $entry =~ ^[0-9]*$|% ]] || has_setting DynamicUser || getent passwd -- "$entry" >/dev/null || echo "gone User=$entry"
    read -r -a units <<<"${PROPERTY[Requires]:-} ${PROPERTY[Requisite]:-} ${PROPERTY[BindsTo]:-}"
    ((${#units[@]} == 0)) || unit_properties Id,LoadState "${units[@]//\"/}" |
        sed -nE '/^Id=/h; /^LoadState=(not-found|masked)/{g; s/^Id=/gone Requires=/p}'
    missing_env_files
    unmet_conditions
    [[ -z $COPY_FAILURE ]] || echo "$COPY_FAILURE"
}

# systemd skips the start of a unit whose conditions are not met, and calls that a success.
unmet_conditions() {
    local lines environment=() said
    has_setting '(Condition|Assert)[A-Za-z]+' || return 0
    mapfile -t lines < <(unit_conditions)
    ((${#lines[@]})) || return 0
    [[ ${lines[*]} != *Environment=* ]] || mapfile -t environment < <(in_scope 10 systemctl show-environment)
    [[ $SCOPE == user ]] || local AS_OPERATOR=()
    said=$(timeout -k 1 10 "${AS_OPERATOR[@]}" env "${environment[@]}" SYSTEMD_COLORS=0 SYSTEMD_LOG_TARGET=console \
        systemd-analyze "--$SCOPE" condition "${lines[@]}" 2>&1) && return 0
    [[ $said == *@(Conditions|Asserts)\ failed* ]] || { echo "unknown ${lines[0]}" && return 0; }
    printf '%s\n' "$said" | sed -nE 's/^\S+: ((Condition|Assert)\w+=.*) failed\.$/unmet \1/p' | tail -n 1 | grep . ||
        echo "unmet ${lines[0]}"
}

unit_conditions() { # one a line, but for those that this account cannot judge, or that a stop settles
    local line path name=${PROPERTY[Id]%.service} instance='' own=()
    [[ $name != *@* ]] || instance=${name#*@}
    read -r -a own <<<"${PROPERTY[RuntimeDirectory]:-}"
    while IFS= read -r line; do
        line=${line//%%/$'\1'} line=${line//%n/%N.service} line=${line//%N/"$name"} line=${line//%[pP]/"${name%%@*}"}
        [[ $line != *%I* ]] || line=${line//%I/"$(systemd-escape --unescape -- "$instance")"}
        line=${line//%i/"$instance"} line=${line//$'\1'/%%} path=${line#*=} path=${path#|} path=${path#!}
        # systemd removes these when it stops the unit.
        [[ $line == *=?(\|)!* && ($path == "${PROPERTY[PIDFile]:-}" || (-n ${own[0]:-} && $path == @(/run|%t)/"${own[0]}"?(/*))) ]] && continue
        if [[ $SCOPE == system && $EUID != 0 ]]; then
            [[ $line != @(Condition|Assert)@(User|Group|Capability)=* ]] && { [[ $path != /* || -e $path ]] || is_gone "$path"; } ||
                continue
        fi
        printf '%s\n' "$line"
    done < <(printf '%s\n' "$UNIT_TEXT" | grep -E '^(Condition|Assert)\w+=')
}
