# A service that is the Docker or Podman container CONTAINER. It is stopped and started, and only a
# change makes it anew.
#% include "service/containers/make.sh"
#% include "service/containers/return.sh"
#% include "service/runtimes/container_change.sh"

container_find() { # sets CLIENT and CONTAINER_REF
    [[ -n $CONTAINER_REF ]] || load_client || with_any_client is_container "$CONTAINER"
}

# A server whose port is not published, or not under a fixed number, is asked at its container's own
# address. PORT is then the port inside, and the host's port of that number is somebody else's.
has_own_address() { # after read_container; as Facts.has_own_address
    [[ $RUNTIME == @(container|compose) && ${FACT[network]:-host} != @(host|none|container:*|pasta*|slirp4netns*) ]] &&
        ! printf '%s\0' "${FACTS[@]}" | grep -qzE "^publish=.*:($PORT:[^:]*|[0-9]+:$PORT/tcp)$"
}

own_address() { # as ADDRESS:PORT; without one, a place where nothing can listen
    [[ $(ask_container '{{range .NetworkSettings.Networks}}{{json .IPAddress}}{{end}}') =~ \"([0-9.]+)\" ]] &&
        echo "${BASH_REMATCH[1]}:$PORT" || echo 127.0.0.1:0
}

# Each start may give the container another address, and its last may be another container's by then.
follow_container() { # corrects URL, where that is production's
    [[ -n ${OWN_ADDRESS:-} && $URL =~ ^(https?://)[^/]*:($PORT|0)(/.*)?$ ]] || return 0
    URL=${BASH_REMATCH[1]}$(own_address)${BASH_REMATCH[3]:-}
}

ask_container() { # TEMPLATE
    runtime find && inspect_container "$1"
}

container_state() { # one that waits to restart has died
    case $(ask_container '{{.State.Status}}') in
    running) echo active ;;
    created | configured | initialized | exited | stopped | dead | restarting) echo inactive ;;
    stopping | removing) echo stopping ;;
    paused) echo unknown ;;
    *) if { ((${#CLIENT[@]})) && client 10 ps --quiet || with_any_client client 10 ps --quiet; } >/dev/null 2>&1; then echo inactive; else echo unknown; fi ;;
    esac
}

container_pids() {
    runtime find && container_processes "$CONTAINER_REF"
}

container_load() {
    local record
    FOLDER=/
    runtime find && read_container || { FACTS=() && with_any_client client 10 ps --quiet >/dev/null && PROPERTY[answered]=1; }
    load_account "${CLIENT_USER:-$EUID}"
    BASE_ENVIRONMENT=("${CLIENT_ENVIRONMENT[@]:-PATH=$PATH}")
    for record in "${MOUNTS[@]}"; do
        "${AS_USER[@]}" test -r "${record#*:}" || is_gone "${record#*:}" || UNSEEN=${record#*:}
    done
    # A promotion may edit a script that it has mounted, and must put that script's secrets back.
    for record in "${KEY_WORDS[@]}"; do
        [[ $record == /* && -f $record && ($record == *.sh || $(head -c 2 -- "$record" 2>/dev/null | tr -d '\0') == '#!') ]] || continue
        note_secrets_in "$(head -c 262144 -- "$record" 2>/dev/null | tr -d '\0')"
    done
}

container_may_escalate() {
    ((EUID != 0)) && [[ -z ${FLEET_HOST_DIR:-} && -z ${DOCKER_HOST:-} && ! -S /run/user/$EUID/docker.sock ]] &&
        timeout -k 1 5 sudo -n -k systemd-run --version >/dev/null && ! (runtime find && is_podman)
}

container_details() {
    echo "answered=${PROPERTY[answered]:-}"
    ((${#FACTS[@]})) || return 0
    local unit=docker.service scope=--system
    is_podman && unit='podman-restart.service'
    is_podman && ((SERVICE_UID != 0)) && scope=--user
    printf '%s\n' "starter=$unit" "starter_scope=$scope" \
        "starter_state=$(timeout -k 1 10 "${CLIENT_AS[@]}" systemctl "$scope" is-enabled "$unit" 2>/dev/null)"
    heeds_a_stop && echo unless_stopped=1
    [[ $scope == --user && ! -e /var/lib/systemd/linger/$SERVICE_USER ]] && echo no_linger=1
    return 0
}

heeds_a_stop() { # whether a boot starts a container that is `unless-stopped`, as Podman does from 5.8
    ! is_podman || timeout -k 1 10 systemctl cat podman-restart.service 2>/dev/null | grep -q should-start-on-boot
}

container_configuration() { # the same on two hosts that run the same thing
    printf '%s\0' "${FACTS[@]}" | grep -z '^argv='
    printf '%s\0' "${FACTS[@]}" | grep -zE '^(mount=.*:/|(image|publish|request|option|env)=)' | grep -zvE '^env=HO(ME|STNAME)=' | sort -z
}

container_obstacles() {
    local mount
    for mount in "${MOUNTS[@]}"; do is_gone "${mount#*:}" && echo "gone ${mount#*:}"; done
    return 0
}

container_run_id() {
    ask_container '{{json .State.StartedAt}}' | tr -d '"'
}

# Once its restart policy has started it again, only the events know how the run RUN ended.
container_ending() {
    local asked=(--until "$(date +%s.%N)" --filter event=die --format 'exit status {{.Actor.Attributes.exitCode}}')
    ask_container '{{if not .State.Running}}exit status {{.State.ExitCode}}{{end}}' | grep . && return
    [[ -n ${RUN:-} ]] && runtime find || return 0
    ! is_podman || asked=(--stream=false --filter event=died --format 'exit status {{.ContainerExitCode}}')
    client 10 events --since "$RUN" --filter "container=$CONTAINER_REF" "${asked[@]}" 2>/dev/null | head -n 1
}

container_restarts() {
    ask_container '{{.RestartCount}}'
}

# One that has been removed, or whose daemon is away, did not end by itself.
container_ended_by() {
    local status restarts started
    read -r status restarts started < <(ask_container '{{.State.Status}} {{.RestartCount}} {{json .State.StartedAt}}')
    if [[ $status == restarting ]] || ((${restarts:-0} > $1)); then
        echo crash
    elif [[ $status != @(running|exited|stopped|dead) ]] || was_told_to_stop "${started//\"/}"; then
        echo hand
    elif [[ $status != running ]]; then
        echo crash
    fi
}

was_told_to_stop() { # STARTED_AT
    runtime find || return 0
    if is_podman; then
        # An older one does not say, and then only the exit status is left to go by.
        [[ $(inspect_container '{{.State.StoppedByUser}}' || inspect_container '{{.State.Running}} {{.State.ExitCode}}') =~ ^(true|false (0|143))$ ]]
    else
        client 10 events --since "$1" --until "$(date +%s.%N)" --filter "container=$CONTAINER_REF" --filter event=kill \
            --format '{{.Actor.Attributes.signal}}' | grep -qvxE '1|10|12'
    fi
}

container_log() {
    local which=(--tail 20)
    [[ -z ${1:-} ]] || which=(--since "$1")
    runtime find && client 20 logs "${which[@]}" -- "$CONTAINER_REF" 2>&1
}

container_read_log() { # the cursor is the last line's time
    local which=(--tail "$1")
    [[ -z $2 ]] || which=(--since "$2")
    runtime find && client 20 logs --timestamps "${which[@]}" -- "$CONTAINER_REF" 2>&1 | sort -s -k 1,1 |
        grep -av "^${2:-none} " | sed -E '${h; s/^\S+ ?//; p; g; s/ .*//; s/^/-- cursor: /; b}; s/^\S+ ?//'
}

container_may_control() {
    runtime find
}

# Docker remembers a stop, and `unless-stopped` would then leave production down after a reboot. So
# the policy is `always` for as long as production is stopped.
container_stop() {
    local policy
    runtime find || return 1
    if [[ ! -s $DIR/policy ]]; then
        policy=$(restart_policy) && echo "$policy" >"$DIR/policy" && sync -- "$DIR/policy"
    fi
    if [[ -e $DIR/was-running && $(<"$DIR/policy") == unless-stopped ]] && heeds_a_stop; then
        client 20 update --restart=always -- "$CONTAINER_REF" >/dev/null
    fi
    client "$1" stop -- "$CONTAINER_REF" >/dev/null || { await_daemon "$1" && client "$1" stop -- "$CONTAINER_REF" >/dev/null; }
}

restart_policy() {
    inspect_container '{{with .HostConfig.RestartPolicy}}{{or .Name "no"}}{{with .MaximumRetryCount}}:{{.}}{{end}}{{end}}' "${1:-}"
}

set_policy() { # POLICY [CONTAINER]
    [[ $(restart_policy "${2:-}") == "$1" ]] || client 20 update "--restart=$1" -- "${2:-$CONTAINER_REF}" >/dev/null
}

container_has_stopped() {
    [[ $(container_state) == inactive ]]
}

container_before_restore() {
    # A start would work during a shutdown, and prove nothing.
    ! { [[ $CUT == signal ]] && system_is_stopping; }
}

# Podman's monitor holds the container's port, and would end with the window's cgroup.
start_container() { # SECONDS
    local outside=()
    is_podman && [[ $GUARD != process ]] && outside=(systemd-run "--$GUARD" --scope --quiet --collect)
    (
        trap - HUP INT TERM PIPE USR1
        cd / && exec setsid "${outside[@]}" timeout -k 1 "$1" "${CLIENT_AS[@]}" "${CLIENT[@]}" start -- "$CONTAINER_REF"
    ) 9>&- >/dev/null
}

container_start() { # SECONDS
    runtime find || return 1
    if ! start_container "$1"; then
        await_daemon "$1" || return 1
        # What was saved is the old configuration, which must not pass for a new one on trial.
        [[ -n $TOKEN_S ]] || put_container_right
        start_container "$1" || { replace_by_saved && start_container "$1"; } || return 1
    fi
    [[ ! -s $DIR/policy ]] || set_policy "$(<"$DIR/policy")"
    return 0
}

container_is_started() {
    [[ $(ask_container '{{.State.Status}}') == running ]]
}

container_has_died() {
    ! container_is_started
}
