# A line for each of FILES that two hosts can compare: its size, and a digest of three pieces of it.
# Reading all of a large model would take many minutes.

sample() { # FILE
    local size at
    size=$(stat -L -c %s -- "$1" 2>/dev/null) || { echo missing && return; }
    for at in 0 $((size / 2)) $((size > 262144 ? size - 262144 : 0)); do
        dd "if=$1" bs=256K count=1 iflag=skip_bytes,fullblock "skip=$at" status=none
    done | sha256sum | sed "s/ .*/ $size/"
}

sample_all() {
    local file
    for file in "${FILES[@]}"; do sample "$file"; done
}

main() {
    section samples sample_all
}
