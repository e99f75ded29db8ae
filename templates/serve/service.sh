# Acts on one served model; see fleet.jobs.serve.control. A launch is on trial while the file
# `unverified` holds its LAUNCH_ID, and whoever removes that file decides whether it stays.
#% include "service/all.sh"
#% include "lib/windows.sh"
#% include "lib/served.sh"
#% include "service/containers/at_risk.sh"
#% include "serve/node.sh"

# Root has another home than the operator.
USER_STATE=$OPERATOR_STATE

name_units() {
    TRIAL=fleet-trial-${UNIT#fleet-serve-} TRIM=fleet-trim-${DIR##*/}
}

may_reload() {
    [[ $SCOPE == user || -z $(containers_at_risk) ]]
}

manage() { # ARGUMENT...
    # systemd finds a new unit's file, and forgets a stopped one, with no reload.
    if [[ $1 == @(daemon-reload|enable|disable) ]] && ! may_reload; then
        [[ $1 != daemon-reload ]] || return 0
        set -- --no-reload "$@"
    fi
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
    (umask 077 && cat >"$1.new") && chmod "$2" -- "$1.new" && mv -fT -- "$1.new" "$1" && return
    rm -f -- "$1.new"
    return 1
}

gather_secrets() { # sets SECRET_TEXT
    local entry found='' entries=() VALUE ENVIRONMENT=()
    [[ -z $KEPT_FROM ]] || read_environment_file "$DIR/$KEPT_FROM" || return
    for entry in "${SECRET_VARIABLES[@]}"; do # a bare name keeps its value
        [[ $entry == *=* ]] || { variable_value "$entry" && entry+="=$VALUE"; }
        entries+=("$entry")
    done
    if [[ -n $KEY_FILE && -n $KEEP_KEY ]]; then
        for entry in "${KEY_VARIABLES[@]}"; do variable_value "$entry" && found=${VALUE:-$found}; done
    fi
    if [[ -n $KEY_FILE && -z $found ]]; then
        found=$(timeout -k 1 5 "${AS_OPERATOR[@]}" head -c 64K -- "$KEY_FILE") || return
        found=$(printf '%s\n' "${found#$'\xef\xbb\xbf'}" | sed -E 's/^\s+|\s+$//g; /^(#|$)/d' | head -n 1)
        [[ $found =~ ^[!-+.-~-]+$ ]] || { echo "its first line is no key: use ASCII, with no space or comma" && return 1; }
    fi
    [[ -z $found ]] || entries+=("${KEY_VARIABLES[@]/%/"=$found"}")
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
    # systemd opens the log before it drops root, so the server's account must not own its folder.
    mkdir -p -- "${UNIT_PATH%/*}" "$DIR/log" && chgrp "$OPERATOR_GID" -- "$DIR/log" && chmod 750 -- "$DIR/log" &&
        printf %s "$TRIAL_SCRIPT" | put "$DIR/trial.sh" 600 && write_secrets && put_files
}

put_files() {
    local i
    for ((i = 0; i < ${#FILES[@]}; i += 2)); do
        printf %s "${FILES[i + 1]}" | put "${FILES[i]}" 644 || return
    done
}

foreign_unit() { # prints the file of a unit of this name that fleet did not write
    local file
    file=$(unit_property FragmentPath)
    [[ -n $file || ! (-e $UNIT_PATH || -L $UNIT_PATH) ]] || file=$UNIT_PATH
    [[ -n $file && ! (-d $DIR && ($file == *.control/* || $file -ef $UNIT_PATH || ! -e $file)) ]] && echo "$file"
}

check_name() { # fails where a unit or a drop-in of somebody else's is in the way
    local file files
    file=$(foreign_unit) && echo "$file exists, and fleet did not write it" && return 1
    read -r -a files < <(unit_property DropInPaths)
    for file in "$UNIT_PATH.d"/*.conf "${files[@]}"; do
        [[ ${file##*/} != zz-fleet-* ]] && grep -qsE '^\s*ExecStart\s*=' -- "$file" || continue
        echo "$file overrides the unit's command" && return 1
    done
    return 0
}

clear_abandoned() { # those of the other scope claim nothing, and can wait
    local own=$SCOPE manager_dir=${UNIT_PATH%/*}
    local DIR UNIT UNIT_PATH SCOPE TRIAL TRIM
    for DIR in "${ABANDONED[@]}"; do
        use_served "$DIR" && name_units && UNIT_PATH=$manager_dir/$UNIT
        [[ $SCOPE != "$own" ]] || erase
    done
}

claim_name() { # a folder is never without its mark, even on a full disk
    local draft=${DIR%/*}/.${DIR##*/}.new
    [[ ! -d $DIR ]] || { echo "$LAUNCH_ID" >"$DIR/unverified"; return; }
    mkdir -p -- "$draft" && echo "$LAUNCH_ID" >"$draft/unverified" && sync -- "$draft" && mv -T -- "$draft" "$DIR" && return
    rm -rf -- "$draft"
    return 1
}

may_begin() { # [REPLACING]
    umask 022
    take_lock || return
    served_folders
    clear_abandoned
    if [[ $(digest_manifests) != "$CLAIMS" || (-z ${1:-} && -d $DIR && ! -e $DIR/unverified) ]]; then
        echo "another launch came first, and may have taken the same GPUs or port"
        return 1
    fi
    check_name
}

claim_service() {
    may_begin || return
    if ! may_reload && [[ $(unit_property LoadState) == loaded ]]; then
        echo "systemd still has an old $UNIT, and a reload would take the GPUs from running containers"
        return 1
    fi
    linger && claim_name || return
    manage stop -- "$TRIAL" "$UNIT" 2>/dev/null
    return 0
}

start_trial() { # SYSTEMD_RUN_OPTION...
    in_scope 30 systemd-run --quiet --collect "--unit=$TRIAL" "--property=WorkingDirectory=$DIR" "$@" -- "$BASH" trial.sh
}

begin() {
    claim_service || return
    # The undo is armed before the start, so that a controller that dies leaves nothing behind.
    write_files && manage daemon-reload && start_trial && { manage start -- "$UNIT" 2>/dev/null || true; } && return
    withdraw
    return 1
}

restarted_on_trial() {
    [[ (-e $DIR/unverified || -e $DIR/service.json.next) && $(unit_property NRestarts) =~ ^[1-9] ]]
}

has_died() {
    [[ $(systemd_state) =~ ^(inactive|stopping)$ ]] && return
    restarted_on_trial && return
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
    restarted_on_trial && log=$log.1
    note_own_secrets
    unit_properties ExecMainCode,ExecMainStatus | paste -s -d ' '
    size=$(stat -c %s -- "$log" 2>/dev/null) || return 0
    {
        head -c 2M -- "$log"
        ((size <= 2097152)) || tail -c "$((size < 3145728 ? size - 2097152 : 1048576))" -- "$log"
    } | scrub
}

tidy() { # removes the secrets, tables and scripts that the service does not use
    local file
    for file in "$DIR"/secrets.*.env "$DIR"/*.csv "$DIR"/watch.*.sh; do
        [[ " ${KEPT[*]} " == *" ${file##*/} "* ]] || rm -f -- "$file"
    done
}

settle() { # after a replacement, which may have been of a service that somebody had disabled
    tidy
    enable_units
}

enable_units() {
    enable_trim --no-reload
    manage enable -- "$UNIT"
}

enable_trim() { # OPTION...: without it the log is unbounded, and the service still good
    manage enable --now "$@" -- "$TRIM.timer" 2>/dev/null
    return 0
}

disable_unit() {
    manage disable -- "$UNIT"
}

start_unit() {
    manage reset-failed -- "$UNIT" 2>/dev/null
    manage start -- "$UNIT"
}

stop_unit() {
    manage stop -- "$UNIT"
}

update_files() { # of a service that runs on
    put_files && enable_trim
}

save_unit() { # prints where the copy is
    local copy
    printf -v copy '%s/replaced/%s.%(%Y%m%d-%H%M%S)T' "${DIR%/*/*}" "$UNIT" -1
    mkdir -p -- "${copy%/*}" && put "$copy" 600 <"$UNIT_PATH" && printf %s "$copy"
}

keep() {
    timeout -k 1 30 sync -- "$UNIT_PATH" "$DIR"/*.*
    end_trial || { echo "its trial had run out, or another launch took its name" && return 1; }
    manage stop -- "$TRIAL" 2>/dev/null
    enable_units || { erase; return 1; }
    timeout -k 1 30 sync -- "$DIR" "${UNIT_PATH%/*}"/*.wants
    rm -f -- "$DIR/trial.sh"
    tidy
}

erase() { # only what fleet wrote
    foreign_unit >/dev/null || erase_unit || return
    manage disable --no-reload --now -- "$TRIM.timer" 2>/dev/null
    rm -rf -- "${UNIT_PATH%/*}/$TRIM".{service,timer}{,.next} "$DIR" && manage daemon-reload
}

erase_unit() {
    local file
    file=$(unit_property FragmentPath)
    manage stop -- "$UNIT" 2>/dev/null
    manage reset-failed -- "$UNIT" 2>/dev/null
    [[ $(systemd_state) == inactive ]] || { echo "$UNIT does not stop" && return 1; }
    manage disable --no-reload -- "$UNIT" 2>/dev/null
    [[ $file != *.control/* ]] || rm -f -- "$file"
    rm -f -- "$UNIT_PATH"{,.next} "$UNIT_PATH.d"/zz-fleet-*.conf || return
    for file in "${WINDOWS[@]}"; do rm -f -- {"${UNIT_PATH%/*}","$UNIT_PATH.d"}/".fleet-$file-"*; done
    rmdir -- "$UNIT_PATH.d" 2>/dev/null
    return 0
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
    name_units
    if [[ $ACTION == trial ]]; then
        sleep "$TRIAL_S"
        end_trial && erase
        return
    fi
    [[ $ACTION != guard ]] || { guard; return 0; }
    section result "$ACTION"
}
