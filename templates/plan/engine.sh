# Asks an installed engine about itself, and its sizing tool about a model. Neither loads weights.

# Prints the program's size and time, and then the tool beside it or on the PATH.
locate() {
    local found beside=
    if found=$(type -P -- "$PROGRAM"); then
        stat -L --printf '%s %Y\0' -- "$found"
        found=$(realpath -- "$found")
        beside=${found%/*}/$TOOL
    else
        printf '\0'
    fi
    [[ -f $beside && -x $beside ]] || beside=$(type -P -- "$TOOL")
    printf '%s\0' "$beside"
}

run() {
    timeout -k 5 "$LIMIT_S" env "${VARIABLES[@]}" "$@" </dev/null 2>&1 | tail -c 200000
}

main() {
    [[ -z $PROGRAM ]] || section found locate
    ((${#VERSION[@]} == 0)) || section version run "${VERSION[@]}"
    ((${#HELP[@]} == 0)) || section help run "${HELP[@]}"
    ((${#SIZING[@]} == 0)) || section sizing run "${SIZING[@]}"
}
