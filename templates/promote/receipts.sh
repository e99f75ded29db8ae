# The promotions that could be undone. STATES are the folders to look in; by default, this account's.
#% include "lib/files.sh"
#% include "lib/windows.sh"

describe_promotion() { # FOLDER: its receipt, then "AFTER NOW kept|new" for each file
    local after
    head -n 1 -- "$1/receipt.json" && echo
    for after in "$1"/after.*; do
        echo "$(<"$after") $(digest "$(<"$1/path.${after##*.}")") $([[ -e $1/original.${after##*.} ]] && echo kept || echo new)"
    done
}

main() {
    local state folder
    for state in "${STATES[@]:-$USER_STATE}"; do
        for folder in "$state"/promotions/*; do
            [[ -r $folder/receipt.json && $folder != *.pending ]] && section "promotion $folder" describe_promotion "$folder"
        done
    done
    return 0
}
