# What a container's entry point makes of its command and variables; see fleet.service.containers.trial.
# ACTION is `read`, for the scripts FILES, or `try`.
#% include "service/all.sh"

print_script() { # PATH in the container: its digest, whether it is newer than the container's start, and its text
    local OUTSIDE TEXT file=$WORK/script newer='' AS_SERVICE=()
    if outside "$1"; then
        file=$OUTSIDE
        newer=$(find -L "$file" -maxdepth 0 -newermt "$(container_run_id)" 2>/dev/null)
    else
        client 20 cp --follow-link -- "$CONTAINER_REF:$1" - | tar -xO | head -c 262145 >"$file"
        [[ -s $file ]] || client 20 cp -- "$CONTAINER_REF:$1" - | tar -xO | head -c 262145 >"$file"
    fi 2>/dev/null
    [[ -s $file ]] && read_source "$file" || return 1
    printf %s "$TEXT" | sha256sum | cut -c 1-64
    echo "${newer:+newer}"
    redact "$TEXT"
    printf %s "$TEXT"
}

find_program() { # sets PROGRAM to the server's file, as the container knows it
    [[ $PROGRAM == /* ]] && return 0
    PROGRAM=$(readlink "/proc/$SERVER_PID/exe" 2>/dev/null || within_container "$SERVER_PID" readlink exe)
    PROGRAM=${PROGRAM% (deleted)}
    [[ $PROGRAM == /* ]]
}

# It stands in the server's place, and writes down each way in which it is called.
write_cover() {
    # shellcheck disable=SC2016 # For the container's shell.
    printf '%s\n' '#!/bin/sh' 'umask 0' \
        '{ printf "%s\000" "$PWD" $(($# + 1)) "$0" "$@" && /bin/cat /proc/$$/environ; } >/.fleet-calls/call.$$' \
        ': >/.fleet-calls/done.$$' >"$WORK/cover" && chmod 755 -- "$WORK/cover" && mkdir -m 777 -- "$WORK/calls"
}

trial_options() { # sets OPTIONS
    local record i source
    local -A mounts=()
    OPTIONS=(--rm "--name=$NAME" --pull=never --network=none --no-healthcheck --security-opt=label=disable
        "--env-file=$WORK/variables" --env=NVIDIA_VISIBLE_DEVICES=void "--entrypoint=${ARGV[0]}")
    [[ -z ${FACT[user]} ]] || OPTIONS+=("--user=${FACT[user]}")
    [[ -z ${FACT[workdir]} ]] || OPTIONS+=("--workdir=${FACT[workdir]}")
    : >"$WORK/variables"
    for record in "${ENVIRONMENT[@]}"; do
        if [[ $record == *$'\n'* ]]; then OPTIONS+=("--env=$record"); else printf '%s\n' "$record" >>"$WORK/variables"; fi
    done
    for record in "${FACTS[@]}"; do
        [[ $record =~ ^mount=([^:]+):(.+) ]] && source=${BASH_REMATCH[2]} || continue
        # A socket or a device can be written to whatever the mount says.
        [[ $source != /* || (-d $source || -f $source) && $source != @(/|/var|?(/var)/run?(/*)|/dev?(/*)) ]] &&
            mounts[${BASH_REMATCH[1]}]=$source
    done
    for ((i = 0; i < ${#COPIES[@]}; i += 2)); do
        printf %s "${COPIES[i + 1]}" >"$WORK/copy.$i" && chmod 755 -- "$WORK/copy.$i" || return 1
        mounts[${COPIES[i]}]=$WORK/copy.$i
    done
    mounts[$PROGRAM]=$WORK/cover
    for record in "${!mounts[@]}"; do OPTIONS+=("--volume=${mounts[$record]}:$record:ro"); done
    OPTIONS+=("--volume=$WORK/calls:/.fleet-calls")
}

server_call() { # sets CALL to the file of the call that has SERVER_WORD, and asks for no help or version
    for CALL in "$WORK"/calls/done.*; do
        CALL=${CALL/calls\/done./calls/call.}
        [[ -f $CALL && ! -L $CALL ]] && ! grep -qzxE -e '--(help|version|list-devices)|-h' "$CALL" &&
            { [[ -z $SERVER_WORD ]] || grep -qzxF -e "$SERVER_WORD" "$CALL"; } && return 0
    done
    return 1
}

try_start() { # prints the server's command, or else why there is none
    local ARGV ENVIRONMENT COPIES OPTIONS CALL NAME=fleet-trial-${WORK##*.} runner words
    load_launch 0 && find_program && write_cover && trial_options || { echo 'its server could not be covered' && return 1; }
    ((EUID != 0)) || chown -R -- "$SERVICE_UID" "$WORK"
    client "$TRIAL_S" run "${OPTIONS[@]}" -- "$IMAGE" "${ARGV[@]:1}" </dev/null >"$WORK/output" 2>&1 &
    runner=$!
    until server_call || ! is_alive "$runner"; do sleep 0.03; done
    remove_container "$NAME" --volumes
    wait "$runner"
    server_call || { tail -n 3 -- "$WORK/output" | tr -d '\0' | cut -c 1-300 | scrub; return 1; }
    mapfile -d '' words < <(head -c 1M -- "$CALL")
    ARGV=("${words[@]:2:${words[1]//[^0-9]/}}")
    ENVIRONMENT=("${words[@]:2+${#ARGV[@]}}")
    print_command "${words[0]}"
}

main() {
    local i pids WORK
    load_service
    mapfile -t pids < <(runtime pids)
    find_api_key "${pids[@]}"
    # Programs may not run from /tmp, and the daemon may have a /tmp of its own.
    WORK=$(mktemp -d /var/tmp/fleet-trial.XXXXXXXX) || return
    if [[ $ACTION == read ]]; then
        for i in "${!FILES[@]}"; do section "file $i" print_script "${FILES[i]}"; done
    else
        section call try_start
    fi
    rm -rf -- "$WORK"
}
