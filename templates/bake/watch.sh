# A bake: the host watches a changed service for BAKE_S seconds, and undoes the change if users are worse
# off. It holds no lock. Its folder has all of its state, and is state.baking until it is state.over.
# ENDPOINT_0 is the old server, and ENDPOINT_1 the new one.
#% include "service/all.sh"
#% include "service/ready.sh"
#% include "window/open.sh"
#% include "window/events.sh"
#% include "window/reboot.sh"
#% include "bake/sample.sh"
#% include "bake/own_requests.sh"
#% include "bake/server.sh"
#% include "bake/undo.sh"

BOOT_UNIT_NAME=resume BOOT_PROGRAM=bake.sh BOOT_DESCRIPTION='Resumption of a fleet bake'
WATCHED=0 SAT_OUT='' LOG_KEEPER='' LONGEST_DOUBT_S=120 LONGEST_ABSENCE_S=86400

# In the change's window, before anything is written or stopped.
prepare() {
    local i
    for i in "${!PATHS[@]}"; do
        [[ ! -e ${PATHS[i]} ]] || { cat -- "${PATHS[i]}" >"$DIR/original.$i" && stat -L -c %a -- "${PATHS[i]}" >"$DIR/mode.$i"; } || return
    done
    [[ ! -e $DIR/../login.env ]] || cp -- "$DIR/../login.env" "$DIR" || return
    touch -- "$DIR"/{before,events,"guard.$GUARD",state.baking} && cp -- "$DIR/../summary" "$DIR" || return
    # These are rewritten in place, which a full disk allows.
    printf '%100s\n' '' | tee -- "$DIR/runner.pid" "$DIR/run" >"$DIR/progress" || return
    fallocate --keep-size --length 64KiB -- "$DIR/events"
    use_endpoint 0
    [[ -z $URL ]] || sample_old_server >"$DIR/before"
}

# In that window again, once the change is kept.
begin() {
    ! still_runs "$DIR/runner.pid" || return 0
    [[ -s $DIR/events ]] || note_new_configuration || { rm -rf -- "$DIR" && return 1; }
    start_watching || end_bake ended 'the host could not start watching'
}

note_new_configuration() {
    local i
    for i in "${!PATHS[@]}"; do digest "${PATHS[i]}" >"$DIR/left.$i" || return; done
    use_endpoint 1
    load_service
    digest_configuration >"$DIR/configuration" && note_run && forget_earlier_bakes || return
    chmod 644 -- "$DIR"/{summary,events,runner.pid,progress} && chmod 711 -- "$DIR" && event baking "$BAKE_S" || return
    repair_after_reboot
    timeout -k 1 20 sync -- "$DIR"/{,*,revert/*} "${DIR%/*}"
    return 0
}

forget_earlier_bakes() {
    local folder summary
    for folder in "${DIR%/*}"/*; do
        [[ -e $folder/state.over ]] && read -r summary <"$folder/summary" && is_about_it "$summary" && rm -rf -- "$folder"
    done
    return 0
}

start_watching() {
    local polls options=(--property={Restart=on-failure,RestartSec=2,IgnoreSIGPIPE=no})
    if [[ $GUARD == process ]]; then
        setsid --fork "$BASH" -- "$DIR/bake.sh" watch
    else
        [[ $GUARD == system ]] || options+=("--setenv=PATH=$PATH")
        transient_unit "$DIR/bake.sh" "--$GUARD" "--unit=fleet-bake-${DIR##*/}" --description='fleet bake' \
            ${FLEET_HOST_DIR:+"--setenv=FLEET_HOST_DIR=$FLEET_HOST_DIR"} "${options[@]}" -- watch
    fi
    for ((polls = 0; polls < 500; polls++)); do
        [[ -e $DIR/state.over ]] || still_runs "$DIR/runner.pid" && return 0
        sleep 0.03
    done
    return 1
}

watch() {
    local boot checked=0
    ! still_runs "$DIR/runner.pid" || exit 0
    exec {SILENT}<> <(:)
    trap drop_own_request EXIT
    trap 'exit 0' HUP INT TERM
    read -r _ _ boot <"$DIR/runner.pid"
    announce runner $$
    in_state baking || exit 0
    use_endpoint 1
    take_up_watching "$boot"
    while in_state baking; do
        [[ ! -s $DIR/rollback ]] || revert_change
        clock
        LOOKED=$NOW
        await_next_look
        sit_out_windows || continue
        is_running || { examine_server && continue; }
        look
        clock
        WATCHED=$((WATCHED + NOW - LOOKED))
        save_progress
        ((WATCHED >= checked + 3000)) || has_passed || continue
        checked=$WATCHED
        end_if_edited
        examine_server && has_passed && ! window_has_come && end_bake passed
    done
}

take_up_watching() { # BOOT in which it last ran, if it has
    local away=$(($(date +%s) - $(stat -c %Y -- "$DIR/progress")))
    read -r WATCHED COMPARED OWN_COMPARED <"$DIR/progress"
    WATCHED=${WATCHED:-0} COMPARED=${COMPARED:-0} OWN_COMPARED=${OWN_COMPARED:-0} MEMORY=$(cat -- "$DIR/memory" 2>/dev/null)
    read -r RESTARTS RUN <"$DIR/run"
    ((away < LONGEST_ABSENCE_S)) || end_bake ended 'the host did not watch it for over a day'
    [[ -z $1 ]] || event resumed
    [[ -z $1 || $1 == "$(</proc/sys/kernel/random/boot_id)" ]] || REBOOTED=1
    await_lock
    [[ ! -s $DIR/harm && ! -s $DIR/rollback ]] || revert_change
    examine_server
    if [[ -z $1 ]]; then follow_server first; else follow_server; fi
}

await_next_look() { # less than that where the server ends, or a request of the bake does
    local polls
    for ((polls = 0; polls < (${#HAS_METRICS} ? 4 : 8); polls++)); do
        is_running && in_state baking && ! own_request_has_ended || return 0
        read -r -t 0.25 -u "$SILENT"
    done
}

look() {
    is_healthy || ! examine_server || return 0
    take_samples
    tend_own_request
    judge_news
}

save_progress() {
    printf '%-99s\n' "$WATCHED $COMPARED $OWN_COMPARED" 1<>"$DIR/progress"
}

# It does not pass while there is a sign of harm, or a request that may never be answered.
has_passed() {
    ((WATCHED >= BAKE_S * 100 && OWN_FAILURES == 0)) || return 1
    ((DOUBT < 3 || WATCHED >= (BAKE_S + LONGEST_DOUBT_S) * 100)) && ! is_stalled && is_running
}

found_harm() { # WORDS; what was seen while a window was open does not count
    ! window_has_come || return 0
    end_if_edited
    event harm "$1"
    printf '%s\n' "$1" >"$DIR/harm" && sync -- "$DIR/harm" || end_bake failed "the host's disk is full"
    # The revert does not wait for a slow journal.
    keep_last_lines &
    LOG_KEEPER=$!
    revert_change
}

end_if_edited() {
    local i
    for i in "${!PATHS[@]}"; do
        [[ $(digest "${PATHS[i]}") == "$(<"$DIR/left.$i")" ]] || end_unless_in_window "${PATHS[i]} was changed"
    done
    [[ $(runtime state) != unknown ]] || return 0
    load_service
    [[ $(digest_configuration) == "$(<"$DIR/configuration")" ]] || end_unless_in_window 'its configuration was changed'
}

end_unless_in_window() { # WORDS: a later change may yet be undone
    lock_holder >/dev/null || end_bake ended "$1"
}

end_bake() { # passed|reverted|failed|ended WORDS
    [[ -z $LOG_KEEPER ]] || wait "$LOG_KEEPER"
    if change_state baking over; then
        event "$@"
        forget_reboot
        rm -rf -- "$DIR"/{revert,original.*,mode.*,left.*,login.env,before,memory}
        timeout -k 1 5 sync -- "$DIR"
    fi
    exit 0
}

# Other jobs' windows

is_about_it() { # SUMMARY
    [[ $1 == *"${ABOUT[0]}"* || $1 == *"${ABOUT[1]}"* ]]
}

find_last_window() { # sets LAST to the summary of the last that took the lock
    local LOCK HOLDER_FILE
    find_lock
    LAST=''
    ! find_last_holder || read -r -n 262144 LAST <"$HOLDER_FILE"
    return 0
}

window_has_come() { # since the last that was sat out
    local LAST
    find_last_window
    [[ $LAST != "$SAT_OUT" ]] || lock_holder >/dev/null
}

await_lock() {
    local LOCK LAST
    find_lock
    until [[ ! -d $LOCK ]] || in_background flock --shared --wait 5 "$LOCK" true; do in_state baking || exit 0; done
    find_last_window
    SAT_OUT=$LAST
    in_state baking || exit 0
}

sit_out_windows() { # fails where there was one. The bake's clock stands still meanwhile.
    window_has_come || return 0
    drop_own_request
    event paused
    await_lock
    event resumed
    if is_about_it "$SAT_OUT"; then
        [[ $SAT_OUT != *'"job":"stop"'* || $(runtime state) == active ]] || end_for_window "$SAT_OUT"
        # A window may need more than one start, which is no crash.
        [[ -s $DIR/harm ]] || ! is_healthy || note_run
    fi
    end_if_edited
    [[ -s $DIR/harm ]] || { examine_server; follow_server; }
    return 1
}

end_for_window() { # SUMMARY of a window that has changed or stopped a service
    is_about_it "$1" && [[ $1 =~ \"run_id\":\"([^\"]+)\",\"job\":\"([a-z]+)\" ]] || return 0
    end_bake ended "\`fleet ${BASH_REMATCH[2]}\` came after it (run ${BASH_REMATCH[1]})"
}

main() { # COMMAND [ARGUMENT]
    DIR=${0%/*}
    umask 077
    exec </dev/null >/dev/null 2>>"$DIR/runner.log"
    case $1 in
    before) prepare ;;
    begin | after-reboot) if in_state baking; then begin; else forget_reboot; fi ;;
    watch) watch ;;
    end-for-window) end_for_window "$(<"$2/summary")" ;;
    end) end_bake ended "$2" ;;
    esac
}
