# Spending no downtime on what cannot finish, or can no longer matter.

# BASELINE_CS is what production's probes take: a low forecast, until they have been timed.
PROBE='' LOSING_ARM='' UNANSWERED='' LOAD_LIMIT_CS=0

# Only a controller can judge an arm. Once it has left a question unanswered, the next ones are not
# waited on, until it answers one after all.
ask_about_arms() { # QUESTION: sets ANSWER
    clock
    local deadline=$((NOW + ANSWER_CS < DEADLINE ? NOW + ANSWER_CS : DEADLINE))
    [[ -z $UNANSWERED ]] || find_answer "$UNANSWERED" || deadline=0
    UNANSWERED=$1
    ask_controller "$1" "$deadline" && UNANSWERED=''
}

# The controller may name any arm that has not run, or say stop. NEXT_ARM is `in-order` where it is not
# asked, and otherwise says what its silence means: `in-order-unless-told` or `only-when-told`.
# An answer of N_HUNDREDTHS also limits the time of that arm's load.
choose_arm() { # LAST WAITING...: sets arm, to nothing where the window is to end
    local ANSWER
    arm=${2:-} LOAD_LIMIT_CS=0
    [[ -n $arm && $NEXT_ARM != in-order ]] || return 0
    if ask_about_arms "next-$1" && [[ " stop ${*:2} " == *" ${ANSWER%%_*} "* ]]; then
        [[ ! $ANSWER =~ _([1-9][0-9]{0,8})$ ]] || LOAD_LIMIT_CS=${BASH_REMATCH[1]}
        arm=${ANSWER%%_*} arm=${arm#stop}
        [[ -n $arm ]] || event decided
    elif [[ $NEXT_ARM == only-when-told ]]; then
        cut_short no-answer
    elif [[ " ${*:2} " == *" $CONTROL "* ]]; then
        arm=$CONTROL
    fi
}

# A window that gave way would otherwise stop production again, only to hear nothing or "stop".
confirm_round() {
    local ANSWER
    [[ $NEXT_ARM == only-when-told ]] || return 0
    ask_about_arms "again-$ROUND" || cut_short no-answer
    [[ $ANSWER == stop ]] || return 0
    event decided
    event finished
    exit 0
}

# The end of a run that gives way counts its waits too.
keep_to_the_end() {
    local left=$(((GIVE_UP_AT - DOWN_AT) / 100))
    ((GIVE_WAY_S == 0 || left >= MAX_DOWNTIME_S)) || MAX_DOWNTIME_S=$left DEADLINE=$((GIVE_UP_AT - RESERVE_CS))
}

run_step_unless_lost() { # STEP ARM: a load that outlasts its limit has lost, and ends the arm
    clock
    [[ $PROBE == load ]] && ((LOAD_LIMIT_CS && NOW + LOAD_LIMIT_CS < DEADLINE)) || { run_step "$@"; return; }
    local DEADLINE=$((NOW + LOAD_LIMIT_CS))
    run_step "$@" && return
    # A server would finish the requests that it has before it left.
    [[ $ENDING != budget ]] || { ENDING=served GRACE_CS=10 && event arm "$2" lost; }
    return 1
}

begin_probe() { # ARM NAME
    [[ $2 != "$PROBE" ]] || return 0
    PROBE=$2
    event arm "$1" "probe-$2"
}

should_skip_step() { # STEP ARM: also notes where each probe begins
    local -n fields=STEP_$1
    local was=$PROBE
    begin_probe "$2" "${fields[probe]}"
    [[ ${LONG_PROBES[$2]} == *" $PROBE "* ]] || return 1
    [[ $PROBE != "$was" ]] || { [[ $LOSING_ARM == "$2" ]]; return; }
    [[ $LOSING_ARM == "$2" ]] || { ask_about_arms "spare-$2-$PROBE" && [[ $ANSWER == yes ]]; } || return 1
    LOSING_ARM=$2
    event arm "$2" "spared-$PROBE"
}

note_baseline() { # BEGAN
    clock
    BASELINE_CS=$((NOW - $1))
}

least_time() { # N: sets LEAST, from what the same probes take on production
    # One slow request, as after a sleep, must not be multiplied by a deep fill.
    local pace=$((BASELINE_CS * 100 / (USUAL_BASELINE_CS + 1)))
    ((USUAL_BASELINE_CS >= 200)) || pace=100
    LEAST=$((BOOT_CS[$1] + BASELINE_CS * PERCENT_OF_BASELINE[$1] / 100 + FILL_CS[$1] * (pace < 300 ? pace : 300) / 100))
}

require_time() {
    local arm LEAST shortest='' allowed=$((MAX_DOWNTIME_S * 100 - RESERVE_CS))
    [[ -z $CONTROL ]] || { least_time "$CONTROL" && allowed=$((allowed > LEAST ? allowed - LEAST : 0)); }
    for ((arm = 1; arm <= ARMS; arm++)); do
        least_time "$arm"
        ((LEAST >= allowed)) || return 0
        ((LEAST >= ${shortest:-$LEAST + 1})) || shortest=$LEAST
    done
    cut_short too-slow "the shortest needs $(((shortest + 99) / 100)) s, and $((allowed / 100)) s are left for arms"
}

has_time() { # N
    local LEAST
    least_time "$1"
    before $((DEADLINE - LEAST * 3 / 4))
}

# An arm's first read of a new model would otherwise come from the disk, while production is down.
warm_page_cache() {
    local i
    local -A FREE=()
    for ((i = 0; i < ${#WARM[@]}; i += 2)); do
        free_ram
        clock
        ((FREE[RAM] >= WARM[i + 1] && NOW < DEADLINE)) || continue
        event warming
        time_limit "$BEFORE_S" && in_background timeout -k 1 "$LIMIT" "${AS_SERVICE[@]}" cat -- "${WARM[i]}" >/dev/null
    done
}
