# What Compose makes of edited files. EDITED: path and text, repeated. They are written into a mirror
# of their folders, where every other file is a link, so that each relative path still leads somewhere.
# Of the service's own settings, only its command and the lines for KEYS leave the host.
#% include "service/all.sh"

mirror_folder() { # PATH: makes it a real folder under MIRROR, with a link to each of its files
    [[ -z $1 ]] || mirror_folder "${1%/*}" || return
    [[ ! -d $MIRROR$1 || -L $MIRROR$1 ]] || return 0
    rm -f -- "$MIRROR$1" && mkdir -- "$MIRROR$1" || return
    find "$1/" -mindepth 1 -maxdepth 1 -exec ln -s -t "$MIRROR$1" -- {} + 2>/dev/null
    return 0
}

use_mirror() {
    local i
    mirror_folder "$COMPOSE_DIR" || return
    for ((i = 0; i < ${#EDITED[@]}; i += 2)); do mirror_folder "${EDITED[i]%/*}" || return; done
    COMPOSE_DIR=$MIRROR$COMPOSE_DIR
    compose_options "${COMPOSE_FILES[@]/#/--file=$MIRROR}" "${COMPOSE_ENV_FILES[@]/#/--env-file=$MIRROR}"
}

write_edits() {
    local i TEXT
    for ((i = 0; i < ${#EDITED[@]}; i += 2)); do
        fill "${EDITED[i + 1]}" && rm -f -- "$MIRROR${EDITED[i]}" && printf %s "$TEXT" >"$MIRROR${EDITED[i]}" || return
    done
}

# Compose's own hash may leave env files out.
print_services() { # each one's name and a digest of its settings, for every profile that is valid
    local config name
    config=$(compose 20 --profile '*' config --format json 2>/dev/null) ||
        config=$(compose 20 config --format json 2>"$MIRROR.log") || { scrub <"$MIRROR.log"; return 1; }
    config=$(sed -n '/^  "services": {/,/^  }/p' <<<"$config")
    while read -r name; do
        echo "$name $(service_part "$name" <<<"$config" | sha256sum | cut -c 1-64)"
    done < <(sed -n 's/^    "\([^"]*\)": {.*/\1/p' <<<"$config")
}

print_values() { # SED_PROGRAM: the JSON strings that it prints of CONFIG, without their escapes
    local line words=()
    while IFS= read -r line; do
        printf -v line %b "${line//\\\"/\"}"
        words+=("$line")
    done < <(sed -nE "$1" <<<"$CONFIG")
    DOLLAR='$$' print_redacted "${words[@]}"
}

main() {
    local folder SAID MIRROR CONFIG key
    load_service
    compose_matches
    folder=$(mktemp -d) || return
    MIRROR=$folder/root
    if use_mirror && section before print_services && write_edits; then
        section after print_services
        CONFIG=$(compose 20 config --format json -- "$COMPOSE_SERVICE" 2>/dev/null | service_part "$COMPOSE_SERVICE")
        for key in entrypoint command; do
            section "$key" print_values "/^      \"$key\": \\[\$/,/^      ]/s/^        \"(.*)\",?\$/\\1/p"
        done
        section keys print_values "s/^ +\"($KEYS)\": \"(.*)\",?\$/\\1=\\2/p"
    fi
    rm -rf -- "$folder"
}
