# The bake's own requests. They time an idle server, and show whether a silent one hangs. One at a time
# runs in the background, and reports on the descriptor ASKING. MOVED_AT is the last sign of work.

ASKING='' ASKER='' OWN_FAILURES=0 LONG_PROMPT='' PROGRESS='' STALL_S=30

start_own_requests() {
    drop_own_request
    # The new server has answered the proof. It must answer the longer request only if the old one did.
    [[ $PHASE == before || -e $DIR/took-own ]] || OWN_PATH=$PROOF_PATH OWN_BODY=$PROOF_BODY
    clock
    MOVED_AT=$NOW DUE_AT=$NOW OWN_FAILURES=0 USUAL_CS=0
}

put_off_own_request() { # users' requests show enough
    clock
    DUE_AT=$((NOW + 1500))
}

is_idle() {
    local RUNNING ACTIVE CLIENTS
    if count_running; then
        ((RUNNING == 0))
    elif count_active_clients 500 "${PRODUCTION_PIDS[@]}"; then
        ((ACTIVE == 0))
    else
        count_clients "${PRODUCTION_PIDS[@]}" && ((CLIENTS == 0))
    fi
}

may_ask() { # no request may load a model, or wait on a server that was put to sleep
    local loaded
    [[ -n $MANY_MODELS ]] && loaded=$(loaded_models) && [[ $'\n'$loaded$'\n' != *$'\n'"$OWN_MODEL"$'\n'* ]] && return 1
    [[ -z $ASLEEP_PATTERN || ! $(fetch 5 "$METRICS_PATH") =~ $ASLEEP_PATTERN ]]
}

# Prints "STATUS MS TOKENS alone|beside|crowded SENT". STATUS is 000 for no reply, and 204 for no token.
send_own_request() { # timed|untimed
    local reply sent ticks status=000 ms=0 tokens=1 company=beside taken=''
    [[ -z $HAS_METRICS ]] || read -r _ _ _ _ _ taken _ < <(read_metrics)
    # A GPU that has idled needs a moment to reach its speed, so a quick request is timed the second time.
    for sent in 1 2; do
        ticks=$(cpu_use)
        reply=$(exchange "$PATIENCE_S" "$OWN_PATH" --data-binary "$OWN_BODY")
        [[ ${reply##*$'\n'} =~ ^([0-9]{3})\ ([0-9]+)[.,]?([0-9]{3})? ]] || break
        status=${BASH_REMATCH[1]} ms=$((10#${BASH_REMATCH[2]}${BASH_REMATCH[3]:-000}))
        [[ $status != 200 || $reply =~ $PROOF_PATTERN ]] || status=204
        [[ $1 == timed && $status == 200 ]] && ((ms < 2000)) || break
    done
    [[ $reply =~ \"(tokens_predicted|completion_tokens|tokens_generated|eval_count)\":\ ?([1-9][0-9]*) ]] && tokens=${BASH_REMATCH[2]}
    if was_crowded "$ticks" "$(cpu_use)"; then
        company=crowded
    elif [[ $1 == timed && $status == 200 ]] && is_idle; then
        company=alone
        [[ -z $taken ]] || (($(read_metrics | cut -d ' ' -f 6) - taken <= sent)) || company=beside
    fi
    echo "$status $ms $tokens $company $sent"
}

send_chat() { # prints as send_own_request does
    echo "$(http "$PATIENCE_S" "$CHAT_PATH" --data-binary "$CHAT_BODY" --output /dev/null --write-out '%{http_code}') 0 1 chat 1"
}

# Users have sent prompts of this length, for which there seems to be no room now. The log will say.
send_long_prompt() {
    local words
    printf -v words "%$((LONG_PROMPT - 2))s" ''
    words=$(printf %s "$words" | sed 's/ / a/g')
    printf %s "${PROOF_BODY/Hello/$words}" | http "$PATIENCE_S" "$PROOF_PATH" --data-binary @- --output /dev/null
    echo '200 0 1 long 1'
}

ask_aside() { # COMMAND...
    exec {ASKING}< <("$@")
    ASKER=$! ENDED=0 STALL_TICKS=''
    clock
    ASKED_AT=$NOW
}

own_request_has_ended() {
    [[ -n $ASKING ]] && read -r -t 0 -u "$ASKING"
}

drop_own_request() {
    [[ -n $ASKING ]] || return 0
    # shellcheck disable=SC2046 # Numbers.
    own_request_has_ended || kill -KILL $(tree_pids "$ASKER")
    exec {ASKING}<&-
    ASKING=''
}

tend_own_request() {
    if own_request_has_ended; then
        read_own_request
    elif [[ -n $ASKING ]]; then
        look_for_a_hang
    elif before "$DUE_AT"; then
        return 0
    elif ! may_ask; then
        OWN_FAILURES=0 MOVED_AT=$NOW
        put_off_own_request
    elif ! is_idle; then
        note_progress
        before $((MOVED_AT + 1000)) || ask_aside send_own_request untimed
    elif ((USER_AT)) && before $((USER_AT + QUIET_S * 100)); then
        # Any request could cost a user the cached prompt of a conversation.
        MOVED_AT=$NOW OWN_FAILURES=0
    elif [[ -e $DIR/took-chat && -n $CHAT_PATH ]]; then
        ask_aside send_chat
    elif [[ -n $LONG_PROMPT && ! -e $DIR/asked-long ]] && : >"$DIR/asked-long"; then
        ask_aside send_long_prompt
    else
        ask_aside send_own_request timed
    fi
}

read_own_request() {
    local status ms tokens company sent what='a short request'
    read -r status ms tokens company sent <&"$ASKING"
    exec {ASKING}<&-
    ASKING=''
    clock
    DUE_AT=$((NOW + (OWN_COMPARED < 12 || DOUBT > 0 ? 150 : 1500)))
    [[ $company != chat ]] || what='a chat'
    case $status in
    200)
        MOVED_AT=$NOW OWN_FAILURES=0
        [[ $company != chat ]] || rm -f -- "$DIR/took-chat"
        [[ $company != @(chat|long) ]] || { DUE_AT=$NOW && return; }
        take_samples
        [[ $company != alone ]] || ((ENDED > sent)) && ms=- || USUAL_CS=$((ms / 10))
        ((sent == 1)) || add_news 'own - 1'
        add_news "own $ms $tokens"
        ;;
    # The key may have been rotated, and an overloaded server may shed any request.
    401 | 403 | 429) MOVED_AT=$NOW OWN_FAILURES=0 && put_off_own_request && load_production ;;
    *)
        [[ $status != @(000|503) ]] || is_idle || { OWN_FAILURES=0 && return; }
        DUE_AT=$((NOW + 300))
        ((++OWN_FAILURES >= 4)) || return 0
        case $status in 000) status='no reply' ;; 204) status='no token' ;; *) status="HTTP $status" ;; esac
        examine_server
        ((OWN_FAILURES < 4)) || found_harm "it failed $what of fleet's $OWN_FAILURES times in a row, with $status"
        ;;
    esac
}

note_progress() {
    local now
    [[ -z $HAS_METRICS && -n $BUSY_PATH ]] && now=$(fetch 2 "$BUSY_PATH") && [[ -n $now ]] || return 0
    # Other metrics count these very requests, or the time.
    [[ $BUSY_PATH != /metrics ]] || now=$(lines_of "$now" | grep -a _tokens)
    clock
    [[ $now == "$PROGRESS" ]] || MOVED_AT=$NOW PROGRESS=$now
}

is_stalled() {
    [[ -n $ASKING ]] && ! before $((MOVED_AT + 500))
}

# A long prompt may be read with no sign of progress, but not without the CPU, nor without a client.
look_for_a_hang() {
    local since ticks CLIENTS
    before $((ASKED_AT + 300)) && return 0
    note_progress
    clock
    since=$((MOVED_AT > ASKED_AT ? MOVED_AT : ASKED_AT)) ticks=$(runtime pids)
    # shellcheck disable=SC2086 # Numbers.
    ticks=$(cpu_ticks $ticks) ticks=${ticks##* }
    [[ ${STALL_TICKS% *} == "$since" ]] || STALL_TICKS="$since $ticks"
    ((NOW > since + STALL_S * 100 + 5 * USUAL_CS)) || return 0
    if [[ -z $SERVER_PID ]] || ((ticks - ${STALL_TICKS#* } > (NOW - since) / 20)); then
        count_clients "${PRODUCTION_PIDS[@]}"
        ((NOW > since + (CLIENTS > 1 ? PATIENCE_S - 10 : 2 * STALL_S) * 100 + 5 * USUAL_CS)) || return 0
    fi
    [[ $(runtime ended_by "$RESTARTS") != hand && $(runtime state) == active ]] || { examine_server; return 0; }
    : >"$DIR/hung"
    found_harm "the server hung: it answered no request, and showed no progress, for $(((NOW - since) / 100)) s"
    rm -f -- "$DIR/hung"
}
