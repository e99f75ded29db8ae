# The running services of the system's manager, or of this account's.

running_units() { # SCOPE
    local units
    mapfile -t units < <(timeout -k 1 10 systemctl "--$1" list-units --type=service --state=running \
        --plain --no-legend --full 2>/dev/null | cut -d ' ' -f 1)
    ((${#units[@]})) && timeout -k 1 20 systemctl "--$1" show --property Id,MainPID,ControlGroup -- "${units[@]}"
}

main() {
    [[ -n ${FLEET_HOST_DIR:-} ]] || section system running_units system
    section user running_units user
}
