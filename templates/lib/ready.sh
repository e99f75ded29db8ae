# The one wait for a server that is booting at the endpoint in use. Needs http.sh.
#
# SUBJECT begins the names of three functions:
#   SUBJECT_has_died POLLS      whether it has ended; it may set WHY
#   SUBJECT_log                 prints what it has logged in this boot
#   SUBJECT_is_ready DEADLINE   once it is healthy; status 0: it is, 1: not yet, 2: it never will be

await_ready() { # SUBJECT DEADLINE: where it fails, WHY is boot-timeout, died, fatal or SUBJECT's own word
    local polls=0 status pause=0.03
    while :; do
        status=1 WHY='boot-timeout'
        if has_come_up "$polls"; then
            "$1_is_ready" "$2"
            status=$?
        fi
        ((status == 1)) || return $((status != 0))
        before "$2" || return 1
        WHY=died
        ! "$1_has_died" $((++polls)) || return 1
        # Some engines stay alive after an error from which they never recover.
        WHY=fatal
        ((polls % 25)) || [[ -z $FATAL ]] || ! "$1_log" | grep -aqE -e "$FATAL" || return 1
        # Each look starts a process or two, which a long boot should not pay for.
        ((polls < 300)) || pause=0.1
        nap "$pause"
    done
}

# A request to a container whose network is just coming up is lost for a whole second.
has_come_up() { # POLLS so far
    [[ -n $URL ]] || return 0
    if (($1 < 12)); then is_healthy 0.15; else is_healthy; fi
}
