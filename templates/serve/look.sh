# What serve decides from: GPUs, ports, engines, and the models that are served already. Read-only.
# PLACES: ENGINE KIND PLACE PROGRAM MODULE, repeated; see fleet.serve.scene.
#% include "lib/base.sh"
#% include "lib/processes.sh"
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
    local program
    case $1 in
    binary) find_program "$2" ;;
    venv) find_program "$2/bin/$3" ;;
    path) program=$(find_program "$3") && { [[ -z $4 ]] || has_module "$program" "$4"; } && printf '%s' "$program" ;;
    image) timeout -k 1 20 "${CLIENT:?neither docker nor podman is installed}" image inspect --format '' -- "$2" ;;
    esac
}

in_subshell() { ("$@"); }

list_images() {
    [[ -n $CLIENT ]] && timeout -k 1 10 "$CLIENT" image ls --format '{''{.Repository}}:{''{.Tag}}'
}

own_pids() {
    systemd_pids
    [[ -z $CLIENT ]] || timeout -k 1 10 "$CLIENT" top "${UNIT%.service}" -o pid 2>/dev/null | grep -oE '^ *[0-9]+'
    return 0
}

describe_own() { # FOLDER
    local pids
    mapfile -t pids < <(own_pids)
    printf '%s\n' "scope=$SCOPE" "state=$(systemd_state)" "pids=${pids[*]}"
    [[ -e $1/unverified ]] && echo unverified=1
    printf resident_kib=
    private_kib "${pids[@]// /}" | paste -s -d ' '
}

main() {
    local i folder file
    CLIENT=$(type -P docker || type -P podman)
    section runtime printf %s "$CLIENT"
    served_folders
    section claims digest_manifests
    for folder in "${SERVED[@]}"; do
        section "manifest $folder" head -c 4M -- "$folder/service.json"
        [[ ${folder##*/} == "$NAME" ]] || continue
        SCOPE=user
        [[ $folder == "$SYSTEM_STATE"/* && -z ${FLEET_HOST_DIR:-} ]] && SCOPE=system
        section own describe_own "$folder"
        file=$(unit_property FragmentPath)
        section own-unit cat -- "$file"
        section own-promotions grep -lsZ '' -- "$file.d"/zz-fleet-*.conf
        section own-overrides grep -lsZE '^\s*ExecStart\s*=' -- "$file.d"/*.conf
    done
    ((${#PLACES[@]})) || return 0
    for ((i = 0; i < ${#PLACES[@]}; i += 5)); do
        section "place ${PLACES[i]}" in_subshell locate "${PLACES[@]:i+1:4}"
    done
    section images list_images
    section listening listening_sockets
    report_gpus
}
