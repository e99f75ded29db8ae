# Who the operator is on this host, and which guards that account can have.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"

succeeds() { # NAME COMMAND...
    timeout -k 1 10 "${@:2}" >/dev/null 2>&1 && echo "$1=1"
}

accounts_with_state() { # needs root: who has opened a window under a weaker guard
    local home
    { printf '%s\n' /home/* && cut -d : -f 6 /etc/passwd; } | sort -u | while IFS= read -r home; do
        [[ -d $home/.local/state/fleet-host ]] && stat -c %U -- "$home/.local/state/fleet-host"
    done | sort -u | paste -s -d ' '
}

report_as_root() {
    echo root=1
    echo "others=$(accounts_with_state 2>/dev/null)"
}

try_root() {
    local root=()
    if ((EUID != 0)); then
        [[ $(succeeds sudo sudo -n -k systemd-run --version) ]] || return
        root=(sudo -n -k systemd-run --pipe --wait --collect --quiet)
    fi
    # It prints to the session's own pipes, which SELinux may keep from systemd.
    { declare -f accounts_with_state report_as_root && echo report_as_root; } |
        timeout -k 1 20 "${root[@]}" bash -s || echo root_failed=1
}

# Type=exec and append: came in 240, and some older builds have been given them.
try_units() { # SYSTEMD_RUN...
    timeout -k 1 10 "$@" --quiet --collect --property={Type=exec,StandardOutput=append:/dev/null} true >/dev/null 2>&1
}

is_old_systemd() {
    [[ $(systemd-run --version 2>/dev/null) =~ ^systemd\ ([0-9]+) ]] && ((BASH_REMATCH[1] < 240)) || return
    ! try_units systemd-run --user && ! try_units sudo -n -k systemd-run && { ((EUID != 0)) || ! try_units systemd-run; }
}

account() {
    local tool
    printf '%s\n' "user=$(id -un)" "uid=$EUID" "gid=$(id -g)" "home=$HOME" "path=$PATH" "umask=$(umask)" \
        "systemctl=$(type -P systemctl)" "page=$(getconf PAGESIZE)" \
        "bash=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))" "system_state=$SYSTEM_STATE" "user_state=$USER_STATE"
    printf missing=
    for tool in curl flock setsid timeout grep sed base64 sha256sum; do
        type -P "$tool" >/dev/null || printf '%s ' "$tool"
    done
    echo
    # A host whose state has been moved is a guest on its machine, and leaves the system alone.
    if [[ -z ${FLEET_HOST_DIR:-} ]] && succeeds systemd systemctl --system show --property Version; then
        try_root
    fi
    is_old_systemd && echo old_systemd=1
    grep -qsx 1 "${FLEET_SYSFS:-/sys}/fs/selinux/enforce" && echo selinux=1
    succeeds user_manager systemctl --user show --property Version
    [[ -e /var/lib/systemd/linger/$(id -un) || -n ${FLEET_HOST_DIR:-} ]] && echo linger=1
    [[ -z ${FLEET_HOST_DIR:-} && $(timeout -k 1 5 busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \
        org.freedesktop.login1.Manager KillUserProcesses 2>/dev/null) == 'b true' ]] && echo logout_kills=1
    return 0
}

main() {
    section account account
    ((EUID == 0)) || section sudo env LC_ALL=C COLUMNS=10000 timeout -k 1 10 sudo -n -k -ll
    report_windows
}
