# Tells a launch's guard that its controller is alive; see serve/node.sh.

renew() {
    [[ -e $DIR/trial/$LAUNCH_ID ]] && { [[ ! -e $DIR/trial/lease.spent ]] || mv -T -- "$DIR"/trial/lease{.spent,}; }
}

main() {
    section result renew
}
