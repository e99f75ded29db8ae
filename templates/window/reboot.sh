# A unit that repairs this window if the host reboots while it is open. Its manager reads it only at
# the next boot, so nothing is reloaded. A user's manager starts at boot if the user lingers.

BOOT_UNIT_NAME=repair BOOT_PROGRAM=window.sh BOOT_DESCRIPTION='Repair of a fleet window'

find_boot_unit() { # sets BOOT_UNIT and BOOT_LINK; fails where the host has no place for one
    local folder=/etc/systemd/system target=multi-user name=fleet-$BOOT_UNIT_NAME-${DIR##*/}.service
    # A host whose state has been moved is a guest on its machine, and leaves the system alone.
    [[ -z ${FLEET_HOST_DIR:-} && -d /run/systemd/system ]] || return 1
    ((EUID == 0)) || folder=$OPERATOR_HOME/.config/systemd/user target=default
    BOOT_UNIT=$folder/$name BOOT_LINK=$folder/$target.target.wants/$name
}

repair_after_reboot() {
    local BOOT_UNIT BOOT_LINK path=$DIR/$BOOT_PROGRAM
    find_boot_unit || return 0
    # A server that the unit started would end at logout, with a manager that does not linger.
    [[ $RUNTIME != commands || $EUID == 0 || -e /var/lib/systemd/linger/$OPERATOR ]] || return 0
    path=${path//\\/\\\\} path=${path//\"/\\\"} path=${path//%/%%}
    # KillMode=process: a service that is run by commands may be left in this unit's cgroup.
    # shellcheck disable=SC2016 # For systemd to expand.
    (umask 022 && mkdir -p -- "${BOOT_LINK%/*}" && printf '%s\n' '[Unit]' "Description=$BOOT_DESCRIPTION" \
        'After=network.target remote-fs.target docker.service' '[Service]' "Environment=\"FLEET_WINDOW=$path\"" \
        "ExecStart=$BASH"' ${FLEET_WINDOW} after-reboot' KillMode=process IgnoreSIGPIPE=no >"$BOOT_UNIT") &&
        ln -sfT -- "$BOOT_UNIT" "$BOOT_LINK" && timeout -k 1 20 sync -- "$BOOT_UNIT" "${BOOT_UNIT%/*}" "${BOOT_LINK%/*}" ||
        event no-boot-unit
}

after_reboot() {
    # A manager may also start this unit with no reboot, as a user's does at a login.
    ! still_runs "$DIR/runner.pid" && ! still_runs "$DIR/watchdog.pid" || return 0
    { in_state new || in_state down; } && [[ ! -e $DIR/dismissed ]] || { forget_reboot && return 0; }
    repair
}

forget_reboot() {
    local BOOT_UNIT BOOT_LINK
    ! find_boot_unit || rm -f -- "$BOOT_LINK" "$BOOT_UNIT"
}
