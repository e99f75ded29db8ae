# Prints a range of each of FILES.

read_range() { # FILE OFFSET LENGTH
    LC_ALL=C dd if="$1" skip="$2" count="$3" bs=1M iflag=skip_bytes,count_bytes,fullblock status=none
}

main() {
    local index
    for index in "${!FILES[@]}"; do
        section "span-$index" read_range "${FILES[index]}" "${OFFSETS[index]}" "${LENGTHS[index]}"
    done
}
