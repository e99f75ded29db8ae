# Whether ranks have met. Each keeps a connection to the first one's MASTER_PORT for as long as it
# lives. ADDRESSES has every rank's, and RANK is this host's.

has_link() { # RANK
    local address port a b c d pattern
    IFS=. read -r a b c d <<<"${ADDRESSES[$1]}"
    printf -v address %02X "$d" "$c" "$b" "$a"
    printf -v port %04X "$MASTER_PORT"
    if (($1)); then pattern=":$port [0-9A-F]*$address:.... 01 "; else pattern="$address:$port 01 "; fi
    # The kernel may skip a line while other connections come and go.
    grep -qsE -e "$pattern" /proc/net/tcp{,6} /proc/net/tcp{,6} /proc/net/tcp{,6}
}
