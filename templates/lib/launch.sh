# Launching the service's own command outside its unit, with changes. Needs unitfile.sh and
# secrets.sh. Launch N is described by LAUNCH_N_*; see fleet.host.launch.

load_service() { # sets what every launch shares: the account, folder, environment and command
    local line
    declare -gA PROPERTY=()
    ENVIRONMENT_FILES=()
    if [[ -n $UNIT ]]; then
        while IFS= read -r line; do
            PROPERTY[${line%%=*}]=${line#*=}
            [[ $line =~ ^DeviceAllow=/dev/(nvidia[0-9]|dri/) ]] && PROPERTY[confined]=1
            [[ $line == EnvironmentFiles=?* ]] && line=${line#*=} && ENVIRONMENT_FILES+=("${line% (ignore_errors=*}")
        done < <(in_scope 10 systemctl show -- "$UNIT" 2>/dev/null | grep -E '^[A-Za-z]+=')
    fi
    load_account
    load_environment
    EXEC_START=()
    [[ -z $UNIT ]] || read_exec_start
    if [[ -n $SCRIPT && " ${EXEC_START[*]} " != *" $SCRIPT "* ]]; then
        EXEC_START=("${SCRIPT//\$/\$\$}")
        [[ -x $SCRIPT ]] || EXEC_START=(bash "${EXEC_START[0]}")
    fi
    note_secrets "${BASE_ENVIRONMENT[@]}"
    note_secrets "${EXEC_START[@]}"
}

load_account() {
    local gid group groups=()
    SERVICE_USER=${OPERATOR:-$(id -un)}
    [[ -n $UNIT && $SCOPE == system ]] && SERVICE_USER=${PROPERTY[User]:-root}
    IFS=: read -r SERVICE_USER _ SERVICE_UID gid _ SERVICE_HOME _ < <(
        getent passwd "$SERVICE_USER" || echo "$SERVICE_USER::65534:65534::/:"
    )
    [[ $SERVICE_USER != "${OPERATOR:-$(id -un)}" ]] || SERVICE_HOME=${OPERATOR_HOME:-${HOME:-$SERVICE_HOME}}
    AS_SERVICE=()
    if ((EUID == 0 && SERVICE_UID != 0)); then
        read -r -a groups < <(id -G -- "$SERVICE_USER" 2>/dev/null || echo "$gid")
        [[ -z ${PROPERTY[Group]:-} ]] || gid=$(getent group "${PROPERTY[Group]}" | cut -d : -f 3)
        for group in ${PROPERTY[SupplementaryGroups]:-}; do
            groups+=("$(getent group "$group" | cut -d : -f 3)")
        done
        printf -v group '%s,' "${groups[@]}"
        AS_SERVICE=(setpriv "--reuid=$SERVICE_UID" "--regid=$gid" "--groups=${group%,}" --)
    fi
    FOLDER=${PROPERTY[WorkingDirectory]:-}
    FOLDER=${FOLDER#[-!]}
    [[ -n $FOLDER || -z $UNIT || $SCOPE == user ]] || FOLDER=/
    [[ $FOLDER == /* ]] || FOLDER=$SERVICE_HOME
}

load_environment() {
    local file line ENVIRONMENT=("PATH=${OPERATOR_PATH:-$PATH}")
    if [[ -n $UNIT ]]; then
        # A value in $'...' needs a shell to read, and no server depends on one.
        while IFS= read -r line; do
            [[ $line == *=\$\'* ]] || ENVIRONMENT+=("$line")
        done < <(in_scope 10 systemctl show-environment 2>/dev/null)
    fi
    ENVIRONMENT+=("HOME=$SERVICE_HOME" "USER=$SERVICE_USER" "LOGNAME=$SERVICE_USER")
    split_words "${PROPERTY[Environment]:-}"
    ENVIRONMENT+=("${WORDS[@]}")
    for file in "${ENVIRONMENT_FILES[@]}"; do
        [[ -r $file ]] && read_environment_file "$file"
        [[ -r $file || (! -e $file && (-x ${file%/*} || ! -e ${file%/*})) ]] || PROPERTY[unreadable]=$file
    done
    BASE_ENVIRONMENT=("${ENVIRONMENT[@]}")
}

env_file_is_sourced() {
    [[ -n $ENV_FILE_VAR || (-n $ENV_FILE && " ${ENVIRONMENT_FILES[*]} " != *" $ENV_FILE "*) ]]
}

# The environment may hold secrets, or LD_PRELOAD from a file that root must not trust. So it
# crosses on descriptor 3, and takes effect only after the change of user.
enter() {
    local fleet_words fleet_entry
    mapfile -d '' -u 3 fleet_words
    exec 3<&-
    set -- "${fleet_words[@]}"
    cd -- "$1" || exit 127
    for fleet_entry in "${@:3:$2}"; do export -- "${fleet_entry?}"; done 2>/dev/null
    shift "$(($2 + 2))"
    # An arm has stand-ins for these on its PATH too, but a script may set its own.
    [[ -z ${FLEET_RUN:-} ]] || { pkill() { :; } && killall() { :; } && export -f pkill killall; }
    exec -- "$@"
}

exec_launch() { # WRAPPER...: becomes ARGV, in FOLDER with ENVIRONMENT, as the service's user
    exec "$@" "${AS_SERVICE[@]}" env -i ${ARM_MARK:+"$ARM_MARK"} "$BASH" --norc -c \
        "$(declare -f enter); enter" fleet </dev/null 9>&- \
        3< <(printf '%s\0' "$FOLDER" "${#ENVIRONMENT[@]}" "${ENVIRONMENT[@]}" "${ARGV[@]}")
}

load_values() { # sets VALUES: the variables as the script has them once it has read its env file
    local ENVIRONMENT=("${BASE_ENVIRONMENT[@]}")
    # shellcheck disable=SC2016 # For the inner shell.
    local ARGV=("$BASH" --norc -c 'set -a; . "$1" >/dev/null 2>&1; exec "$2" -0' - "$ENV_FILE" "$(type -P env)")
    VALUES=("${ENVIRONMENT[@]}")
    env_file_is_sourced && mapfile -d '' VALUES < <(exec_launch timeout -k 1 10)
    note_secrets "${VALUES[@]}"
}

# Another account's process hides its environment, but its env file may be readable.
guess_api_key() {
    [[ -v BASE_ENVIRONMENT ]] || load_service
    [[ -v VALUES ]] || load_values
    api_key_among "$FOLDER" "${VALUES[@]}" "${EXEC_START[@]}" ||
        API_KEY=$(printf '%s\n' "${VALUES[@]}" | sed -nE 's/^\w*API_KEY=//p' | tail -n 1)
}

compose_launch() { # N PRIVATE_FOLDER: sets ARGV and ENVIRONMENT, and writes what they refer to
    local -n variables=LAUNCH_$1_VARIABLES log_key=LAUNCH_$1_LOG_KEY binary=LAUNCH_$1_BINARY wrapper=LAUNCH_$1_WRAPPER
    local changes=("${variables[@]}" ${log_key:+"$log_key=$2/server.log"})
    ENVIRONMENT=("${BASE_ENVIRONMENT[@]}" "${changes[@]}")
    expand_exec_start
    [[ -z $binary ]] || ARGV[wrapper]=$binary
    edit_flags "$1" "$wrapper"
    ((${#changes[@]})) || return 0
    if [[ -n $ENV_FILE_VAR ]]; then
        { printf '. %q\n' "$ENV_FILE" && print_exports "${changes[@]}"; } >"$2/arm.env" || return
        # The changes follow the env file and nothing in it sees them, as in a promotion.
        ENVIRONMENT=("${BASE_ENVIRONMENT[@]}" "$ENV_FILE_VAR=$2/arm.env")
    elif [[ -n $ENV_FILE && -n $SCRIPT ]]; then
        print_exports "${changes[@]}" >"$2/arm.env" && use_script_copy "$2"
    fi
}

print_exports() { # NAME=VALUE...: for any POSIX shell
    local entry value
    for entry; do
        value=${entry#*=}
        printf "export %s='%s'\n" "${entry%%=*}" "${value//\'/\'\\\'\'}"
    done
}

edit_flags() { # N WORDS_TO_LEAVE
    local -n drop=LAUNCH_$1_DROP add=LAUNCH_$1_ADD after=LAUNCH_$1_AFTER
    local kept=("${ARGV[@]:0:$2}") i j
    for ((i = $2; i < ${#ARGV[@]}; i++)); do
        for ((j = 0; j < ${#after[@]}; j += 2)); do
            [[ ${ARGV[i]} == "${after[j]}" && ${ARGV[i + 1]:--} != -* ]] && ARGV[i + 1]=${after[j + 1]}
        done
        for ((j = 0; j < ${#drop[@]}; j += 2)); do
            [[ ${ARGV[i]} == "${drop[j]}="* ]] && continue 2
            [[ ${ARGV[i]} == "${drop[j]}" ]] || continue
            # A flag whose value is optional may be followed by the next flag.
            [[ ${ARGV[i + 1]:-} =~ ^--?[A-Za-z] ]] || ((i += drop[j + 1]))
            continue 2
        done
        kept+=("${ARGV[i]}")
    done
    ARGV=("${kept[@]}" "${add[@]}")
}

# A script that names its env file itself runs as a private copy, which reads the changes straight
# after that file. $0 stays the original's.
use_script_copy() { # PRIVATE_FOLDER
    local lines=() line interpreter=(/bin/sh) marker=${ENV_FILE##*/} found='' i
    local sourcing='^([^#]*[;&|{[:space:]])?(\.|source)[[:space:]]+[^[:space:]]'
    mapfile -t lines < <("${AS_SERVICE[@]}" cat -- "$SCRIPT")
    for line in "${lines[@]}"; do
        [[ $line =~ $sourcing ]] && found=${found:-any} && [[ $line == *"$marker"* ]] && found=named
    done
    [[ -n $found ]] || return 0
    [[ $found == named ]] || marker=''
    for line in "${lines[@]}"; do
        # shellcheck disable=SC2016 # Text of the script.
        line=${line//'${BASH_SOURCE[0]}'/'${0}'} line=${line//'${BASH_SOURCE}'/'${0}'} line=${line//'$BASH_SOURCE'/'${0}'}
        printf '%s\n' "$line"
        if [[ $line =~ $sourcing && $line == *"$marker"* ]]; then printf '. %q\n' "$1/arm.env"; fi
    done >"$1/script" || return
    [[ ${lines[0]} == '#!'* ]] && read -r -a interpreter < <(printf '%s\n' "${lines[0]:2}")
    for i in "${!ARGV[@]}"; do
        [[ ${ARGV[i]} == "$SCRIPT" ]] || continue
        [[ $i -gt 0 && ${ARGV[i - 1]##*/} =~ ^(ba|da|z)?sh$ ]] && interpreter=()
        ARGV=("${ARGV[@]:0:i}" "${interpreter[@]}" -c ". $(printf %q "$1/script")" "${ARGV[@]:i}")
        ENVIRONMENT=("${BASE_ENVIRONMENT[@]}")
        return
    done
}
