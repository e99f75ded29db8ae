# Says what TARGET is, and gives the sizes of the model files in it or beside it.

absolute() {
    case $TARGET in
    /*) printf '%s' "$TARGET" ;;
    \~ | \~/*) printf '%s' "$HOME${TARGET:1}" ;;
    *) printf '%s' "${CWD:-$HOME}/$TARGET" ;;
    esac
}

list_files() { # FOLDER [FILE]
    local suffix file files=("${@:2}")
    for suffix in "${SUFFIXES[@]}"; do
        for file in "$1"/*"$suffix"; do
            [[ -f $file ]] && files+=("$file")
        done
    done
    ((${#files[@]} == 0)) || stat -L --printf '%s %n\0' -- "${files[@]}" 2>/dev/null
}

main() {
    local path
    path=$(absolute)
    if [[ -d $path ]]; then
        section target printf '%s\0' folder "$path"
        section files list_files "$path"
    elif [[ -f $path ]]; then
        section target printf '%s\0' file "$path"
        section files list_files "${path%/*}" "$path"
    elif [[ -e $path ]]; then
        section target printf '%s\0' other "$path"
    fi
}
