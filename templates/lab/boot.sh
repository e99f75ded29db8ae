# Boots the lab: its service manager, if it has one, then its sshd. See fleet.lab.machine.

# In a mount namespace of its own, root gets what sshd and systemd expect of a machine.
furnish() {
    local resolver names
    resolver=$(realpath -m /etc/resolv.conf) names=$(cat /etc/resolv.conf)
    mount -n -t tmpfs -o mode=755 lab /run && mkdir -p /run/sshd /run/systemd/system || return
    [[ $resolver != /run/* ]] || { mkdir -p -- "${resolver%/*}" && echo "$names" >"$resolver"; }
    mount -n --bind -- "$FOLDER/passwd" /etc/passwd || return
    echo 'root:*:::::::' >/run/shadow
    [[ ! -e /etc/shadow ]] || mount -n --bind /run/shadow /etc/shadow || return
    [[ -z $NEEDS_VAR_EMPTY || -d /var/empty ]] || supply_var_empty || return
    [[ -z $MANAGER ]] || mount -n -t cgroup2 lab /sys/fs/cgroup
}

supply_var_empty() {
    mkdir -p /run/var/empty && mount -n -t overlay -o lowerdir=/run/var:/var lab /var
}

start_manager() {
    local i
    "$MANAGER" --user --log-target=console --default-standard-output=null &
    for ((i = 0; i < 1000; i++)); do
        [[ -S $XDG_RUNTIME_DIR/systemd/private ]] && systemctl --user start default.target && return
        kill -0 $! || return
        sleep 0.02
    done
    return 1
}

main() {
    [[ -z $PRIVATE_MOUNTS ]] || furnish || exit
    export "${VARIABLES[@]}"
    if [[ -n $MANAGER ]]; then start_manager; else env -u LD_PRELOAD -u LD_LIBRARY_PATH "$HOME/chatctl" start; fi || exit
    "$SSHD" -D -e -f "$FOLDER/sshd_config" &
    wait $!
}
