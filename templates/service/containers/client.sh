# Docker's or Podman's client, and what it says of one container; see fleet.service.containers.facts.
# CLIENT is its words, and CLIENT_AS the prefix that runs them as CLIENT_USER with CLIENT_ENVIRONMENT.

CLIENT=() CLIENT_AS=() CONTAINER_REF='' FACTS=() MOUNTS=() KEY_WORDS=()
declare -gA FACT=()

client() { # SECONDS ARGUMENT...
    # Rootless Podman must be able to enter the folder that it starts in.
    (cd -- "${CLIENT_FOLDER:-/}" && exec timeout -k 1 "$1" "${CLIENT_AS[@]}" "${CLIENT[@]}" "${@:2}" 9>&-)
}

is_podman() {
    [[ ${CLIENT[-1]} == *podman ]]
}

use_client() { # USER WORD...
    local SERVICE_USER SERVICE_UID SERVICE_HOME AS_USER name config=${OPERATOR_HOME:-${HOME:-}}/.docker
    load_account "$1"
    CLIENT=("${@:2}") CLIENT_USER=$SERVICE_USER CLIENT_ENVIRONMENT=("PATH=$PATH" "HOME=$SERVICE_HOME" "USER=$SERVICE_USER")
    ((SERVICE_UID == 0)) || CLIENT_ENVIRONMENT+=("XDG_RUNTIME_DIR=/run/user/$SERVICE_UID")
    # The operator's logins to registries, and plugins.
    [[ -d $config ]] || config=$SERVICE_HOME/.docker
    is_podman || CLIENT_ENVIRONMENT+=("DOCKER_CONFIG=$config")
    for name in DOCKER_{HOST,CONTEXT} XDG_{CONFIG,DATA}_HOME; do
        [[ -z ${!name:-} || $SERVICE_UID != "$EUID" ]] || CLIENT_ENVIRONMENT+=("$name=${!name}")
    done
    CLIENT_AS=("${AS_USER[@]}" env -i "${CLIENT_ENVIRONMENT[@]}")
}

# Tries each client that this account can use, and keeps the first with which the command succeeds.
with_any_client() { # COMMAND...
    local docker podman
    docker=$(type -P docker) podman=$(type -P podman)
    [[ -n $docker ]] && use_client "$EUID" "$docker" && "$@" && return 0
    [[ -n $podman ]] && ((EUID == 0 && ${OPERATOR_UID:-0} != 0)) && use_client "$OPERATOR" "$podman" && "$@" && return 0
    [[ -n $podman ]] && use_client "$EUID" "$podman" && "$@" && return 0
    # Asking first keeps a refusal out of the security log.
    [[ -n $docker && $EUID != 0 && ! -w /var/run/docker.sock ]] && timeout -k 1 5 sudo -n -l "$docker" >/dev/null &&
        use_client "$EUID" sudo -n "$docker" && "$@" && return 0
    CLIENT=()
    return 1
} 2>/dev/null

inspect_container() { # TEMPLATE [CONTAINER]
    client 10 container inspect --format "$1" -- "${2:-$CONTAINER_REF}" 2>/dev/null
}

is_container() { # NAME_OR_ID: sets CONTAINER_REF
    inspect_container '{{.ID}}' "$1" >/dev/null && CONTAINER_REF=$1
}

field() { # NAME TEMPLATE [LIST]: adds to TEMPLATE a NAME=VALUE record, or one for each item of the list
    TEMPLATE+="${3:+"{{range $3}}"}$1=$2{{printf \"%c\" 0}}${3:+"{{end}}"}"
}

container_template() { # sets TEMPLATE
    local label
    field id '{{.ID}}'
    field name '{{.Name}}'
    field status '{{.State.Status}}'
    field pid '{{.State.Pid}}'
    field exit '{{.State.ExitCode}}'
    field oom '{{.State.OOMKilled}}'
    field restarts '{{.RestartCount}}'
    field image '{{.Config.Image}}'
    field image_id '{{.Image}}'
    field policy '{{.HostConfig.RestartPolicy.Name}}'
    field removed '{{.HostConfig.AutoRemove}}'
    field network '{{.HostConfig.NetworkMode}}'
    field memory '{{.HostConfig.Memory}}'
    field user '{{.Config.User}}'
    field workdir '{{.Config.WorkingDir}}'
    field argv '{{.Path}}'
    field argv '{{.}}' .Args
    field cmd '' .Config.Cmd
    field env '{{.}}' .Config.Env
    field mount '{{.Destination}}:{{if eq (print .Type) "volume"}}{{.Name}}{{else if eq (print .Type) "bind"}}{{.Source}}{{end}}' .Mounts
    # shellcheck disable=SC2016 # Go's variables.
    {
        TEMPLATE+='{{range $port, $on := .HostConfig.PortBindings}}' && field publish '{{json .HostIP}}:{{.HostPort}}:{{$port}}' '$on' && TEMPLATE+='{{end}}'
        field joined '{{$name}}' '$name, $_ := .NetworkSettings.Networks'
        field address '{{json .IPAddress}}' .NetworkSettings.Networks
    }
    for label in project{,.working_dir,.config_files,.environment_file} service config-hash; do
        field "compose.$label" "{{index .Config.Labels \"com.docker.compose.$label\"}}"
    done
    field unit '{{index .Config.Labels "PODMAN_SYSTEMD_UNIT"}}'
    if is_podman; then
        field made '{{.}}' .Config.CreateCommand
        field bind '{{.}}' .HostConfig.Binds
    else
        field option '--runtime={{.HostConfig.Runtime}}'
        field option '--device={{.PathOnHost}}:{{.PathInContainer}}' .HostConfig.Devices
        field option '--group-add={{.}}' .HostConfig.GroupAdd
        field request '{{.Driver}} {{.Count}} {{join .DeviceIDs ","}}' .HostConfig.DeviceRequests
    fi
}

# Sets FACTS to the records, FACT to the last of each name, MOUNTS to "INSIDE:OUTSIDE" for each bind
# mount, and KEY_WORDS to the words that may hold an API key.
read_container() {
    local record TEMPLATE='' words=()
    container_template
    mapfile -d '' FACTS < <(inspect_container "$TEMPLATE")
    ((${#FACTS[@]} > 1)) && unset 'FACTS[-1]' || return 1
    # Docker 29 prints `invalid IP` for an empty address, unless it is asked for JSON.
    for record in "${!FACTS[@]}"; do
        [[ ${FACTS[record]} != @(publish|address)=* ]] || FACTS[record]=${FACTS[record]//\"/}
    done
    FACT=() MOUNTS=() KEY_WORDS=()
    for record in "${FACTS[@]}"; do
        FACT[${record%%=*}]=${record#*=}
        case $record in
        mount=*:/*) MOUNTS+=("${record#*=}") ;;
        env=*) KEY_WORDS+=("${record#*=}") ;;
        argv=*) words+=("${record#*=}") ;;
        esac
    done
    FACT[name]=${FACT[name]#/}
    note_secrets "${KEY_WORDS[@]}"
    note_secrets "${words[@]}"
    KEY_WORDS+=("${words[@]}")
    for record in "${!KEY_WORDS[@]}"; do
        [[ ${KEY_WORDS[record]} =~ ^(|[^/]*=)(/.*) ]] || continue
        local lead=${BASH_REMATCH[1]} OUTSIDE
        outside "${BASH_REMATCH[2]}" && KEY_WORDS[record]=$lead$OUTSIDE
    done
    return 0
}

outside() { # PATH in the container: sets OUTSIDE to where the host has it, or fails
    local mount deepest=''
    for mount in "${MOUNTS[@]}"; do
        [[ $1/ == "${mount%%:*}"/* ]] &&
            [[ ${mount%%:*} > $deepest ]] && deepest=${mount%%:*} OUTSIDE=${mount#*:}${1#"${mount%%:*}"}
    done
    [[ -n $deepest ]]
}

image_facts() { # PREFIX IMAGE: records, each name with that prefix
    local TEMPLATE=''
    field "$1id" '{{.ID}}'
    field "$1size" '{{.Size}}'
    field "$1user" '{{.Config.User}}'
    field "$1workdir" '{{.Config.WorkingDir}}'
    field "$1argv" '{{.}}' .Config.Entrypoint
    field "$1env" '{{.}}' .Config.Env
    client 20 image inspect --format "$TEMPLATE" -- "$2" 2>/dev/null | head -c -1
}

is_builtin_network() { # NAME
    [[ $1 =~ ^(bridge|host|none|podman|pasta|slirp4netns)$ ]]
}

# An account that may use the client may still not look into a process of the container's user.
within_container() { # PID COMMAND FILE: runs that on a file in the process's folder of /proc
    local status inside
    status=$(<"/proc/$1/status") && [[ $status =~ NSpid:[[:blank:]0-9]*[[:blank:]]([0-9]+) ]] && inside=${BASH_REMATCH[1]} &&
        [[ $status =~ Uid:[[:blank:]]([0-9]+).*Gid:[[:blank:]]([0-9]+) ]] &&
        client 10 exec "--user=${BASH_REMATCH[1]}:${BASH_REMATCH[2]}" -- "$CONTAINER_REF" "$2" "/proc/$inside/$3"
} 2>/dev/null

# Only where something may have run before it, and have set variables or changed its folder.
may_differ_from_container() { # with ARGV, a process's
    [[ $RUNTIME == @(container|compose) && ! ${ARGV[0]##*/} =~ ^($SHELL_NAME|sleep|.*-init|tini|tail|tee)$ ]] &&
        ! printf '%s\0' "${FACTS[@]}" | grep -z '^argv=' | cmp -s - <(printf 'argv=%s\0' "${ARGV[@]}")
}

find_exported_key() { # sets API_KEY to one that the container's script gave its server, or fails
    local pid ARGV ENVIRONMENT
    [[ $RUNTIME == @(container|compose) && ${FACT[pid]:-0} != 0 ]] || return 1
    for pid in $(tree_pids "${FACT[pid]}" | head -n 4); do
        read_process "$pid" && ((${#ENVIRONMENT[@]} == 0)) && may_differ_from_container || continue
        mapfile -d '' ENVIRONMENT < <(within_container "$pid" cat environ)
        note_secrets "${ENVIRONMENT[@]}"
        api_key_among '' / "${ENVIRONMENT[@]}" && return 0
    done
    return 1
}

container_processes() { # CONTAINER
    local pid
    pid=$(inspect_container '{{.State.Pid}}' "$1") && ((pid > 0)) && tree_pids "$pid"
}

print_facts() { # RECORD...: each as its name and its value, so that a key that follows its flag is seen
    local names=("${@%%=*}") values i
    mapfile -d '' values < <(print_redacted "${@#*=}")
    for i in "${!values[@]}"; do printf '%s=%s\0' "${names[i]}" "${values[i]}"; done
}

# Ollama's store, if it has models that are neither in a volume nor in the image.
store_in_container() {
    local record home=/root store=''
    [[ ${KEY_WORDS[*]} =~ ollama|OLLAMA_ ]] || return 1
    for record in "${FACTS[@]}"; do
        [[ $record != env=HOME=* ]] || home=${record#*=*=}
        [[ $record != env=OLLAMA_MODELS=* ]] || store=${record#*=*=}
    done
    for record in "${FACTS[@]}"; do
        [[ $record =~ ^mount=([^:]+):. && ${store:-$home/.ollama/models}/ == "${BASH_REMATCH[1]}"/* ]] && return 1
    done
    client 20 diff -- "$CONTAINER_REF" 2>/dev/null | sed -nE 's,^A (/.*)/manifests(/[^/]+){4}$,\1,p; T; q' | grep .
}

# After read_container: all that the controller needs, with what would stop another start.
report_container() {
    local record further=()
    mapfile -d '' further < <(
        printf 'client=%s\0' "${CLIENT[@]}"
        record=$(store_in_container) && printf 'store=%s\0' "$record"
        image_facts own. "${FACT[image_id]}"
        image_facts tagged. "${FACT[image]}"
        for record in "${FACTS[@]}"; do
            case $record in
            mount=*:/*) is_gone "${record#*:}" && printf 'gone=mount %s\0' "${record#*:}" ;;
            joined=*) is_builtin_network "${record#*=}" ||
                client 10 network inspect -- "${record#*=}" >/dev/null 2>&1 || printf 'gone=network %s\0' "${record#*=}" ;;
            esac
        done
    )
    note_secrets "${further[@]#*=}"
    print_facts "${FACTS[@]}" "${further[@]}"
}
