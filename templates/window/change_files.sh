# Replacing files so that it can always be undone. Each draft and each backup lies beside its file,
# so that a change and its undoing are renames, which a full disk allows.
# FILE_N has the fields of a FileChange.

each_file() { # FUNCTION: calls it with each N, and with FILE_CHANGE, TARGET, DRAFT and BACKUP set; fails if any did
    local i status=0 TARGET DRAFT BACKUP
    for ((i = 0; i < FILES; i++)); do
        local -n FILE_CHANGE=FILE_$i
        TARGET=$(realpath -m -- "${FILE_CHANGE[path]}")
        DRAFT=${TARGET%/*}/.fleet-${DIR##*/}-$i.new BACKUP=${TARGET%/*}/.fleet-${DIR##*/}-$i.old
        "$1" "$i" || status=1
    done
    return "$status"
}

print_content() {
    local TEXT
    if [[ -n ${FILE_CHANGE[copy_of]} ]]; then
        cat -- "${FILE_CHANGE[copy_of]}"
    else
        "fill${FILE_CHANGE[is_unit]:+_unit}" "${FILE_CHANGE[text]}" && printf %s "$TEXT"
    fi
}

prepare_file() { # N
    local own=$DIR/content.$1
    digest "$TARGET" >"$DIR/before.$1" || return
    [[ -z ${FILE_CHANGE[before]} || $(<"$DIR/before.$1") == "${FILE_CHANGE[before]}" ]] || cut_short changed "$TARGET"
    if [[ -e $TARGET ]]; then
        ln -- "$TARGET" "$BACKUP" 2>/dev/null || cp --preserve=all -- "$TARGET" "$BACKUP" || return
    else
        make_folder "${TARGET%/*}" && : >"$DIR/created.$1" || return
    fi
    echo absent >"$DIR/after.$1" || return
    [[ -z ${FILE_CHANGE[remove]} ]] || return 0
    print_content >"$own" && digest "$own" >"$DIR/after.$1" && take_attributes "$own" "${FILE_CHANGE[mode]}" || return
    # Made in a private folder first: root must not follow a link that somebody plants here.
    cp --preserve=all --remove-destination -- "$own" "$DRAFT" && rm -- "$own" && sync -- "$DRAFT" "${TARGET%/*}" "$DIR"/{before,after}."$1"
}

make_folder() { # PATH: owned as its parent is
    [[ -d $1 ]] && return
    make_folder "${1%/*}" && mkdir -m 755 -- "$1" && { ((EUID != 0)) || chown -h --reference="${1%/*}" -- "$1"; }
}

take_attributes() { # FILE MODE_IF_NEW
    if [[ -e $TARGET ]]; then
        cp --attributes-only --preserve=all --no-preserve=timestamps -- "$TARGET" "$1" &&
            [[ $(stat -c '%u %g %a' -- "$1") == "$(stat -c '%u %g %a' -- "$TARGET")" ]]
    else
        chmod "$2" -- "$1" && { ((EUID != 0)) || chown --reference="${TARGET%/*}" -- "$1"; }
    fi
}

is_as_prepared() { # N
    [[ $(digest "$TARGET") == "$(<"$DIR/before.$1")" ]] || cut_short changed "$TARGET"
}

# Somebody may have edited the file since it was prepared or written. Their text stays beside it.
keep_edit() { # N
    local kept=$TARGET.edited-${DIR##*/}
    [[ -e $TARGET && " $(<"$DIR/before.$1") $(<"$DIR/after.$1") " != *" $(digest "$TARGET") "* ]] || return 0
    { ln -f -- "$TARGET" "$kept" || cp --preserve=all -- "$TARGET" "$kept"; } && event edit-kept "$kept"
}

apply_file() { # N
    keep_edit "$1" || return
    if [[ -n ${FILE_CHANGE[remove]} ]]; then rm -f -- "$TARGET"; else mv -fT -- "$DRAFT" "$TARGET"; fi
}

apply_for_trial() { # N
    [[ ${FILE_CHANGE[when]} == passed ]] || apply_file "$1"
}

apply_for_good() { # N
    case ${FILE_CHANGE[when]} in
    passed) apply_file "$1" ;;
    trial) put_back "$1" ;;
    esac
}

put_back() { # N
    [[ $BACKUP -ef $TARGET || ! -e $BACKUP && ! -e $DIR/created.$1 ]] || keep_edit "$1"
    if [[ -e $DIR/created.$1 ]]; then
        rm -f -- "$TARGET"
    elif [[ -e $BACKUP && ! $BACKUP -ef $TARGET ]]; then
        mv -fT -- "$BACKUP" "$TARGET"
    fi
}

sync_folder() { # N: so that a power cut does not take back a rename
    [[ ! -d ${TARGET%/*} ]] || timeout -k 1 20 sync -- "${TARGET%/*}"
}

clear_away() { # N
    rm -f -- "$DRAFT" "$BACKUP" "$DIR/content.$1"
    [[ ${TARGET%/*} != *.service.d ]] || rmdir -- "${TARGET%/*}" 2>/dev/null
    return 0
}

keep_original() { # N: for a rollback, with the digest that the file will have
    [[ ! -e $TARGET ]] || cat -- "$TARGET" >"$DIR/receipt/original.$1" || return
    printf %s "$TARGET" >"$DIR/receipt/path.$1" && digest "$DRAFT" >"$DIR/receipt/after.$1"
}
