# A change: replace files, start the service on them, and keep them only if it then proves itself.
# Its own state is the name of a file: change.ready, then applied, then kept or undone.
# With no files it only stops the service, and LEAVE says whether the restore starts it again.
#% include "window/runner.sh"
#% include "window/change_files.sh"
#% include "window/bake.sh"

STOPS_ALWAYS=1 MAY_FINISH=1

# For a job that has more to a change than its files.
change_prepare() { :; } # before anything is written
change_keep() { :; }    # the last step before it is kept; it may fail
change_ended() { :; }   # once it is kept or undone; it may run twice

job_before() { # STATE
    OUT=$DIR/evidence/1
    mkdir -p -- "$OUT" && : >"$DIR/change.ready" || cut_short disk-full
    prepare_bake
    change_prepare
    each_file prepare_file && { ((FILES == 0)) || runtime prepare_change; } || cut_short unwritable
    [[ -z $RECEIPT ]] || keep_originals || cut_short disk-full
    use_endpoint 0
    HAD_KEY=''
    [[ $1 == active && -n $KEEP_CLOSED && -n $URL ]] && requires_api_key && HAD_KEY=1
    return 0
}

requires_api_key() {
    [[ $(API_KEY='' http 30 "$TOKEN_PATH" --data-binary "$TOKEN_BODY" --output /dev/null --write-out '%{http_code}') == 40[13] ]]
}

keep_originals() {
    mkdir -- "$DIR/receipt" && mkdir -p -- "${RECEIPT%/*}" && each_file keep_original &&
        cp -- "$DIR/manifest.json" "$DIR/receipt/receipt.json" && sync -- "$DIR"/receipt{,/*}
}

job_during() {
    case $LEAVE in
    running) : >>"$DIR/was-running" || cut_short disk-full ;;
    # It stays out of its balancer until it is started.
    stopped) rm -f -- "$DIR/drained" && event left-stopped ;;
    *) try_change ;;
    esac
}

try_change() {
    each_file is_as_prepared
    mv -T -- "$DIR"/change.{ready,applied} && sync -- "$DIR" && each_file apply_for_trial || cut_short unwritable
    reload || cut_short not-reloaded "${NOT_RELOADED:-}"
    event applied
    use_endpoint 1
    TOKEN_S=$FIRST_TOKEN_S BOOT_LOG=$NEW_LOG
    if start_on_trial && verify; then
        keep
    else
        keep_boot_log
        runtime ending >"$OUT/ending"
        [[ $WHY != no-token ]] || ask 2 token "$TOKEN_PATH" "$TOKEN_BODY"
        [[ $WHY != @(opened|no-token) ]] || MAY_FINISH=''
        event rejected "$WHY"
    fi
}

reload() {
    [[ -z $RELOAD ]] || runtime reload
}

start_on_trial() { # sets WHY
    start_production "$BOOT_S" && return
    if [[ $WHY == throttled ]]; then
        runtime reset || nap 10
    elif could_not_bind; then
        await_free_port
    else
        return 1
    fi
    start_production "$BOOT_S"
}

verify() { # sets WHY
    local i reply
    EVENT_AT=$READY_AT event serving
    mapfile -t PRODUCTION_PIDS < <(runtime pids)
    for ((i = 0; i < ${#REQUESTS[@]}; i += 3)); do
        # After one request that it never answered, the others would only make the outage longer.
        behind_users "$REQUEST_S" $((DEADLINE - 10000)) ask "${REQUESTS[@]:i:3}" || break
    done
    for ((i = 0; i < ${#EXPECT[@]}; i += 3)); do
        WHY="expectation $((i / 3))" reply=$(whole "$OUT/${EXPECT[i]}.reply")
        [[ $reply != *"${EXPECT[i + 1]}"* || $reply =~ ${EXPECT[i + 2]} ]] || return
    done
    has_arguments || return
    WHY=opened
    [[ -z $HAD_KEY ]] || requires_api_key || return
    WHY=died
    # Its restart policy may have started it again while it was being asked.
    [[ $(runtime state) == active && $(runtime run_id) == "$RUN" ]] && ! old_server_answers && note_new_identity || return
    ((ANSWER_S == 0)) || await_verdict
}

ask() { # SECONDS NAME PATH BODY
    in_background send_request "$@" >"$OUT/$2.reply"
}

send_request() { # as ask
    printf %s "$4" | exchange "$1" "$3" ${4:+--data-binary @-}
}

note_new_identity() {
    # Some servers do not name their model, and are then held to a token alone.
    { [[ -z $URL ]] || model_identity || true; } >"$DIR/identity.new" || return
    # The model that was changed may have taken the place of one that clients were using.
    [[ -z $MANY_MODELS || ! -s $DIR/identity ]] || cp -- "$DIR"/identity{,.new}
}

has_arguments() { # sets WHY
    local pid word ARGV ENVIRONMENT
    local -A seen=()
    for pid in "${PRODUCTION_PIDS[@]}"; do
        read_process "$pid" && for word in "${ARGV[@]}"; do seen[=$word]=1; done
    done
    # Where /proc hides other accounts' processes, there is nothing to hold them against.
    ((${#seen[@]})) || return 0
    for word in "${EXPECT_ARGUMENTS[@]}"; do
        WHY="argument $word"
        [[ -n ${seen[=$word]:-} ]] || return
    done
}

await_verdict() { # sets WHY; one of a group waits for as long as it has its lease
    local ANSWER
    # A worker rank's log is read only once it has been rejected.
    [[ -z $URL ]] || keep_boot_log
    clock
    if ask_controller verdict $((${#LEASE_S} ? DEADLINE : NOW + ANSWER_S * 100)) service_has_died; then
        WHY=refused
        [[ $ANSWER == keep ]]
    else
        WHY=no-answer
        service_has_died 0 && WHY=died
        return 1
    fi
}

# Once the old files are back, nothing knows the new configuration's secrets any more.
keep_boot_log() (
    load_service
    load_production
    service_log | scrub >"$OUT/server.log"
)

keep() {
    each_file apply_for_good && each_file sync_folder && { [[ -z $HAS_TRIAL ]] || reload; } && change_keep || cut_short unwritable
    mv -T -- "$DIR"/change.{applied,kept} || cut_short disk-full
    release_hold
    sync -- "$DIR"
}

job_undo() {
    # A restart is to run it as it is configured now, which may be with another model.
    [[ $LEAVE != running ]] || ANY_MODEL=1
    [[ ! -e $DIR/change.applied ]] || undo_change || return
    if [[ -e $DIR/change.kept ]]; then
        PRODUCTION=1 IDENTITY=identity.new
        : >"$DIR/was-running"
        event kept
        [[ ! -d $DIR/receipt ]] || mv -T -- "$DIR/receipt" "$RECEIPT"
        [[ -z $CONSUMES ]] || rm -rf -- "$CONSUMES"
    fi
    rm -rf -- "$DIR/receipt"
    ((FILES == 0)) || runtime finish_change
    each_file clear_away
    change_ended
    settle_bakes
}

undo_change() {
    use_endpoint 1
    load_production
    note_listeners
    # Its users' requests may end, unless it was rejected for what it does with them.
    clock
    IN_FLIGHT=0
    is_healthy && await_idle $((NOW + (DRAIN_S < 30 ? DRAIN_S : 30) * 100 * ${#MAY_FINISH})) 0
    event undoing "${IN_FLIGHT:-unknown}"
    clock
    # A token from the server that was rejected would prove nothing.
    stop_production 100 $((NOW + 16000))
    local stopped=$?
    each_file put_back
    ((stopped == 0)) || return 1
    reload
    runtime reset
    # The backups stay until they are no longer the only copy.
    each_file is_back || return 1
    each_file sync_folder
    mv -T -- "$DIR"/change.{applied,undone}
    [[ -z $UNVERIFIABLE ]] || runtime start 30
    return 0
}

is_back() { # N
    [[ ! -e $BACKUP || $BACKUP -ef $TARGET ]]
}

job_after() {
    [[ ! -e $DIR/change.applied ]] || OUTCOME=failed PROOF=not-undone
}

job_evidence() { # what a boot that is under way has last said
    [[ -e change.applied && -n $NEW_LOG ]] || return 0
    BOOT_LOG=$NEW_LOG section recent-log end_of_boot_log
}

end_of_boot_log() {
    read_log_file tail -c 1M | without_requests | tail -c 2000
}

main() {
    dispatch "$@"
}
