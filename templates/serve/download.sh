# Fetches a repository's files into the hub's usual cache on this host; see fleet.jobs.serve.download.
# The worker outlives each call, and ends when nobody has asked after it for a while.
#% include "lib/http.sh"

LANES=4
PATIENCE_S=30
ATTEMPTS=5

find_cache() { # sets REPOSITORY and WORK
    local home=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
    REPOSITORY=${MODELS_DIR:-${HF_HUB_CACHE:-$home/hub}}/$FOLDER_NAME
    WORK=$REPOSITORY/.fleet
}

size_of() { # FILE
    stat -L -c %s -- "$1" 2>/dev/null || echo -1
}

has_blob() { # N
    (($(size_of "$REPOSITORY/blobs/${DIGESTS[$1]}") == SIZES[$1]))
}

is_intact() { # N FILE: a large file is named by its SHA-256, a small one as git names it
    local sum
    if ((${#DIGESTS[$1]} == 64)); then
        sum=$(sha256sum <"$2")
    else
        sum=$({ printf 'blob %d\0' "${SIZES[$1]}" && cat -- "$2"; } | sha1sum)
    fi
    [[ $sum == "${DIGESTS[$1]} "* ]]
}

sit_out_limit() { # HEADERS of a 429, as a file: waits as long as they ask; fails where that is too long
    local headers seconds=5 after='retry-after: *([0-9]{1,9})[[:space:]]' reset='ratelimit:[^[:cntrl:]]*; *r=0 *; *t=([0-9]{1,9})'
    headers=$(<"$1")
    [[ ${headers,,} =~ $after || ${headers,,} =~ $reset ]] && seconds=$((10#${BASH_REMATCH[1]}))
    ((seconds <= LONGEST_WAIT_S)) || { said+=", and it asks for a wait of $seconds s" && return 1; }
    touch --date="$((seconds + 1)) seconds" -- "$WORK/paused"
    sleep $((seconds + 1))
}

fetch_blob() { # N
    local part=$WORK/${DIGESTS[$1]} headers=$WORK/headers-$(($1 % LANES)) failures=0 pauses=0 had said=''
    : >>"$part" || return
    while had=$(size_of "$part") && ((had < SIZES[$1])); do
        # The hub refuses an open range of a very large file, and curl sends none while it has nothing.
        said=$(curl -q --silent --show-error --fail --location --globoff --config <(key_option) \
            --connect-timeout 30 --speed-limit 1024 --speed-time 60 --continue-at "$had" \
            --header "Range: bytes=$had-$((had + PIECE < SIZES[$1] ? had + PIECE - 1 : SIZES[$1] - 1))" \
            --dump-header "$headers" --output "$part" --url "${URLS[$1]}" 2>&1)
        # 33: this server cannot resume.
        (($? == 33)) && : >"$part"
        (($(size_of "$part") > had)) && [[ $said != *'(33)'* ]] && pauses=0 && continue
        if [[ $said == *'error: 429'* ]]; then
            ((++pauses < ATTEMPTS)) && sit_out_limit "$headers" && continue
        else
            ((++failures < ATTEMPTS)) && [[ $said != *'error: 40'* ]] && sleep "$failures" && continue
        fi
        echo "${NAMES[$1]}: ${said:-the server sent too little}"
        return 1
    done
    is_intact "$1" "$part" && mv -fT -- "$part" "$REPOSITORY/blobs/${DIGESTS[$1]}" && return
    rm -f -- "$part"
    echo "${NAMES[$1]}: what arrived does not match the hub's checksum"
    return 1
}

lane() { # N
    local i
    for ((i = $1; i < ${#DIGESTS[@]}; i += LANES)); do
        has_blob "$i" || fetch_blob "$i" || return
    done
}

link_files() { # LINKS: NAME TARGET, repeated
    local i link
    for ((i = 0; i < ${#LINKS[@]}; i += 2)); do
        link=$REPOSITORY/snapshots/$COMMIT/${LINKS[i]}
        [[ -e $link ]] || { mkdir -p -- "${link%/*}" && ln -sfnT -- "${LINKS[i + 1]}" "$link"; } || return
    done
}

is_wanted() {
    (($(date +%s) - $(stat -c %Y -- "$WORK/wanted" 2>/dev/null || echo 0) < PATIENCE_S))
}

work() { # in a process group of its own
    local i group=$BASHPID
    set +m
    trap '' HUP
    for ((i = 0; i < LANES; i++)); do lane "$i" >>"$WORK/errors" 2>&1 & done
    while [[ -n $(jobs -pr) ]]; do
        is_wanted && [[ ! -s $WORK/errors ]] || kill -- "-$group"
        sleep 0.1
    done
}

report() {
    local i held=0 missing=0 unlinked=0 folder=$REPOSITORY size
    for i in "${!DIGESTS[@]}"; do
        has_blob "$i" && ((held += SIZES[i], 1)) && continue
        size=$(size_of "$WORK/${DIGESTS[i]}")
        ((missing++, held += size > 0 ? size : 0))
    done
    for ((i = 0; i < ${#LINKS[@]}; i += 2)); do
        [[ -e $REPOSITORY/snapshots/$COMMIT/${LINKS[i]} ]] || ((unlinked++))
    done
    until [[ -d $folder ]]; do folder=$(dirname -- "$folder"); done
    printf '%s\n' "held=$held" "missing=$missing" "unlinked=$unlinked" \
        "paused=$(($(stat -c %Y -- "$WORK/paused" 2>/dev/null || echo 0) > $(date +%s)))" \
        "free=$(df --block-size=1 --output=avail -- "$folder" | tail -n 1)"
}

advance() { # starts the worker unless one runs, and waits a moment for it
    mkdir -p -- "$WORK" "$REPOSITORY/blobs" && touch -- "$WORK/wanted" && exec 8>>"$WORK/lock" || return
    if flock --nonblock 8; then
        [[ -z $FIRST ]] || : >"$WORK/errors"
        set -m
        if [[ ! -s $WORK/errors ]]; then
            work </dev/null >/dev/null 2>&1 &
        fi
        set +m
    fi
    exec 8>&-
    flock --wait 2 "$WORK/lock" true || return 0
    [[ -s $WORK/errors ]] && head -n 1 -- "$WORK/errors" && return 1
    [[ $(report) != *missing=0* ]] || link_files
}

main() {
    API_KEY=$TOKEN
    find_cache
    case $ACTION in
    advance) section advance advance ;;
    cancel) rm -f -- "$WORK/wanted" ;;
    esac
    section folder printf %s "$REPOSITORY/snapshots/$COMMIT"
    section report report
}
