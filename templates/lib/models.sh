# A server of many models, which loads them on demand. MODELS has these lines for each: its name, the
# pattern of its being loaded, its busy path, and the paths, bodies and pattern that load and prove it.

MANY_MODELS='' PROVEN=$'\n'

lines_of() { # TEXT: a here-string would need room on the disk
    printf '%s\n' "$1"
}

loaded_models() { # their names, one a line
    local list table i
    list=$(fetch 10 "$IDENTITY_PATH") && [[ -n $list ]] || return 1
    mapfile -t table < <(lines_of "$MODELS")
    for ((i = 0; i + 7 < ${#table[@]}; i += 8)); do
        [[ $list =~ ${table[i + 1]} ]] && printf '%s\n' "${table[i]}"
    done
    return 0
}

find_model() { # NAME: sets ROW to its lines
    local table i
    mapfile -t table < <(lines_of "$MODELS")
    for ((i = 0; i + 7 < ${#table[@]}; i += 8)); do
        [[ ${table[i]} == "$1" ]] && ROW=("${table[@]:i:8}") && return 0
    done
    return 1
}

# Clients may evict a model as soon as it is back, so each has to prove itself only once.
load_models() { # DEADLINE NAMES: one a line
    local name ROW
    loaded_models >/dev/null || return 1
    while IFS= read -r name; do
        [[ -z $name || $PROVEN == *$'\n'"$name"$'\n'* ]] && continue
        find_model "$name" && load_model "$1" || return 1
        PROVEN+=$name$'\n'
    done < <(lines_of "$2")
    return 0
}

load_model() { # DEADLINE, with ROW
    local crashes=''
    await_loading "$1" '' || return 1
    [[ -z $LOADING_PATTERN ]] || crashes=$(unreaped_children)
    http $((($1 - NOW) / 100 + 1)) "${ROW[3]}" ${ROW[4]:+--data-binary "${ROW[4]}"} --output /dev/null
    await_loading "$1" "$crashes" || return 1
    [[ $(fetch $((($1 - NOW) / 100 + 1)) "${ROW[5]}" ${ROW[6]:+--data-binary "${ROW[6]}"}) =~ ${ROW[7]} ]] || return 1
}

# A router may list a model as loading for ever once its server has crashed.
await_loading() { # DEADLINE EARLIER_CRASHES, with ROW
    local list polls=0 crashes seen=$2
    while [[ -n $LOADING_PATTERN ]] && list=$(fetch 10 "$IDENTITY_PATH"); do
        [[ $list =~ $LOADING_PATTERN && ! $list =~ ${ROW[1]} ]] || break
        before "$1" || return 1
        if ((++polls % 10 == 0)); then
            crashes=$(unreaped_children)
            [[ -n $crashes && $crashes != "$2" && $crashes == "$seen" ]] && break
            seen=$crashes
        fi
        sleep 0.1 9>&-
    done
    before "$1" || return 1
}

unreaped_children() { # of the process that listens at URL
    local pid child port=${URL#*://}
    port=${port%%/*}
    for pid in $(listener_pids "${port##*:}"); do
        for child in $(child_pids "$pid"); do is_alive "$child" || echo "$child"; done
    done
    return 0
}

count_running_in_models() { # as count_running
    local name names ROW
    names=$(loaded_models) || return 1
    while IFS= read -r name; do
        ! find_model "$name" || add_running "${ROW[2]}" || return 1
    done < <(lines_of "$names")
    return 0
}
