# Arms that are containers. One is its daemon's child and outlives the window's processes, so the
# window writes down its name, which holds the run's id, before it is made, and removes it by that.
# LAUNCH_N_CLIENT is the client's words, and LAUNCH_N_CLONE the records for a clone, if it is one.

is_container_arm() { # N
    local -n words=LAUNCH_$1_CLIENT
    ((${#words[@]}))
}

use_arm_client() { # N
    local -n words=LAUNCH_$1_CLIENT variables=LAUNCH_$1_ENVIRONMENT
    local entry
    CLIENT=("${words[@]}") CLIENT_AS=("${AS_USER[@]}" env -i)
    for entry in "${variables[@]}"; do
        [[ $entry != @(PATH|HOME|USER|XDG_*|DOCKER_*|CONTAINER*)=* ]] || CLIENT_AS+=("$entry")
    done
}

arm_container() { # N
    echo "fleet-arm-${DIR##*/}-$1"
}

# A clone is made while production is up. One that cannot be is tried again as its arm boots.
prepare_container_arm() { # N
    local -n clone=LAUNCH_$1_CLONE
    local mark=$DIR/arms/$1/container
    cover_container_mounts "$1"
    ((${#clone[@]})) || return 0
    : >"$mark.waiting" && sync -- "${mark%/*}" || return
    in_background make_clone "$1" >/dev/null 2>&1 && : >"$mark.made"
    return 0
}

run_container_arm() { # N
    local -n clone=LAUNCH_$1_CLONE
    local ARGV ENVIRONMENT COPIES
    use_arm_client "$1"
    ((${#clone[@]})) || { load_launch "$1" && use_private_mounts "$1" && exec_launch setsid; return 1; }
    [[ -e ${OWN%/*}/container.made ]] || make_clone "$1" || return
    exec setsid "${CLIENT_AS[@]}" "${CLIENT[@]}" start --attach -- "$(arm_container "$1")" </dev/null
}

make_clone() { # N
    local -n clone=LAUNCH_$1_CLONE
    local records name ports=''
    use_arm_client "$1"
    fill_into records "${clone[@]}" || return 1
    runtime find
    name=$(arm_container "$1")
    [[ ${records[0]} != port=* ]] || ports="\"${records[0]#*=}/tcp\":[{\"HostIp\":\"127.0.0.1\",\"HostPort\":\"$ARM_PORT\"}]"
    # An image may bring labels of its own, so those that would enlist the arm are given a value.
    create_clone "$name" '"Hostname":"","MacAddress":"","Tty":false,"OpenStdin":false,"Healthcheck":{"Test":["NONE"]},"Labels":null,'"$(arm_labels "${records[@]}")" \
        '"AutoRemove":true,"RestartPolicy":{"Name":"no","MaximumRetryCount":0},"OomScoreAdj":1000,"PublishAllPorts":false,"LogConfig":null,"LogConfig":{"Type":"local","Config":null},"PortBindings":null,"PortBindings":{'"$ports},$(private_mounts_json "$1" "${records[@]}")" \
        "${records[@]}" || return 125
}

# Production's mounts, as the arm gets them. Podman makes overlays itself. For Docker, root makes
# them; any other account can only have the mounts read-only, so that a write fails and harms nothing.
cover_container_mounts() { # N: sets MOUNTS_N to TYPE SOURCE TARGET MODE, repeated
    local type name source target mode COVER CLIENT CLIENT_AS
    local -n found_mounts=MOUNTS_$1
    found_mounts=()
    use_arm_client "$1"
    runtime find || return 0
    while IFS= read -r -d '' type && IFS= read -r -d '' name && IFS= read -r -d '' source && IFS= read -r -d '' target && IFS= read -r -d '' mode; do
        if [[ $mode != true ]]; then
            mode=ro
        elif [[ $type == tmpfs || $source/ == /@(dev|sys|proc)/* || -S $source ]]; then
            mode=rw
        elif [[ -f $source ]]; then
            mode=ro COVER=$(mktemp -u -- "$DIR/arms/$1/own/mounted.XXXXXX")
            (($(stat -L -c %s -- "$source") < 1 << 24)) && cp -pL -- "$source" "$COVER" && source=$COVER mode=rw
        elif is_podman; then
            mode=O
        elif ((EUID == 0)) && [[ -d $source ]] && ! has_mounts_below "$source" && is_plain_volume "$name" && mount_for_arm "$1" "$source"; then
            type=bind source=$COVER mode=rw
        else
            mode=ro
        fi
        [[ $type != volume ]] || source=$name
        found_mounts+=("$type" "$source" "$target" "$mode")
    done < <(inspect_container '{{range .Mounts}}{{printf "%s%c%s%c%s%c%s%c%t%c" .Type 0 .Name 0 .Source 0 .Destination 0 .RW 0}}{{end}}')
}

is_plain_volume() { # [NAME]: Docker unmounts any other when production stops
    [[ -z $1 || $(client 10 volume inspect --format '{{.Driver}} {{len .Options}}' -- "$1") == 'local 0' ]]
}

private_mounts_json() { # N RECORD...: members of a clone's HostConfig. A `copy` record has the last word.
    local -n covered=MOUNTS_$1
    local -A taken=()
    local i comma='' only record wanted_mounts=()
    for record in "${@:2}"; do
        [[ $record =~ ^copy=.*:(.*):(.*) ]] && wanted_mounts+=(bind "${BASH_REMATCH[2]}" "${BASH_REMATCH[1]}" ro)
    done
    wanted_mounts+=("${covered[@]}")
    printf '"VolumesFrom":null,"Binds":null,"Mounts":null,"Mounts":['
    for ((i = 0; i < ${#wanted_mounts[@]}; i += 4)); do
        [[ -z ${taken[${wanted_mounts[i + 2]}]:-} ]] && taken[${wanted_mounts[i + 2]}]=1 || continue
        [[ ${wanted_mounts[i + 3]} == ro ]] && only=true || only=false
        printf '%s{"Type":"%s","Source":%s,"Target":%s,"ReadOnly":%s}' "$comma" "${wanted_mounts[i]}" "$(json "${wanted_mounts[i + 1]}")" "$(json "${wanted_mounts[i + 2]}")" "$only"
        comma=,
    done
    printf ']'
}

use_private_mounts() { # N: rewrites the mounts among the options in ARGV, which end at the arm's name
    local -n mounts=MOUNTS_$1
    local rewritten=() at i value target
    for ((at = 0; at < ${#ARGV[@]}; at++)); do
        [[ ${ARGV[at]} != --name=fleet-arm-* ]] || break
        [[ ${ARGV[at]} != -v ]] || ARGV[at + 1]=--volume=${ARGV[at + 1]} at=$((at + 1))
        value=${ARGV[at]#*=}
        case ${ARGV[at]} in
        --volumes-from=*) ARGV[at]=--volumes-from=${value%%:*}:ro ;;
        --volume=*:* | --mount=*)
            [[ ${ARGV[at]} == --mount=* && ,$value =~ ,(target|dst|destination)=([^,]*) ]] && target=${BASH_REMATCH[2]} ||
                target=${value#*:} target=${target%%:*}
            if [[ $value != *@([:,]ro|,readonly|type=tmpfs)?(,*|=true*) && $target/ != /@(dev|sys|proc)/* ]]; then
                # One that production's container does not have now can only be read.
                [[ ${ARGV[at]} == --mount=* ]] && ARGV[at]+=,readonly || ARGV[at]=--volume=${value%%:*}:$target:ro
                for ((i = 0; i < ${#mounts[@]}; i += 4)); do
                    [[ ${mounts[i + 2]} != "${target%/}" ]] || ARGV[at]=--volume=${mounts[i + 1]}:$target:${mounts[i + 3]}
                done
            fi
            ;;
        esac
        rewritten+=("${ARGV[at]}")
    done
    ARGV=("${rewritten[@]}" "${ARGV[@]:at}")
}

arm_labels() { # RECORD...
    local record comma=''
    printf '"Labels":{'
    for record; do
        [[ $record =~ ^label=([^=]*)=(.*) ]] && printf '%s"%s":"%s"' "$comma" "${BASH_REMATCH[@]:1}" && comma=,
    done
    printf '}'
}

each_arm_container() { # FUNCTION SUFFIX: calls it with the name and the file of each that is on record
    local file number marks=("$DIR"/arms/*/container"$2") status=0
    [[ -e ${marks[0]} ]] || return 0
    [[ -v BASE_ENVIRONMENT ]] || load_service
    local CLIENT CLIENT_AS
    for file in "${marks[@]}"; do
        number=${file%/*} number=${number##*/}
        use_arm_client "$number"
        "$1" "$(arm_container "$number")" "$file" || status=1
    done
    return "$status"
}

end_arm_container() { # NAME FILE
    remove_arm_container "$1" && mv -T -- "$2" "${2%/*}/container.ended"
}

# A client that was cut short may have started its container after the removal.
end_late_containers() {
    [[ -z $CUT ]] || each_arm_container remove_arm_container .ended
}

remove_arm_container() { # NAME
    remove_container "$1" --volumes
}

sweep_arm_containers() {
    each_arm_container sweep_arm_container .ended
    each_arm_container sweep_arm_container ''
    each_arm_container sweep_arm_container .waiting
}

# A daemon may finish making a container after its client was killed, and after the removal.
sweep_arm_container() { # NAME FILE
    remove_arm_container "$1" && rm -f -- "$2"
}
