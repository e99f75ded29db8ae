# The units that start from each of FILES: as an env file, in a command, or through a script.
#% include "service/runtime.sh"

list_inputs() { # "UNIT<tab>PATH" for each absolute path in a unit's env files and start commands
    local SCOPE line unit paths=() path scopes=(user)
    [[ -n ${FLEET_HOST_DIR:-} ]] || scopes+=(system)
    for SCOPE in "${scopes[@]}"; do
        { in_scope 20 systemctl show --all --property Id,EnvironmentFiles,ExecStart,ExecStartPre '*.service' && echo; } |
            while IFS= read -r line; do
                [[ $line == Id=* ]] && unit=${line#Id=}
                [[ $line =~ ^EnvironmentFiles=(.+)\ \( ]] && paths+=("${BASH_REMATCH[1]}")
                while [[ $line == Exec* && $line =~ [\ =\"\'](/[^\ \;\"\']+)(.*) ]]; do
                    paths+=("${BASH_REMATCH[1]}") line=Exec${BASH_REMATCH[2]}
                done
                [[ -z $line ]] || continue
                for path in "${paths[@]}"; do printf '%s\t%s\n' "$unit" "$path"; done
                paths=()
            done
    done 2>/dev/null | sort -u
}

print_readers() { # FILE
    local unit path start
    while IFS=$'\t' read -r unit path; do
        [[ $path -ef $1 ]] && echo "$unit" && continue
        [[ -f $path ]] && read -r -n 2 start <"$path" && [[ $start == '#!' || $path == *.sh ]] || continue
        # A script beside the file may name it without its folder.
        grep -qsF -e "$1" -- "$path" || { [[ ${path%/*} -ef ${1%/*} ]] && grep -qswF -e "${1##*/}" -- "$path"; } && echo "$unit"
    done < <(printf '%s\n' "$INPUTS") 2>/dev/null
    return 0
}

main() {
    local i
    INPUTS=$(list_inputs)
    for i in "${!FILES[@]}"; do section "file $i" print_readers "${FILES[i]}"; done
}
