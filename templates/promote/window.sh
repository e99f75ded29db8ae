# A promotion with no pause. A second copy of the new configuration, which is launch 1, boots beside the
# old one, and the holder sends users to it while the service restarts. Where that copy does not come
# up, they are held as in any other window.
#% include "window/change.sh"
#% include "lib/gpus.sh"
#% include "census/arm.sh"
#% include "census/private.sh"
#% include "census/containers.sh"
#% include "census/memory.sh"
#% include "census/beside.sh"

change_prepare() {
    local BESIDE=1 OWN=$DIR/arms/1/own ARM_PORT=${ARM_PORTS[0]} key=$API_KEY WHY=no-room
    rmdir -- "$OUT"
    if has_room "${NEEDS_1[@]}" && WHY=unprepared && prepare_arms 1 && boot_second_copy; then
        echo "$COPY_ADDRESS $ARM_PORT" >"$DIR/second-copy" && event second-copy
    else
        event no-second-copy "$WHY"
        end_arm 100 || cut_short unkillable
    fi
    API_KEY=$key
    mkdir -p -- "$OUT" || cut_short disk-full
}

has_room() { # DEVICE MIB, repeated
    local -A FREE=()
    local SHORT
    free_ram
    [[ $* != *GPU* ]] || free_gpus || return
    has_free '' "$@"
}

boot_second_copy() { # sets WHY
    event booting-second-copy
    use_endpoint copy
    boot_arm 1
    clock
    await_ready copy $((NOW + BOOT_S * 100)) || return
    WHY=opened
    [[ -z $HAS_KEY ]] || requires_api_key
}

copy_log() { arm_log; }

copy_has_died() { # POLLS
    (($1 % 3 == 0)) && ! has_room "${FLOORS[@]}" && WHY=crowded && return
    arm_has_died "$1"
}

copy_is_ready() {
    WHY=no-token
    generates_token "$FIRST_TOKEN_S" || return 2
}

# New connections reach production again. Those that the copy has may end first.
job_released() {
    await_holder
    end_second_copy "$DRAIN_S"
}

# The copy may have the memory that production needs. Its users are held from now on.
job_make_room() {
    local file=("$DIR"/holding.*)
    rm -f -- "/run/fleet-hold-${file[0]##*.}/second-copy"
    end_second_copy $((DRAIN_S < 30 ? DRAIN_S : 30))
    use_endpoint "$PRODUCTION"
}

end_second_copy() { # SECONDS for its requests to end
    local PORT=${ARM_PORTS[0]} HOLDING=1 PRODUCTION_PIDS API_KEY
    if [[ -e $DIR/second-copy ]]; then
        mapfile -t PRODUCTION_PIDS < <(arm_pids)
        find_api_key "${PRODUCTION_PIDS[@]}"
        use_endpoint copy
        clock
        await_idle $((NOW + $1 * 100)) 0
        event ending-second-copy "${IN_FLIGHT:-unknown}"
        rm -f -- "$DIR/second-copy"
    fi
    end_arm 500
}

job_clear() {
    sweep_arm_containers
    release_private_writes 1
    # Its log is of users' requests.
    rm -rf --one-file-system -- "$DIR/arms" "$DIR/evidence/1/console.log"
}

main() {
    dispatch "$@"
}
