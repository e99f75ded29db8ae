# The service COMPOSE_SERVICE of the Compose project in COMPOSE_FOLDER. Whatever is not here is as
# for any container: Compose itself runs only to check the files, and to apply a change.

compose_find() {
    [[ -n $CONTAINER_REF ]] || load_client || with_any_client has_compose_container
}

compose_folder() {
    local folder=${COMPOSE_FOLDER/#\~\//} home=${OPERATOR_HOME:-${AUDITOR_HOME:-${HOME:-}}}
    [[ $folder == /* ]] || folder=$home/$folder
    realpath -m "$@" -- "$folder"
}

has_compose_container() { # sets CONTAINER_REF to its name, which outlasts a change, and REPLICAS
    local folder names label=label=com.docker.compose
    for folder in "$(compose_folder --no-symlinks)" "$(compose_folder)"; do
        mapfile -t names < <(client 10 ps --all --format '{{.Names}}' --filter "$label.project.working_dir=$folder" \
            --filter "$label.service=$COMPOSE_SERVICE" | grep -vE -e '[-_]run[-_][0-9a-f]{12}$' -e '^[0-9a-f]{12}_' | sort)
        ((${#names[@]})) && CONTAINER_REF=${names[0]} REPLICAS=${#names[@]} && return 0
    done
    return 1
}

compose() { # SECONDS ARGUMENT...: as the project's owner ran it, with COMPOSE_OPTIONS and COMPOSE_HOME
    local CLIENT_AS=("${CLIENT_AS[@]}" "HOME=$COMPOSE_HOME" "PWD=$COMPOSE_DIR")
    CLIENT_FOLDER=$COMPOSE_DIR client "$1" compose --ansi never "${COMPOSE_OPTIONS[@]}" "${@:2}"
}

compose_load() {
    local file TEXT
    container_load
    COMPOSE_DIR=${FACT[compose.project.working_dir]:-$(compose_folder --no-symlinks)} COMPOSE_HOME=$SERVICE_HOME
    IFS=, read -r -a COMPOSE_FILES <<<"${FACT[compose.project.config_files]:-}"
    IFS=, read -r -a COMPOSE_ENV_FILES <<<"${FACT[compose.project.environment_file]:-}"
    [[ ${#COMPOSE_ENV_FILES[@]} -gt 0 || ! -e $COMPOSE_DIR/.env ]] || COMPOSE_ENV_FILES=("$COMPOSE_DIR/.env")
    compose_options "${COMPOSE_FILES[@]/#/--file=}" "${COMPOSE_ENV_FILES[@]/#/--env-file=}"
    for file in "${COMPOSE_FILES[@]}" "${COMPOSE_ENV_FILES[@]}"; do
        [[ -r $file ]] || is_gone "$file" || UNSEEN=$file
    done
    # Other services' secrets are in these files too, and matter once their text is read.
    for file in "${SOURCES[@]}"; do
        TEXT=$(head -c 262144 -- "$file" 2>/dev/null | tr -d '\0' | sed -E 's/^(\s*"?\w+)"?: +/\1=/')
        note_secrets_in "$TEXT"
    done
}

compose_options() { # OPTION...
    COMPOSE_OPTIONS=("--project-directory=$COMPOSE_DIR" ${COMPOSE_PROFILE:+"--profile=$COMPOSE_PROFILE"} ${FACT[compose.project]:+"--project-name=${FACT[compose.project]}"} "$@")
}

compose_configuration() {
    container_configuration
    cat -- /dev/null "${COMPOSE_FILES[@]}" "${COMPOSE_ENV_FILES[@]}"
}

# No label says which profile was given. All at once may not be valid: they are often alternatives.
find_profile() { # sets COMPOSE_PROFILE, and adds it to COMPOSE_OPTIONS
    local profile
    for profile in $(compose 20 config --profiles 2>/dev/null); do
        compose 20 "--profile=$profile" config --services 2>/dev/null | grep -qxF -e "$COMPOSE_SERVICE" || continue
        COMPOSE_PROFILE=$profile COMPOSE_OPTIONS+=("--profile=$profile")
        return 0
    done
    return 1
}

compose_hash() { # sets SAID
    SAID=$(compose 20 config --hash "$COMPOSE_SERVICE" 2>&1) && return 0
    [[ -z ${COMPOSE_PROFILE:-} ]] && find_profile && compose_hash
}

service_part() { # NAME: a filter for the JSON that `compose config` prints
    sed -n "/^  \"services\": {/,/^  }/{/^    \"$1\": {/,/^    }/p}"
}

# The hash leaves out the project's `networks:` and `volumes:`, and `up` applies those too.
same_networks_and_volumes() { # sets SAID
    local config kind key name
    config=$(compose 20 config --format json -- "$COMPOSE_SERVICE" 2>/dev/null) || return 0
    while read -r kind key; do
        name=$(sed -n "/^  \"${kind}s\": {/,/^  }/{/^    \"$key\": {/,/^    }/s/^      \"name\": \"\\(.*\\)\".*/\\1/p}" <<<"$config")
        SAID="its $kind would be $name"
        [[ -z $name ]] || printf '%s\0' "${FACTS[@]}" | grep -qzxE -e "joined=$name|mount=.*:$name" || return 1
    done < <(service_part "$COMPOSE_SERVICE" <<<"$config" | sed -n "
        /^      \"networks\": {/,/^      }/s/^        \"\\([^\"]*\\)\":.*/network \\1/p
        /^      \"volumes\": \\[/,/^      ]/s/^          \"source\": \"\\([^/\"]*\\)\".*/volume \\1/p
    ")
    return 0
}

# Status 0: `up` would leave the container alone, and COMPOSE_HOME is the `~` with which it was made.
# 1: it would make it anew. 2: the files cannot be read, and SAID says why. 3: nothing can tell.
compose_matches() {
    local homes owner status hash
    ! is_podman && client 10 compose version >/dev/null 2>&1 && [[ $UNSEEN == '' || -r ${COMPOSE_FILES[0]:-} ]] || return 3
    owner=$(getent passwd "$(stat -c %u -- "$COMPOSE_DIR" 2>/dev/null)" | cut -d : -f 6)
    mapfile -t homes < <(printf '%s\n' "${OPERATOR_HOME:-${AUDITOR_HOME:-}}" "$owner" "$SERVICE_HOME" ~root | grep . | uniq)
    for COMPOSE_HOME in "${homes[@]}"; do
        compose_hash || return 2
        hash=$SAID
        same_networks_and_volumes || return 1
        # Some versions leave env files out of that hash, and only a dry run names a network's new settings.
        SAID=$(compose 20 --dry-run up --no-start --no-deps --no-build --pull never -- "$COMPOSE_SERVICE" 2>&1 </dev/null)
        status=$?
        [[ $SAID =~ (Network|Volume)\ [^[:cntrl:]]*(Creating|Removing|match\ configuration) ]] && SAID=${BASH_REMATCH[0]} && return 1
        [[ $hash == *" ${FACT[compose.config-hash]}"* ]] && return 0
        # A dry run may fail after it has said so, on the container that it has not made.
        [[ $SAID != *Recreate* ]] || continue
        ((status != 0)) || return 0
        SAID=$(compose 20 config --quiet 2>&1) && return 3
        return 2
    done
    return 1
}

compose_details() {
    local SAID verdicts=(same differs unreadable unknown)
    container_details
    ((${#FACTS[@]})) || return 0
    compose_matches
    echo "files=${verdicts[$?]}"
    echo "complaint=$(printf '%s\n' "${SAID:-}" | scrub | grep -v 'level=warn' | tail -n 1 | cut -c 1-300)"
    printf '%s\n' "replicas=${REPLICAS:-1}" "env_files=$(IFS=, && echo "${COMPOSE_ENV_FILES[*]}")" "folder=$COMPOSE_DIR"
}

# Halfway through a change there may be no container whose labels could say how Compose was run.
compose_prepare_change() {
    local SAID
    ((${#FACTS[@]} == 0)) || compose_matches
    declare -p CLIENT CLIENT_AS COMPOSE_{DIR,HOME,OPTIONS} | sed 's/^declare /declare -g /' >"$DIR/compose" && sync -- "$DIR/compose"
}

compose_reload() { # sets NOT_RELOADED
    # shellcheck disable=SC1091 # Written above.
    . "$DIR/compose" || return 1
    local said status
    await_daemon "$RESTORE_S" || return 1
    said=$(compose 300 up --no-start --no-deps --no-build --pull never -- "$COMPOSE_SERVICE" 2>&1 </dev/null)
    status=$?
    printf '%s\n' "$said" | scrub >&2
    NOT_RELOADED="Compose said: $(printf '%s\n' "$said" | scrub | tail -n 1 | cut -c 1-300)"
    has_compose_container && [[ -s $DIR/client ]] && note_client
    # An `up` that failed halfway may have left the container on no network, where it would still start.
    [[ ! -d $DIR/saved ]] || { restore_networks && rejoin_networks; }
    return "$status"
}

compose_finish_change() {
    save_kept_container
}
