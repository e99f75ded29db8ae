# Making a container like production's, from the NAME=VALUE records of fleet.service.containers.commands.

json() { # TEXT: as a JSON string
    local text=${1//\\/\\\\} code char
    text=${text//\"/\\\"}
    while [[ $text =~ [[:cntrl:]] ]]; do
        char=${BASH_REMATCH[0]}
        printf -v code '\\u%04x' "'$char"
        text=${text//"$char"/"$code"}
    done
    printf '"%s"' "$text"
}

json_list() { # NAME RECORD...: the values of that name
    local record comma=''
    printf '['
    for record in "${@:2}"; do
        [[ $record == "$1="* ]] && printf %s "$comma" && json "${record#*=}" && comma=,
    done
    printf ']'
}

# Docker's own account of production's container, followed by what differs. Of two keys its daemon
# takes the last, and merges objects unless a null comes between. So nothing here parses JSON, and
# settings that fleet has never heard of carry over.
clone_request() { # CONFIG HOST_CONFIG RECORD...: the first two are more members for those objects
    local record config host id
    config=$(inspect_container '{{json .Config}}') && host=$(inspect_container '{{json .HostConfig}}') &&
        id=$(inspect_container '{{.ID}}') || return 1
    printf '%s,"Entrypoint":%s,"Cmd":%s,"Env":%s' "${config%\}}" \
        "$(json_list entrypoint "${@:3}")" "$(json_list cmd "${@:3}")" "$(json_list env "${@:3}")"
    [[ $config != *"\"Hostname\":\"${id:0:12}\""* ]] || printf ',"Hostname":""'
    for record in "${@:3}"; do
        [[ $record =~ ^(Image|User|WorkingDir)=(.*) ]] && printf ',"%s":%s' "${BASH_REMATCH[1]}" "$(json "${BASH_REMATCH[2]}")"
    done
    for record in "${@:3}"; do
        # Only a port that is exposed can be published.
        [[ $record != port=* ]] || printf ',"ExposedPorts":{"%s/tcp":{}}' "${record#*=}"
        # An arm's own copy of a script, which the container's user must be able to run.
        [[ $record =~ ^copy=.*:(.*) ]] && chmod 755 -- "${BASH_REMATCH[1]}"
    done
    # VolumesFrom brings the volumes that have no name.
    printf ',%s,"HostConfig":%s,"ContainerIDFile":"","VolumesFrom":["%s"]%s}}' "$1" "${host%\}}" "$id" "${2:+,$2}"
}

networking_config() { # the member of a request that joins production's networks, under its names
    local each
    # shellcheck disable=SC2016 # Go's variables.
    each=$(inspect_container '{{range $name, $it := .NetworkSettings.Networks}},{{json $name}}:{"Aliases":{{json .Aliases}},"IPAMConfig":{{json .IPAMConfig}},"Links":{{json .Links}},"DriverOpts":{{json .DriverOpts}}}{{end}}') &&
        printf '"NetworkingConfig":{"EndpointsConfig":{%s}}' "${each#,}"
}

create_clone() { # NAME CONFIG HOST_CONFIG RECORD...
    local body
    body=$(clone_request "${@:2}") && ask_daemon "/containers/create?name=$1" "$body"
}

# Through the client, so that its context and its sudo rule hold.
ask_daemon() { # PATH BODY: fails unless it has made something
    local body=$2 reply input
    # The daemon drops a request whose sender has closed its end.
    exec {input}< <(
        printf 'POST %s HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s' "$1" "${#body}" "$body"
        exec sleep 60 9>&- 2>&-
    )
    local sender=$!
    reply=$(client 60 system dial-stdio <&"$input")
    exec {input}<&-
    kill "$sender" 2>/dev/null
    [[ $reply == HTTP/*\ 201\ * ]] || ! printf '%s\n' "${reply##*$'\r\n'}" >&2
}

create_with_podman() { # RECORD...: `word` is the command, and `variable` its environment
    local record ARGV=() ENVIRONMENT=()
    for record; do
        [[ $record != word=* ]] || ARGV+=("${record#*=}")
        [[ $record != variable=* ]] || ENVIRONMENT+=("${record#*=}")
    done
    (exec_launch timeout -k 1 60) >/dev/null
}

remove_container() { # NAME OPTION...: fails while it still exists
    local i now=()
    is_podman && now=(--time 0)
    client 60 rm --force "${now[@]}" "${@:2}" -- "$1" >/dev/null 2>&1 && return 0
    # It may be removing itself.
    for ((i = 0; i < 50; i++)); do
        inspect_container '{{.ID}}' "$1" >/dev/null || { client 10 ps --quiet >/dev/null 2>&1; return $?; }
        sleep 0.1 9>&-
    done
    return 1
}
