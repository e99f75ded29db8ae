# A container's settings cannot be changed, so a promotion makes a new one and keeps the old, stopped
# and with no restart policy. Its one file, FILE_0, is named for the old container's id and holds the
# records of the new. While that file exists, the new container has the service's name.

replaces_container() { # a change may be only to a script that the container has mounted
    ((FILES)) && [[ ${FILE_0[path]} =~ /containers/[^/]+\.[0-9a-f]{64}$ ]]
}

save_kept_container() {
    [[ -e $DIR/change.kept && -d $DIR/saved ]] && runtime find && inspect_container '{{.ID}}' >/dev/null || return 0
    rm -rf -- "$DIR/saved" && save_container
}

load_change() { # sets OLD and NEW to their ids, or to nothing
    OLD=${FILE_0[path]##*.} NEW=''
    ((${#CLIENT[@]})) || load_client || with_any_client is_container "$OLD" || return 1
    CONTAINER_REF=$CONTAINER
    NEW=$(client 10 ps --all --quiet --no-trunc --filter "label=fleet.replaces=$OLD" | head -n 1)
    inspect_container '{{.ID}}' "$OLD" >/dev/null || OLD=''
}

container_prepare_change() {
    local OLD NEW TEXT records now
    replaces_container || return 0
    load_change
    now=$(inspect_container '{{.ID}}')
    [[ -n $OLD ]] || cut_short cannot-start "the container that the promotion kept is gone"
    [[ -z $now || $now == "$OLD" || $now == "$NEW" ]] || cut_short changed "$CONTAINER was made anew"
    [[ -z ${FILE_0[remove]} ]] || return 0
    [[ -z $NEW ]] || remove_container "$NEW" || return 1
    fill "${FILE_0[text]}" || return 1
    mapfile -d $'\x1f' -t records < <(printf %s "${TEXT//$'\x1f\n'/$'\x1f'}")
    if is_podman; then
        create_with_podman "${records[@]}"
    else
        now=$(networking_config) &&
            create_clone "$CONTAINER-after-${OLD:0:12}" "\"Labels\":{\"fleet.replaces\":\"$OLD\"},$now" '' "${records[@]}"
    fi
}

container_reload() {
    local OLD NEW wanted other name
    replaces_container || return 0
    await_daemon "$RESTORE_S" || return 1
    load_change
    local stem=${FILE_0[path]##*.}
    wanted=$OLD other=$NEW name=$CONTAINER-after-${stem:0:12}
    [[ ! -e ${FILE_0[path]} ]] || wanted=$NEW other=$OLD name=$CONTAINER-before-${stem:0:12}
    if [[ -n $other ]]; then
        name_container "$other" "$name" && set_policy no "$other" || return 1
    fi
    # The name is free now, so that a restore can make the container again.
    [[ -n $wanted ]] || { NOT_RELOADED='its container has been removed' && return 1; }
    name_container "$wanted" "$CONTAINER" && { [[ ! -s $DIR/policy ]] || set_policy "$(<"$DIR/policy")"; }
}

name_container() { # ID NAME
    [[ $(inspect_container '{{.Name}}' "$1") == ?(/)"$2" ]] || client 20 rename -- "$1" "$2"
}

container_finish_change() { # its volumes stay, since the old container has them too
    local OLD NEW
    save_kept_container
    replaces_container || return 0
    load_change
    [[ -e ${FILE_0[path]} || -z $NEW || $(inspect_container '{{.ID}}') != "$OLD" ]] || remove_container "$NEW"
}
