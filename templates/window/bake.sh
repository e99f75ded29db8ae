# What a change does about bakes. One that is to be baked has the folder `bake`, with a program of its
# own; see bake/watch.sh.

run_bake() ( # FOLDER ARGUMENT...
    trap - HUP INT TERM PIPE USR1 USR2
    exec "$BASH" -- "$1/bake.sh" "${@:2}"
) 9>&-

prepare_bake() { # while the old server still runs
    [[ -d $DIR/bake ]] || return 0
    event sampling
    in_background run_bake "$DIR/bake" before || cut_short disk-full
}

# It may run twice, and after a reboot.
settle_bakes() {
    local folder bakes=${DIR%/*/*}/bakes
    if [[ -e $DIR/change.kept || ($LEAVE == stopped && -e $DIR/went-down) ]]; then
        for folder in "$bakes"/*; do
            [[ -e $folder/state.baking && ${folder##*/} != "${DIR##*/}" ]] && run_bake "$folder" end-for-window "$DIR"
        done
        folder=$bakes/${DIR##*/}
        [[ ! -d $DIR/bake ]] || { each_file is_as_applied && (umask 022 && mkdir -p -- "$bakes") && mv -T -- "$DIR/bake" "$folder"; } || event no-bake
        [[ ! -e $folder/bake.sh || -e $folder/state.over ]] || run_bake "$folder" begin || event no-bake
    fi
    rm -rf -- "$DIR/bake"
}

is_as_applied() { # N
    [[ ${FILE_CHANGE[when]} == trial || $(digest "${FILE_CHANGE[path]}") == "$(<"$DIR/after.$1")" ]]
}
