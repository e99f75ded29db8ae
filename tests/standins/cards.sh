# shellcheck shell=bash disable=SC2034
# Shared by the stand-in GPU tools. Everything that they print is synthetic.
#
# Their state is the folder `gpus` beside them, or $STANDIN_GPUS:
#   cards       lines of INDEX|NAME|ARCHITECTURE|TOTAL_MIB|RESERVED_MIB|IDLE_MIB|HIP_ID
#   used.N      card N's level in MiB, in place of IDLE_MIB, before processes; or N/A
#   procs/ANY   lines of INDEX PID MIB NAME. Each adds to its card's level. In a file named
#               live.*, a line counts only while its process exists.
#   temperature.N, errors.N, mig.N   one value each
#   hang        the tool never answers. If it holds `unkillable`, a child that is out of the
#               reach of `timeout` keeps the tool's output open until the file is removed.
#   fail        the tool prints this file and exits 9

STATE=${STANDIN_GPUS:-${BASH_SOURCE[0]%/*}/gpus}

wait_while_hung() {
    while [[ -e $STATE/hang ]] && ((SECONDS < 300)); do sleep 0.2; done
}

obey_faults() {
    if [[ -e $STATE/hang && $(<"$STATE/hang") == unkillable* ]]; then
        set -m
        wait_while_hung &
        set +m
    fi
    wait_while_hung
    if [[ -e $STATE/fail ]]; then
        cat "$STATE/fail"
        exit 9
    fi
}

setting() { # VARIABLE FILE DEFAULT
    local value=$3
    [[ -s $STATE/$2 ]] && read -r value <"$STATE/$2"
    printf -v "$1" %s "$value"
}

each_process() { # FUNCTION: calls it with PID MIB NAME for each process on card $INDEX
    local file card pid mib name
    for file in "$STATE"/procs/*; do
        [[ -f $file ]] || continue
        while read -r card pid mib name; do
            [[ $card == "$INDEX" && ($file != */live.* || -e /proc/$pid/exe) ]] && "$1" "$pid" "$mib" "$name"
        done <"$file"
    done
    return 0
}

add_to_level() { USED=$((USED + $2)); }

each_card() { # FUNCTION: calls it with the card in capital variables; COMMA precedes all but the first
    COMMA=''
    while IFS='|' read -r INDEX NAME ARCH TOTAL RESERVED IDLE HIP; do
        setting USED "used.$INDEX" "$IDLE"
        setting TEMPERATURE "temperature.$INDEX" 41
        setting ERRORS "errors.$INDEX" 0
        setting MIG "mig.$INDEX" Disabled
        FREE=N/A
        if [[ $USED != N/A ]]; then
            each_process add_to_level
            FREE=$((TOTAL - RESERVED - USED))
        fi
        printf -v BUS '0000:%02x:00.0' $((16 * INDEX + 5))
        printf -v UUID '%08x-5a5a-5a5a-5a5a-5a5a5a5a5a5a' "$INDEX"
        "$1"
        COMMA=,
    done <"$STATE/cards"
}
