# Asking the controller. A question is an event, and its answer the name of a file: answer.QUESTION.WORD.

ask_controller() { # QUESTION DEADLINE [GIVE_UP]: sets ANSWER; fails in silence, or once the function GIVE_UP succeeds
    local polls=0
    event question "$1"
    until find_answer "$1"; do
        before "$2" || return 1
        ((++polls % 10)) || ! "${3:-false}" "$polls" || return 1
        nap 0.02
    done
}

find_answer() { # QUESTION: sets ANSWER
    local files=("$DIR/answer.$1."*)
    ANSWER=${files[0]##*.}
    [[ -e ${files[0]} ]]
}

# One of a group of windows stops nothing until all are ready to, and lasts only while the controller
# renews its lease. LEASE_S is empty for a window that is alone.
await_group() {
    [[ -n $LEASE_S ]] || return 0
    trap 'cut_short no-answer' USR1
    watch_lease 9>&- &
    clock
    ask_controller begin $((NOW + UP_S * 100)) || cut_short no-answer
}

watch_lease() {
    local deadline ANSWER
    clock
    deadline=$((NOW + LEASE_S * 100))
    while before "$deadline"; do
        sleep 0.2
        is_alive $$ && ! find_answer verdict || return 0
        find_answer lease && rm -f -- "$DIR/answer.lease.$ANSWER" && deadline=$((NOW + LEASE_S * 100))
    done
    job_without_controller || kill -USR1 $$
}

job_without_controller() { false; } # succeeds where it has found the verdict by itself
