# A change: replace files, start the service on them, and keep them only if it then proves itself.
# Its own state is the name of a file: change.ready, then applied, then kept or undone.
#% include "window/runner.sh"
#% include "window/change_files.sh"

job_before() { # STATE
    OUT=$DIR/evidence/1
    mkdir -p -- "$OUT" && : >"$DIR/change.ready" && : >>"$DIR/dependents" || cut_short disk-full
    each_file prepare_file && runtime prepare_change || cut_short unwritable
    [[ -z $RECEIPT ]] || keep_originals || cut_short disk-full
    use_endpoint 0
    WAS_CLOSED=''
    [[ $1 == active && -n $KEEP_CLOSED ]] && refuses_strangers && WAS_CLOSED=1
    return 0
}

refuses_strangers() { # whether a request with no key is turned away
    [[ $(API_KEY='' http 30 "$TOKEN_PATH" --data-binary "$TOKEN_BODY" --output /dev/null --write-out '%{http_code}') == 40[13] ]]
}

keep_originals() {
    mkdir -p -- "$RECEIPT.pending" && each_file keep_original && cp -- "$DIR/manifest.json" "$RECEIPT.pending/receipt.json" &&
        sync -- "$RECEIPT.pending"/*
}

job_during() {
    # One that crashes over and over is not running, and must still be stopped.
    [[ -e $DIR/was-running ]] || in_background runtime stop 90
    each_file is_as_prepared
    mv -T -- "$DIR"/change.{ready,applied} && sync -- "$DIR" && each_file apply_for_trial && reload || cut_short unwritable
    event applied
    if start_anew && await_service && verify; then
        keep
    else
        keep_boot_log
        event rejected "$WHY"
    fi
}

reload() {
    [[ -z $RELOAD ]] || runtime reload
}

start_anew() {
    WHY=not-started
    use_endpoint 1
    [[ -e $DIR/was-running ]] || runtime reset
    in_background runtime start "$BOOT_S" && return
    # A limit on starts may refuse it, which says nothing about the new configuration.
    runtime was_throttled || return
    runtime reset || nap 10
    in_background runtime start "$BOOT_S"
}

await_service() { # sets WHY
    local polls=0 deadline
    INVOCATION=$(runtime run_id)
    clock
    deadline=$((NOW + BOOT_S * 100))
    until has_come_up "$polls"; do
        WHY='boot-timeout'
        before "$deadline" && before "$DEADLINE" || return
        WHY=died
        ((++polls % 5)) || still_booting "$polls" || return
        nap 0.03
    done
    WHY=no-token
    generates_token "$REQUEST_S" "$deadline" || { load_anew && generates_token "$REQUEST_S" "$deadline"; } || return
    event serving
}

still_booting() { # POLLS
    [[ -z $FATAL || -z $NEW_LOG ]] || ! "${AS_SERVICE[@]}" grep -aqsE -e "$FATAL" -- "$NEW_LOG" || return
    ! runtime has_died "$1" && [[ $(runtime run_id) == "$INVOCATION" ]]
}

load_anew() { # the new configuration may have another API key
    unset -v BASE_ENVIRONMENT
    load_production
}

verify() { # sets WHY
    local i reply
    load_anew
    for ((i = 0; i < ${#REQUESTS[@]}; i += 3)); do
        in_background ask "${REQUESTS[@]:i:3}"
    done
    keep_boot_log
    for ((i = 0; i < ${#EXPECT[@]}; i += 3)); do
        WHY="expectation $((i / 3))" reply=$(<"$OUT/${EXPECT[i]}.reply")
        [[ $reply != *"${EXPECT[i + 1]}"* || $reply =~ ${EXPECT[i + 2]} ]] || return
    done
    has_arguments || return
    WHY=opened
    [[ -z $WAS_CLOSED ]] || refuses_strangers || return
    WHY=died
    [[ $(runtime state) == active ]] && ! old_server_answers && model_identity >"$DIR/identity.new" || return
    # The model that was changed may have taken the place of one that clients were using.
    [[ -z $MANY_MODELS || ! -e $DIR/identity ]] || cp -- "$DIR"/identity{,.new} || return
    ((ANSWER_S == 0)) || await_answer
}

ask() { # NAME PATH BODY
    printf %s "$3" | exchange "$REQUEST_S" "$2" ${3:+--data-binary @-} >"$OUT/$1.reply"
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

await_answer() { # sets WHY
    event asking
    clock
    local deadline=$((NOW + ANSWER_S * 100))
    until [[ -e $DIR/answer.accept ]]; do
        WHY=refused
        [[ ! -e $DIR/answer.reject ]] || return
        WHY=no-answer
        before "$deadline" || return
        nap 0.05
    done
}

# Once the old files are back, nothing knows the new configuration's secrets any more.
keep_boot_log() (
    load_service
    if [[ -n $NEW_LOG ]]; then
        both_ends "$NEW_LOG" timeout -k 1 10 "${AS_SERVICE[@]}"
    else
        runtime log "${INVOCATION:-}" | tail -n 5000
    fi 2>/dev/null | scrub >"$OUT/server.log"
)

keep() {
    each_file apply_for_good && { [[ -z $HAS_TRIAL ]] || reload; } || cut_short unwritable
    mv -T -- "$DIR"/change.{applied,kept} || cut_short disk-full
    sync -- "$DIR"
}

job_undo() {
    if [[ -e $DIR/change.applied ]]; then
        event undoing
        load_production
        note_listeners
        runtime stop 100
        each_file put_back
        clock
        # A token from the server that was rejected would prove nothing.
        await_stop $((NOW + 6000)) || return
        reload
        runtime reset
        # The backups stay until they are no longer the only copy.
        each_file is_back || return
        mv -T -- "$DIR"/change.{applied,undone}
        [[ -z $UNSERVING ]] || runtime start 30
    fi
    if [[ -e $DIR/change.kept ]]; then
        PRODUCTION=1 IDENTITY=identity.new
        : >"$DIR/was-running"
        event kept
        [[ ! -d $RECEIPT.pending ]] || mv -T -- "$RECEIPT.pending" "$RECEIPT"
        [[ -z $CONSUMES ]] || rm -rf -- "$CONSUMES"
    fi
    [[ -z $RECEIPT ]] || rm -rf -- "$RECEIPT.pending"
    [[ -e $DIR/change.applied ]] || runtime finish_change
    each_file clear_away
}

is_back() { # N
    local TARGET DRAFT BACKUP
    locate "$1"
    [[ ! -e $BACKUP || $BACKUP -ef $TARGET ]]
}

job_after() {
    [[ ! -e $DIR/change.applied ]] || OUTCOME=failed PROOF=not-undone
}

job_evidence() {
    :
}

main() {
    dispatch "$@"
}
