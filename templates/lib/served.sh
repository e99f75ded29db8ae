# The models that `fleet serve` has put on this host. Needs windows.sh and the systemd runtime.

served_folders() { # sets SERVED, and ABANDONED to what unfinished launches left
    local folder folders=("$SYSTEM_STATE"/services/*)
    [[ $USER_STATE == "$SYSTEM_STATE" ]] || folders+=("$USER_STATE"/services/*)
    SERVED=() ABANDONED=()
    for folder in "${folders[@]}"; do
        [[ -d $folder ]] || continue
        if is_abandoned "$folder"; then ABANDONED+=("$folder"); else SERVED+=("$folder"); fi
    done
}

use_served() { # FOLDER: sets UNIT and SCOPE
    UNIT=fleet-serve-${1##*/}.service SCOPE=user
    [[ $1 != "$SYSTEM_STATE"/* || -n ${FLEET_HOST_DIR:-} ]] || SCOPE=system
}

# Released versions marked a launch that was on trial with the file `unverified`.
is_abandoned() { # FOLDER: it never passed, and does not run
    local UNIT SCOPE
    [[ -e $1/unverified || ! -e $1/service.json ]] || return
    use_served "$1"
    [[ -e $1/unverified || $(unit_property LoadState) == not-found ]] && [[ $(systemd_state) == inactive ]]
}

digest_manifests() { # of SERVED: it changes when one of them claims other GPUs or ports
    cat -- /dev/null "${SERVED[@]/%//service.json}" 2>/dev/null | sha256sum | cut -c 1-64
}
