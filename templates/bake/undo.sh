# Undoing the change in a window, which the controller rendered with the change into the folder `revert`.
# The file `harm` says why, and `log` has the server's last lines.
# `rollback` is the summary of an operator who asks for it.

MOST_ATTEMPTS=5

revert_change() { # it never returns
    local window
    drop_own_request
    while :; do
        window=$(sed -nE 's/^[0-9.,]+ reverting //p' "$DIR/events" | tail -n 1)
        if [[ -n $window ]]; then
            await_revert "${DIR%/*/*}/windows/$window"
            (($(grep -c ' reverting ' "$DIR/events") < MOST_ATTEMPTS)) || end_bake failed
        fi
        until sit_out_windows; do :; done
        system_is_stopping && exit 0
        await_runtime
        end_if_edited
        open_revert || sleep 2
    done
}

keep_last_lines() { # with nothing of its users', and no secret. Only the bake's operator may read them.
    [[ -v BASE_ENVIRONMENT ]] || load_service
    load_production
    note_secret "$API_KEY"
    whole_service_log | tail -n 2000 | lines_fleet_reads | tail -n 10 | scrub >"$DIR/log"
    ((EUID != 0)) || chown -- "$OPERATOR_UID" "$DIR/log"
}

await_runtime() { # after a reboot
    clock
    local deadline=$((NOW + BOOT_S * 100))
    while [[ $(runtime state) == unknown ]] && before "$deadline"; do nap 1; done
}

await_revert() { # FOLDER: returns only where another attempt may succeed
    local deadline polls=0
    clock
    deadline=$((NOW + 2 * BOOT_S * 100))
    until [[ -e $1/change.kept ]]; do
        # After a reboot, its own unit repairs it.
        if ((polls++ % 5 == 0)) && ! window_runs "$1"; then
            [[ -e $1/state.new || -e $1/state.down ]] && before "$deadline" || break
        fi
        read -r -t 0.2 -u "$SILENT"
    done
    [[ ! -e $1/change.kept ]] || end_bake reverted
    ! grep -qsE '^\S+ left-stopped' "$1/events" || end_bake reverted
    ! grep -qsE '^\S+ cut changed' "$1/events" || end_bake ended 'its configuration was changed'
    ! grep -qsE '^\S+ (rejected|cut (aborted|cannot-start|refused|unwritable|not-reloaded))' "$1/events" || end_bake failed
}

open_revert() {
    local bake=$DIR summary time broken=1
    time=$(date -u +%Y-%m-%dT%H:%M:%S.%3N)
    [[ -e $bake/hung || $(runtime state) != active ]] || ! is_healthy || broken=''
    if [[ -s $bake/rollback ]]; then
        read -r summary <"$bake/rollback"
    else
        read -r summary <"$bake/revert/summary"
    fi
    printf -v RUN_ID '%s-%s-%s%04x' "${time:0:4}${time:5:2}${time:8:2}" "${time:11:2}${time:14:2}${time:17:2}" "${time:20}" "$RANDOM"
    summary=$(lines_of "$summary" | sed -E "s/(\"run_id\":\")[^\"]*/\\1$RUN_ID/; s/(\"opened_at\":\")[^\"]*/\\1${time:0:19}Z/")
    event reverting "$RUN_ID"
    timeout -k 1 5 sync -- "$DIR/events"
    local WINDOWS=${bake%/*/*}/windows
    local DIR=$WINDOWS/$RUN_ID
    upload_and_launch
}

write_files() { # in place of open.sh's
    local file
    for file in "$bake"/{revert/*,configuration,harm,hung,login.env,left.*,mode.*,original.*}; do
        [[ ! -e $file ]] || cp -- "$file" . || return
    done
    lines_of "$summary" >./summary && { [[ -z $broken ]] || : >broken; }
}
