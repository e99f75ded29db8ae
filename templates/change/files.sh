# Replacing files so that it can always be undone. Each draft and each backup lies beside its file,
# so that a change and its undoing are renames, which a full disk allows.
# FILE_N is from fleet.host.window.change: PATH DIGEST_BEFORE MODE, then its pieces.

locate() { # N: sets TARGET, DRAFT and BACKUP
    local -n file=FILE_$1
    TARGET=$(realpath -m -- "${file[0]}")
    DRAFT=${TARGET%/*}/.fleet-${DIR##*/}-$1.new BACKUP=${TARGET%/*}/.fleet-${DIR##*/}-$1.old
}

assemble() { # PIECE...: each is a kind and its arguments
    while (($#)); do
        case $1 in
        text) printf %s "$2" ;;
        lines) sed -n "$2p" -- "$TARGET" ;;
        copy) cat -- "$2" ;;
        word) unit_word "${EXEC_START[$2]}" ;;
        esac || return
        shift 2
    done
}

unit_word() { # WORD: quoted for ExecStart=, where its variables still expand
    local word=${1//\\/\\\\}
    word=${word//\"/\\\"} word=${word//%/%%} word=${word//$'\n'/\\n}
    printf '"%s"' "$word"
}

prepare_file() { # N
    local -n entry=FILE_$1
    local TARGET DRAFT BACKUP own=$DIR/content.$1
    locate "$1"
    [[ -z ${entry[1]} || $(digest "$TARGET") == "${entry[1]}" ]] || cut_short changed "$TARGET"
    if [[ -e $TARGET ]]; then
        ln -- "$TARGET" "$BACKUP" 2>/dev/null || cp --preserve=all -- "$TARGET" "$BACKUP" || return
    else
        make_folder "${TARGET%/*}" && : >"$DIR/created.$1" || return
    fi
    [[ ${entry[2]} != remove ]] || return 0
    assemble "${entry[@]:3}" >"$own" && take_attributes "$own" "${entry[2]}" || return
    # Made in a private folder first: root must not follow a link that somebody plants here.
    cp --preserve=all --remove-destination -- "$own" "$DRAFT" && rm -- "$own" && sync -- "$DRAFT" "${TARGET%/*}"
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

apply_file() { # N
    local -n entry=FILE_$1
    local TARGET DRAFT BACKUP
    locate "$1"
    if [[ ${entry[2]} == remove ]]; then rm -f -- "$TARGET"; else mv -fT -- "$DRAFT" "$TARGET"; fi
}

put_back() { # N
    local TARGET DRAFT BACKUP
    locate "$1"
    if [[ -e $DIR/created.$1 ]]; then
        rm -f -- "$TARGET"
    elif [[ -e $BACKUP && ! $BACKUP -ef $TARGET ]]; then
        mv -fT -- "$BACKUP" "$TARGET"
    fi
}

clear_away() { # N
    local TARGET DRAFT BACKUP
    locate "$1"
    rm -f -- "$DRAFT" "$BACKUP" "$DIR/content.$1"
    [[ ${TARGET%/*} != *.service.d ]] || rmdir -- "${TARGET%/*}" 2>/dev/null
    return 0
}

each_file() { # FUNCTION: fails if any did
    local i status=0
    for ((i = 0; i < FILES; i++)); do "$1" "$i" || status=1; done
    return "$status"
}

keep_original() { # N: for a rollback, with the digest that the file will have
    local TARGET DRAFT BACKUP
    locate "$1"
    [[ ! -e $TARGET ]] || cat -- "$TARGET" >"$RECEIPT.pending/original.$1" || return
    printf %s "$TARGET" >"$RECEIPT.pending/path.$1" && digest "$DRAFT" >"$RECEIPT.pending/after.$1"
}
