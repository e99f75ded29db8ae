# Serving a model, or one rank of it: a change that also claims its name, stores its secrets and
# enables its unit. With FIRST_LAUNCH there is no old service, and a change that is undone leaves nothing.
#% include "window/change.sh"
#% include "serve/unit_files.sh"
#% include "serve/links.sh"

change_prepare() {
    local said
    # A subshell, since what it reads is secret, and its umask is not the window's.
    said=$(prepare_launch 2>&1 9>&-) || cut_short refused "${said:-the disk is full}"
    note_own_secrets
}

prepare_launch() {
    umask 022
    served_folders
    clear_abandoned
    if [[ $(digest_manifests) != "$CLAIMS" ]]; then
        echo "another launch came first, and may have taken the same GPUs or port"
        return 1
    fi
    check_name || return
    if [[ -n $FIRST_LAUNCH ]] && ! may_reload && [[ $(unit_property LoadState) == loaded ]]; then
        echo "systemd still has an old $UNIT, and a reload would take the GPUs from running containers"
        return 1
    fi
    if [[ -n $NEEDS_LINGER ]] && ! timeout -k 1 20 loginctl --no-ask-password enable-linger 2>/dev/null; then
        echo "$OPERATOR may not turn lingering on, so the server would end at logout." \
            "On the host, run: sudo loginctl enable-linger $OPERATOR"
        return 1
    fi
    : >"$DIR/claimed" && write_own_files
}

clear_abandoned() { # those of the other scope claim nothing, and can wait
    local own=$SCOPE manager_dir=${UNIT_PATH%/*}
    local SERVED_DIR UNIT UNIT_PATH SCOPE
    for SERVED_DIR in "${ABANDONED[@]}"; do
        use_served "$SERVED_DIR" && UNIT_PATH=$manager_dir/$UNIT
        [[ $SCOPE != "$own" ]] || erase
    done
}

write_own_files() {
    # systemd opens the log before it drops root, so the server's account must not own its folder.
    mkdir -p -- "$SERVED_DIR/log" && chgrp "$OPERATOR_GID" -- "$SERVED_DIR/log" && chmod 750 -- "$SERVED_DIR/log" || return
    # shellcheck disable=SC1091 # The settings of gather_secrets, which the window does not keep.
    . "$DIR/secrets" && rm -- "$DIR/secrets" || return
    [[ -z $SECRETS_FILE ]] || { gather_secrets && printf '%s\n' "$SECRET_TEXT" | put "$SERVED_DIR/$SECRETS_FILE" 600; }
}

# systemd finds a new unit's file by itself, unless it still has an old one of that name.
reload() {
    [[ -n $FIRST_LAUNCH && $(unit_property LoadState,NeedDaemonReload) == $'loaded\nno' ]] || manage daemon-reload
}

change_keep() { # a service that somebody had disabled is enabled too
    enable_units && timeout -k 1 30 sync -- "$SERVED_DIR"{,/*.*} "${UNIT_PATH%/*}"/*.wants
}

change_ended() {
    rm -f -- "$DIR/secrets"
    [[ -e $DIR/claimed ]] || return 0
    if [[ -e $DIR/change.kept ]]; then
        remove_unused "${NEW_FILES[@]}"
    elif [[ -n $FIRST_LAUNCH ]]; then
        erase
    else
        remove_unused "${OLD_FILES[@]}"
    fi
    rm -f -- "$DIR/claimed"
}

remove_unused() { # NAME...: those of its secrets, tables and scripts that the service uses
    local file
    for file in "$SERVED_DIR"/{secrets.*.env,*.csv,watch.*.sh,unverified}; do
        [[ " $* " == *" ${file##*/} "* ]] || rm -f -- "$file"
    done
}

# The first rank is kept first, and its lease ends no later than this one. So if it still lives well
# after that, it was kept, and the controller died before it could say so here.
job_without_controller() {
    ((RANK)) && [[ -e $DIR/change.applied ]] && clock || return 1
    local deadline=$((NOW + 2 * LEASE_S * 100))
    while has_link 0; do
        find_answer verdict && return
        before "$deadline" || { : >"$DIR/answer.verdict.keep"; return; }
        sleep 1
    done
    return 1
}

main() {
    dispatch "$@"
}
