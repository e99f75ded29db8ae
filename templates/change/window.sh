# A change: replace files, start the service on them, and keep them only if it then proves itself.
# Its own state is the name of a file: change.ready, then applied, then kept or undone.
#% include "window/runner.sh"
#% include "lib/files.sh"
#% include "change/files.sh"

job_before() {
    OUT=$DIR/evidence/1
    mkdir -p -- "$OUT" && : >"$DIR/change.ready" && : >>"$DIR/dependents" || cut_short disk-full
    each_file prepare_file || cut_short unwritable
    [[ -z $RECEIPT ]] || keep_originals || cut_short disk-full
}

keep_originals() {
    mkdir -p -- "$RECEIPT.pending" && each_file keep_original && cp -- "$DIR/manifest.json" "$RECEIPT.pending/receipt.json" &&
        sync -- "$RECEIPT.pending"/*
}

job_during() {
    # One that crashes over and over is not running, and must still be stopped.
    [[ -e $DIR/was-running ]] || in_background stop_service 90
    mv -T -- "$DIR"/change.{ready,applied} && sync -- "$DIR" && each_file apply_file && reload || cut_short unwritable
    event applied
    if start_anew && await_service && verify; then
        keep
    else
        keep_boot_log
        event rejected "$WHY"
    fi
}

reload() {
    [[ -z $RELOAD ]] || control_unit 60 daemon-reload
}

start_anew() {
    WHY=not-started
    use_endpoint 1
    [[ -z $UNIT || -e $DIR/was-running ]] || control_unit 10 reset-failed "$START_NAME" 2>/dev/null
    in_background start_service "$BOOT_S" && return
    # The start limit may refuse it, which says nothing about the new configuration.
    [[ -n $UNIT && $(unit_property Result) == start-limit-hit ]] || return
    control_unit 10 reset-failed "$START_NAME" 2>/dev/null || nap 10
    in_background start_service "$BOOT_S"
}

await_service() { # sets WHY
    local polls=0 deadline
    INVOCATION=${UNIT:+$(unit_property InvocationID)}
    clock
    deadline=$((NOW + BOOT_S * 100))
    until is_healthy; do
        WHY='boot-timeout'
        before "$deadline" && before "$DEADLINE" || return
        WHY=died
        ((++polls % 5)) || still_booting "$polls" || return
        nap 0.03
    done
    WHY=no-token
    generates_token "$REQUEST_S" || { load_anew && generates_token "$REQUEST_S"; } || return
    event serving
}

still_booting() { # POLLS
    [[ -z $FATAL || -z $NEW_LOG ]] || ! "${AS_SERVICE[@]}" grep -aqsE -e "$FATAL" -- "$NEW_LOG" || return
    if [[ -n $UNIT ]]; then
        [[ $(service_state) != inactive && $(unit_property InvocationID) == "$INVOCATION" ]]
    else
        # A start command may return before its server can be seen.
        (($1 <= 40)) || [[ $(service_state) != inactive ]]
    fi
}

load_anew() { # the new configuration may have another API key
    unset -v BASE_ENVIRONMENT VALUES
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
    WHY=died
    [[ $(service_state) == active ]] && model_identity >"$DIR/identity.new" || return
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
    load_values
    if [[ -n $NEW_LOG ]]; then
        both_ends "$NEW_LOG" timeout -k 1 10 "${AS_SERVICE[@]}"
    elif [[ -n ${INVOCATION:-} ]]; then
        in_scope 10 journalctl --quiet --output cat "_SYSTEMD_INVOCATION_ID=$INVOCATION" | tail -n 5000
    else
        tail -n 20 -- "$DIR/control.log"
    fi 2>/dev/null | scrub >"$OUT/server.log"
)

keep() {
    mv -T -- "$DIR"/change.{applied,kept} || cut_short disk-full
    sync -- "$DIR"
}

job_undo() {
    if [[ -e $DIR/change.applied ]]; then
        event undoing
        load_production
        note_listeners
        stop_service 100
        each_file put_back
        clock
        # A token from the server that was rejected would prove nothing.
        await_stop $((NOW + 6000)) || return
        reload
        [[ -z $UNIT ]] || control_unit 10 reset-failed "$START_NAME" 2>/dev/null
        # The backups stay until they are no longer the only copy.
        each_file is_back || return
        mv -T -- "$DIR"/change.{applied,undone}
        [[ -z $UNSERVING ]] || start_service 30
    fi
    if [[ -e $DIR/change.kept ]]; then
        PRODUCTION=1 IDENTITY=identity.new
        : >"$DIR/was-running"
        event kept
        [[ ! -d $RECEIPT.pending ]] || mv -T -- "$RECEIPT.pending" "$RECEIPT"
        [[ -z $CONSUMES ]] || rm -rf -- "$CONSUMES"
    fi
    [[ -z $RECEIPT ]] || rm -rf -- "$RECEIPT.pending"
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
