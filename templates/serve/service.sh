# Acts on one served model; see fleet.serve.remote. A launch is on trial while the file
# `unverified` holds its LAUNCH_ID, and whoever removes that file decides whether it stays.
#% include "service/all.sh"
#% include "lib/windows.sh"
#% include "lib/served.sh"

TRIAL=fleet-trial-${UNIT#fleet-serve-}

manage() { # ARGUMENT...
    in_scope 150 systemctl --quiet "$@"
}

take_lock() { # the windows' lock, until this script ends
    hold_lock 2 && return
    echo "a window or another launch holds the host's lock"
    return 1
}

end_trial() { # fails if it has run out, or a later launch has taken the name over
    grep -qsxF -e "$LAUNCH_ID" -- "$DIR/unverified" && rm -- "$DIR/unverified" 2>/dev/null
}

put() { # PATH MODE: from standard input, whole or not at all
    (umask 077 && cat >"$1.new") && chmod "$2" -- "$1.new" && mv -fT -- "$1.new" "$1"
}

gather_secrets() { # sets SECRET_TEXT
    local entry found='' entries=("${SECRET_VARIABLES[@]}")
    if [[ -n $KEY_FILE ]]; then
        found=$(timeout -k 1 5 "${AS_OPERATOR[@]}" head -c 64K -- "$KEY_FILE") || return
        found=$(printf '%s\n' "${found#$'\xef\xbb\xbf'}" | sed -E 's/^\s+|\s+$//g; /^(#|$)/d' | head -n 1)
        [[ $found =~ ^[!-+.-~-]+$ ]] || { echo "its first line is no key: use ASCII, with no space or comma" && return 1; }
        for entry in "${KEY_VARIABLES[@]}"; do entries+=("$entry=$found"); done
    fi
    SECRET_TEXT=$(for entry in "${entries[@]}"; do print_variable "${entry%%=*}" "${entry#*=}"; done)
}

compare_secrets() {
    gather_secrets || return
    [[ -n $SECRETS_FILE && -r $DIR/$SECRETS_FILE && $(<"$DIR/$SECRETS_FILE") == "$SECRET_TEXT" ]] && echo same
    return 0
}

write_secrets() {
    [[ -n $SECRETS_FILE ]] || return 0
    gather_secrets && printf '%s\n' "$SECRET_TEXT" | put "$DIR/$SECRETS_FILE" 600
}

note_own_secrets() {
    local file ENVIRONMENT=()
    for file in "$DIR"/secrets.*.env; do
        [[ -r $file ]] && read_environment_file "$file"
    done
    note_secrets "${ENVIRONMENT[@]}"
}

linger() {
    [[ -z $NEEDS_LINGER ]] || timeout -k 1 20 loginctl --no-ask-password enable-linger && return
    echo "$OPERATOR may not turn lingering on, so the server would end at logout"
    return 1
}

write_files() {
    local i
    # systemd opens the log before it drops root, so the server's account must not own its folder.
    mkdir -p -- "${UNIT_PATH%/*}" "$DIR/log" && chgrp "$OPERATOR_GID" -- "$DIR/log" && chmod 750 -- "$DIR/log" &&
        printf %s "$TRIAL_SCRIPT" | put "$DIR/trial.sh" 600 && write_secrets || return
    for ((i = 0; i < ${#FILES[@]}; i += 2)); do
        printf %s "${FILES[i + 1]}" | put "${FILES[i]}" 644 || return
    done
}

begin() {
    umask 022
    take_lock || return
    served_folders
    if [[ $(digest_manifests) != "$CLAIMS" || (-d $DIR && ! -e $DIR/unverified) ]]; then
        echo "another launch came first, and may have taken the same GPUs or port"
        return 1
    fi
    if [[ -e $UNIT_PATH && ! -d $DIR ]]; then
        echo "$UNIT_PATH exists, and fleet did not write it"
        return 1
    fi
    linger && mkdir -p -- "$DIR" && echo "$LAUNCH_ID" >"$DIR/unverified" || return
    manage stop -- "$TRIAL" "$UNIT" 2>/dev/null
    # The undo is armed before the start, so that a controller that dies leaves nothing behind.
    write_files && manage daemon-reload &&
        in_scope 30 systemd-run --quiet --collect "--unit=$TRIAL" "--property=WorkingDirectory=$DIR" -- "$BASH" trial.sh &&
        { manage start -- "$UNIT" 2>/dev/null || true; } && return
    withdraw
    return 1
}

has_died() {
    [[ $(systemd_state) =~ ^(inactive|stopping)$ ]] && return
    [[ -e $DIR/unverified && $(unit_property NRestarts) =~ ^[1-9] ]] && return
    [[ -n $FATAL ]] && grep -aqE -e "$FATAL" -- "$PRODUCTION_LOG" 2>/dev/null
}

# Somebody else may have taken the port, and would answer in the server's place.
holds_port() {
    local own holders
    [[ -z $CONTAINER ]] || return 0
    own=$(systemd_pids) holders=$(listener_pids "$PORT")
    [[ -z $holders ]] || grep -qxFf <(echo "$own") <<<"$holders"
}

await_health() { # prints healthy, dead or booting, and then the log's last line
    local pids deadline
    use_endpoint 0
    note_own_secrets
    mapfile -t pids < <(systemd_pids)
    find_api_key "${pids[@]}"
    clock
    deadline=$((NOW + 200))
    while :; do
        has_died && echo dead && return
        is_healthy && holds_port && echo healthy && return
        before "$deadline" || break
        sleep "$POLL_S"
    done
    echo booting
    tail -c 2000 -- "$PRODUCTION_LOG" 2>/dev/null | scrub | tr '\r' '\n' | grep -a '\S' | tail -n 1
}

read_log() { # how the process ended, then the log: its start, and its end if it is long
    local log=$PRODUCTION_LOG size
    [[ -e $DIR/unverified && $(unit_property NRestarts) =~ ^[1-9] ]] && log=$log.1
    note_own_secrets
    unit_properties ExecMainCode,ExecMainStatus | paste -s -d ' '
    size=$(stat -c %s -- "$log" 2>/dev/null) || return 0
    {
        head -c 2M -- "$log"
        ((size <= 2097152)) || tail -c "$((size < 3145728 ? size - 2097152 : 1048576))" -- "$log"
    } | scrub
}

tidy() { # removes the secrets and tables that the service does not use
    local file
    for file in "$DIR"/secrets.*.env "$DIR"/*.csv; do
        [[ " ${KEPT[*]} " == *" ${file##*/} "* ]] || rm -f -- "$file"
    done
}

settle() { # after a replacement, which may have been of a service that somebody had disabled
    tidy
    manage enable -- "$UNIT"
}

keep() {
    end_trial || { echo "its trial had run out, or another launch took its name" && return 1; }
    manage stop -- "$TRIAL" 2>/dev/null
    manage enable -- "$UNIT" || { erase; return 1; }
    rm -f -- "$DIR/trial.sh"
    tidy
}

erase() {
    manage stop -- "$UNIT" 2>/dev/null
    manage reset-failed -- "$UNIT" 2>/dev/null
    [[ $(systemd_state) == inactive ]] || { echo "$UNIT does not stop" && return 1; }
    manage disable -- "$UNIT" 2>/dev/null
    rm -rf -- "$UNIT_PATH" "$UNIT_PATH.d" "$DIR" && manage daemon-reload
}

withdraw() {
    end_trial || return 0
    manage stop -- "$TRIAL" 2>/dev/null
    erase
}

remove() {
    take_lock || return
    manage stop -- "$TRIAL" 2>/dev/null
    erase
}

main() {
    if [[ $ACTION == trial ]]; then
        sleep "$TRIAL_S"
        end_trial && erase
        return
    fi
    section result "$ACTION"
}
