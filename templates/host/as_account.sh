# From root, runs the script INNER as sshd would for ACCOUNT. It gets a scope of its own, so that a
# window that it opens outlives this script.

main() {
    local uid gid home shell
    IFS=: read -r _ _ uid gid _ home shell < <(getent passwd -- "$ACCOUNT") && cd / || return
    printf %s "$INNER" | systemd-run --scope --quiet --collect setpriv "--reuid=$uid" "--regid=$gid" --init-groups -- \
        env -i -C "$home" "HOME=$home" "USER=$ACCOUNT" "LOGNAME=$ACCOUNT" "PATH=$PATH" "XDG_RUNTIME_DIR=/run/user/$uid" \
        SSH_CLIENT=local "${shell:-/bin/sh}" -c 'bash -s'
}
