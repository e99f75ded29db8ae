# What serve decides from: GPUs, ports, engines, and the models that are served already. Read-only.
# PLACES: ENGINE KIND PLACE PROGRAM MODULE, repeated; see fleet.jobs.serve.host_state.
# LISTED: the folders that the inventory knows of models in a user's scope.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/files.sh"
#% include "lib/secrets.sh"
#% include "service/runtime.sh"
#% include "lib/windows.sh"
#% include "lib/served.sh"
#% include "lib/gpus.sh"

find_program() { # NAME_OR_PATH
    local found
    found=$(PATH=$PATH:$HOME/.local/bin:$HOME/.cargo/bin type -P -- "${1/#\~\//"$HOME"/}") || return
    [[ $found == /* ]] || found=$PWD/$found
    printf '%s' "$found"
}

has_module() { # PYTHON MODULE: only the folders are looked at, since an import can start a build
    timeout -k 1 10 "$1" -c '
import importlib.util, os, sys
package, _, part = sys.argv[1].partition(".")
folders = importlib.util.find_spec(package).submodule_search_locations
sys.exit(not any(os.path.isdir(os.path.join(folder, part)) for folder in folders))' "$2" 2>/dev/null
}

locate() { # KIND PLACE PROGRAM MODULE: the engine's program, or its container runtime and image
    local program name
    case $1 in
    binary) find_program "$2" ;;
    search) program=$(PATH=$2 type -P -- "$3") && printf '%s' "$program" ;;
    venv) find_program "$2/bin/${3%% *}" ;;
    path)
        for name in $3; do
            program=$(find_program "$name") && { [[ -z $4 ]] || has_module "$program" "$4"; } && printf '%s' "$program" && return
        done
        return 1
        ;;
    image) timeout -k 1 20 "${DOCKER:?neither docker nor podman is installed}" image inspect --format '' -- "$2" ;;
    esac
}

in_subshell() { ("$@"); }

list_images() {
    [[ -n $DOCKER ]] && timeout -k 1 10 "$DOCKER" image ls --format '{''{.Repository}}:{''{.Tag}}'
}

own_pids() {
    systemd_pids
    [[ -z $DOCKER ]] || timeout -k 1 10 "$DOCKER" top "${UNIT%.service}" -o pid 2>/dev/null | grep -oE '^ *[0-9]+'
    return 0
}

describe_own() { # FOLDER UNIT_FILE
    local pids
    mapfile -t pids < <(own_pids)
    printf '%s\n' "scope=$SCOPE" "state=$(systemd_state)" "pids=${pids[*]}"
    [[ -e $1/unverified || " ${ABANDONED[*]} " == *" $1 "* ]] && echo unverified=1
    printf '%s\n' "digest=$(digest "$2")" "runtime_dir=${XDG_RUNTIME_DIR:-/run/user/$EUID}"
    printf resident_kib=
    private_kib "${pids[@]// /}" | paste -s -d ' '
}

print_unit() { # FILE: a hand edit may hold a secret
    scrub <"$1"
}

other_owner() { # who runs the model of this name under a user manager of their own
    local pid
    [[ -z ${FLEET_HOST_DIR:-} ]] || return
    pid=$(pids_where cgroup -E "/user@[0-9]+\.service/(.*/)?${UNIT//./\\.}\$" | head -n 1)
    [[ -n $pid && ! -O /proc/$pid ]] && stat -c %U "/proc/$pid"
}

main() {
    local i folder file
    DOCKER=$(type -P docker)
    # An account that may not use Docker may have its own Podman.
    [[ -n $DOCKER ]] && timeout -k 1 10 docker ps --quiet >/dev/null 2>&1 || DOCKER=$(type -P podman || type -P docker)
    section runtime printf %s "$DOCKER"
    served_folders
    section claims digest_manifests
    for folder in "${SERVED[@]}"; do
        section "manifest $folder" head -c 4M -- "$folder/service.json"
    done
    for folder in "${ABANDONED[@]}" "${SERVED[@]}"; do
        [[ ${folder##*/} == "$NAME" ]] || continue
        use_served "$folder"
        file=$(unit_property FragmentPath)
        section own describe_own "$folder" "$file"
        section own-unit print_unit "$file"
        section own-promotions grep -lsZ '' -- "$file.d"/zz-fleet-*.conf
        section own-drop-ins grep -lsZ '' -- "$file.d"/*
    done
    for folder in "${LISTED[@]}"; do
        [[ " ${SERVED[*]} ${ABANDONED[*]} " == *" $folder "* ]] || is_gone "$folder" || section "elsewhere $folder" true
    done
    section owner other_owner
    ((${#PLACES[@]})) || return 0
    for ((i = 0; i < ${#PLACES[@]}; i += 5)); do
        section "place ${PLACES[i]}" in_subshell locate "${PLACES[@]:i+1:4}"
    done
    section images list_images
    section listening listening_sockets
    report_gpus
}
