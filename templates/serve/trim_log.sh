# Past 64 MiB, cuts the log $1 to its first MiB, which has the boot, and its last 8.
# The server appends, so it can be cut in place. Each line is one command for sh.
[ "$(stat -c %s -- "$1" 2>/dev/null || echo 0)" -gt 67108864 ] || exit 0
tail -c 8M -- "$1" | { read -r _ && cat; } >"$1.end"
truncate -s 1M -- "$1" && printf '\n[...]\n' | cat - "$1.end" >>"$1"
rm -f -- "$1.end"
