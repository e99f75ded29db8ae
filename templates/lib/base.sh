# Time. Deadlines count hundredths of a second since boot, which no clock change moves.

# Not exported: only bash's own matching and decimal point are meant.
LC_ALL=C

clock() { # sets NOW
    local uptime
    read -r uptime _ </proc/uptime
    NOW=$((10#${uptime/./}))
}

before() { # DEADLINE
    clock
    ((NOW < $1))
}

# A trap waits for a foreground child, but interrupts `wait`. Descriptor 9 is the window's lock.
in_background() { # COMMAND...
    "$@" 9>&- &
    wait $!
}

nap() { # SECONDS
    in_background sleep "$1"
}
