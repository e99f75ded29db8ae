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
    ((${#clone[@]})) || return 0
    : >"$mark.waiting" && sync -- "${mark%/*}" || return
    in_background make_clone "$1" >/dev/null 2>&1 && : >"$mark.made"
    return 0
}

run_container_arm() { # N
    local -n clone=LAUNCH_$1_CLONE
    local ARGV ENVIRONMENT COPIES
    use_arm_client "$1"
    ((${#clone[@]})) || { load_launch "$1" && exec_launch setsid; return 1; }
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
        '"AutoRemove":true,"RestartPolicy":{"Name":"no","MaximumRetryCount":0},"OomScoreAdj":1000,"PublishAllPorts":false,"LogConfig":null,"LogConfig":{"Type":"local","Config":null},"PortBindings":null,"PortBindings":{'"$ports}" \
        "${records[@]}" || return 125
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

job_clear() {
    each_arm_container sweep_arm_container .ended
    each_arm_container sweep_arm_container ''
    each_arm_container sweep_arm_container .waiting
}

# A daemon may finish making a container after its client was killed, and after the removal.
sweep_arm_container() { # NAME FILE
    remove_arm_container "$1" && rm -f -- "$2"
}
