# One rank's part in a launch over several hosts; see fleet.jobs.serve.nodes.trial.
# A guard, which is a unit of its own, keeps or undoes the launch. It waits for a verdict while the
# controller renews its lease. States are the names of empty files under trial/:
# verdict.open, then keep or undo; result.none, then kept, undone or failed.
#
# With REPLACES, the files in LASTING wait beside the old ones as *.next, and the new unit lies only
# at TRIAL_PATH, which no reboot keeps.
#% include "serve/links.sh"
#% include "window/drain.sh"

event() { :; }

cut_short() { # REASON DETAIL...
    echo "$*" && tail -n 3 -- "$DIR/drain.log"
    exit 1
}

arm() {
    if [[ -n $REPLACES ]]; then
        may_begin replacing || return
        # An earlier launch's guard may still be waiting for the old service to answer.
        manage stop -- "$TRIAL" 2>/dev/null
    else
        claim_service || return
    fi
    rm -rf -- "$DIR/trial" && mkdir -- "$DIR/trial" && touch -- "$DIR"/trial/{verdict.open,result.none,lease,"$LAUNCH_ID"} &&
        write_files && start_trial --property=Restart=on-failure && return
    undo_launch
    return 1
}

hold_trial() { # until this script ends
    [[ -e $DIR/trial/$LAUNCH_ID ]] && exec 8<"$DIR/trial" && flock --wait 200 8
}

while_open() {
    hold_trial && [[ -e $DIR/trial/verdict.open ]] && return
    echo "its trial had run out, or another launch took its name"
    return 1
}

load_key() {
    local pids
    mapfile -t pids < <(systemd_pids)
    find_api_key "${pids[@]}"
}

drain_old() (
    while_open || return
    load_key
    DIR=$DIR/trial drain 8<&-
)

switch() {
    while_open || return
    if [[ -n $REPLACES ]]; then
        [[ $(unit_property ActiveState) == @(inactive|failed) ]] || touch -- "$DIR/trial/was-running" || return
        touch -- "$DIR/trial/switched" && mkdir -p -- "${TRIAL_PATH%/*}" && put "$TRIAL_PATH" 644 <"$UNIT_PATH.next" || return
        manage stop -- "$UNIT"
    fi
    # systemd finds a new unit's file by itself, unless it still has an old one of that name.
    [[ -z $REPLACES && $(unit_property LoadState,NeedDaemonReload) == $'loaded\nno' ]] || manage daemon-reload || return
    manage reset-failed -- "$UNIT" 2>/dev/null
    manage start -- "$UNIT" 2>/dev/null
    return 0
}

rank_state() {
    if has_died; then echo dead; else echo alive; fi
}

decide() { # sets VERDICT as the verdict, unless there is one
    [[ -e $DIR/trial/$LAUNCH_ID ]] && mv -T -- "$DIR"/trial/verdict.{open,"$VERDICT"} 2>/dev/null
    return 0
}

guard_has_ended() {
    [[ $(UNIT=$TRIAL unit_property ActiveState) == @(inactive|failed) ]]
}

await_result() { # prints none, kept, undone, failed or lost, and then whether it is still drained
    local polls results
    decide
    for ((polls = 1; polls < 100; polls++)); do
        [[ -e $DIR/trial/$LAUNCH_ID && -e $DIR/trial/result.none ]] || break
        ((polls % 20 == 0)) && guard_has_ended && [[ -e $DIR/trial/result.none ]] && echo lost && return
        sleep 0.03
    done
    # The folder goes before the guard has finished.
    [[ -d $DIR ]] || for ((polls = 0; polls < 50; polls++)); do guard_has_ended && break || sleep 0.1; done
    results=("$DIR"/trial/result.*)
    [[ -e $DIR/trial/$LAUNCH_ID ]] || { echo undone && return; }
    echo "${results[0]##*.}"
    [[ ! -e $DIR/trial/drained ]] || echo drained
}

await_verdict() { # fails once the lease has run out
    local deadline
    clock
    deadline=$((NOW + LEASE_S * 100))
    while [[ -e $DIR/trial/verdict.open ]]; do
        [[ -e $DIR/trial/lease ]] && mv -T -- "$DIR"/trial/lease{,.spent} && deadline=$((NOW + LEASE_S * 100))
        before "$deadline" || return
        sleep 0.1
    done
}

# The first rank is kept first, and its lease ends no later than this one. So if it still lives well
# after that, it was kept, and the controller died before it could say so here.
head_was_kept() {
    ((RANK)) && clock || return
    local deadline=$((NOW + 2 * LEASE_S * 100))
    while [[ -e $DIR/trial/verdict.open ]] && has_link 0 && ! has_died; do
        before "$deadline" || return 0
        sleep 1
    done
    return 1
}

keep_launch() {
    local path
    for path in "${LASTING[@]}"; do
        [[ ! -e $path.next ]] || { sync -- "$path.next" && mv -fT -- "$path"{.next,}; } || return
    done
    [[ -z $REPLACES ]] || rm -f -- "$TRIAL_PATH"
    timeout -k 1 30 sync -- "$UNIT_PATH" "$DIR"/*.*
    enable_units && rm -f -- "$DIR/unverified" || return
    timeout -k 1 30 sync -- "$DIR" "${UNIT_PATH%/*}"/*.wants
    tidy
    # Only the first rank takes requests.
    if ((RANK)); then rm -f -- "$DIR/trial/drained"; else undrain_if_owed; fi
}

undrain_if_owed() {
    [[ ! -e $DIR/trial/drained ]] || DIR=$DIR/trial undrain
    return 0
}

undo_launch() {
    [[ -n $REPLACES ]] || { erase; return; }
    if [[ -e $DIR/trial/switched ]]; then
        manage stop -- "$UNIT"
        rm -f -- "$TRIAL_PATH" && manage daemon-reload
        manage reset-failed -- "$UNIT" 2>/dev/null
        [[ ! -e $DIR/trial/was-running ]] || manage start -- "$UNIT"
        rm -f -- "$DIR/trial/switched"
    fi
    rm -f -- "${LASTING[@]/%/.next}"
    KEPT=("${OLD_KEPT[@]}")
    tidy
    [[ -z $OLD_BOOT_S ]] || { old_one_serves && undrain_if_owed; }
}

old_one_serves() {
    use_endpoint 0
    clock
    local deadline=$((NOW + OLD_BOOT_S * 100))
    until load_key; is_healthy && generates_token 120; do
        before "$deadline" || return
        sleep 0.5
    done
}

guard() {
    local result=failed VERDICT=undo
    await_verdict || { head_was_kept && VERDICT=keep; }
    decide
    hold_trial
    [[ -e $DIR/trial/$LAUNCH_ID ]] || return
    if [[ -e $DIR/trial/verdict.keep ]] && keep_launch; then
        result=kept
    elif undo_launch; then
        result=undone
    fi
    [[ -d $DIR ]] && mv -T -- "$DIR"/trial/result.{none,"$result"} && rm -f -- "$DIR/trial.sh"
}
