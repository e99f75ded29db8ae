# The models that `fleet serve` has put on this host. Needs windows.sh.

served_folders() { # sets SERVED
    local folder folders=("$SYSTEM_STATE"/services/*)
    [[ $USER_STATE == "$SYSTEM_STATE" ]] || folders+=("$USER_STATE"/services/*)
    SERVED=()
    for folder in "${folders[@]}"; do
        [[ -d $folder ]] && SERVED+=("$folder")
    done
}

digest_manifests() { # of SERVED: it changes when one of them claims other GPUs or ports
    cat -- /dev/null "${SERVED[@]/%//service.json}" 2>/dev/null | sha256sum | cut -c 1-64
}
