# Runs beside one rank, inside its unit, and ends that rank when the model can no longer work.
# systemd then starts it again. Every rank does the same, so they fail and return together.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/http.sh"
#% include "lib/ready.sh"
#% include "serve/links.sh"

say() {
    echo "fleet: $*"
}

give_up() { # REASON
    local polls
    say "restarting, because $1"
    is_alive "$MAINPID" "$STARTED" && kill -TERM "$MAINPID"
    # One that waits for a dead rank may never end by itself.
    for ((polls = 0; polls < 50; polls++)); do sleep 0.1; done
    is_alive "$MAINPID" "$STARTED" && kill -KILL "$MAINPID"
    exit 0
}

# A container's client outlives its server by a moment, in which a link that this rank dropped
# would be blamed on another.
await_own_end() {
    [[ -z $IN_CONTAINER ]] || sleep 2
    ! rank_has_died || exit 0
}

watch_links() { # RANK...
    local rank met=()
    while sleep 0.5; do
        for rank; do
            if has_link "$rank"; then
                [[ -n ${met[rank]:-} ]] || say "rank $rank on ${HOSTS[rank]} has joined"
                met[rank]=1
            elif [[ -n ${met[rank]:-} ]]; then
                await_own_end
                give_up "rank $rank on ${HOSTS[rank]} is gone"
            fi
        done
    done
}

# A link may also come and go between two looks, and leave this rank waiting for good.
await_head() {
    clock
    local deadline=$((NOW + BOOT_S * 100))
    until has_link 0; do
        before "$deadline" || give_up "it had not joined rank 0 on ${HOSTS[0]} within $BOOT_S s"
        sleep 1
    done
}

knock() { # prints why it failed
    # shellcheck disable=SC2016
    LC_ALL=C timeout "$KNOCK_S" "$BASH" -c ': <>"/dev/tcp/$0/$1"' "${ADDRESSES[0]}" "$MASTER_PORT" 2>&1
}

# A host that loses its power closes no connection. One refusal is enough, since the next knock
# might be answered by a new first rank, which this one has not joined.
watch_head() {
    local misses=0 said
    await_head
    while ((misses < 3)); do
        sleep "$KNOCK_S"
        said=$(knock) && misses=0 || misses=$((misses + 1))
        [[ $said != *"Connection refused"* ]] || give_up "rank 0 on ${HOSTS[0]} no longer listens"
    done
    give_up "rank 0 on ${HOSTS[0]} does not answer"
}

rank_has_died() { ! is_alive "$MAINPID" "$STARTED"; }
rank_is_ready() { :; }
rank_log() { tail -c 64K "/proc/$MAINPID/fd/1"; }

work_done() {
    fetch 10 /metrics | grep -aE -e "$PROGRESS"
}

# /health stays 200 while a rank hangs. A server whose counters move is working, and is not asked.
watch_tokens() {
    local WHY before now misses=0 seconds=$WARM_UP_S
    use_endpoint 0
    API_KEY=${!KEY_VARIABLE:-}
    clock
    await_ready rank $((NOW + BOOT_S * 100)) || give_up "the ranks were not ready: $WHY"
    now=$(work_done)
    while ((misses < 2)); do
        sleep "$PATIENCE_S"
        before=$now now=$(work_done)
        # Without counters, a long queue looks like a hang.
        [[ -n $now ]] || seconds=$WARM_UP_S
        [[ $now != "$before" ]] || answers_within "$seconds" || [[ $(work_done) != "$now" ]] &&
            misses=0 || misses=$((misses + 1))
        now=$(work_done) seconds=$PATIENCE_S
    done
    give_up "no token came, and no request advanced"
}

answers_within() { # SECONDS: a request that is turned away has been answered too
    [[ $(http "$1" "$TOKEN_PATH" --data-binary "$TOKEN_BODY" --output /dev/null --write-out '%{http_code}') == @([234]??|503) ]]
}

main() {
    local ranks=("${!ADDRESSES[@]}")
    [[ -n ${MAINPID:-} ]] && read_stat "$MAINPID" || return 0
    STARTED=${STAT[19]}
    if ((RANK)); then
        watch_links 0 &
        watch_head &
    else
        watch_links "${ranks[@]:1}" &
        watch_tokens &
    fi
}
