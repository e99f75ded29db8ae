# Runs commands as the service's user, and identifies files. CHECK_N and FILES: fleet.service.run_checks.
#% include "service/all.sh"

run_check() { # FOLDER COUNT ARGUMENT... VARIABLE...
    local FOLDER=$1 ARGV ENVIRONMENT
    # A check needs no secret, so each stays a placeholder, off its command line.
    set -- "${@//"${ALIAS[0]:-/}"/"${ALIAS[1]:-/}"}"
    ARGV=("${@:3:$2}") ENVIRONMENT=("${@:3+$2}")
    timed "$CHECK_S" exec_launch timeout -k 2 "$CHECK_S" 2>&1 | head -c 1048576 | scrub
    return "${PIPESTATUS[0]}"
}

identify_program() { # FOLDER NAME PATH
    local program
    # shellcheck disable=SC2016 # For the inner shell.
    program=$("${VIEW[@]}" "$BASH" --norc -c 'cd -- "$1" && PATH=$3 type -P -- "$2"' - "$@") && identify_file "$1" "$program"
}

main() {
    local i CONFIG_NAME CONFIG_KEY HIDDEN
    load_service enter
    # A parser's complaint may quote a line of the config file that it read.
    for ((i = 0; i < ${#FILES[@]}; i += 2)); do read_config '' "${FILES[i]}" vllm --config "${FILES[i + 1]}"; done
    for ((i = 0; i < CHECKS; i++)); do
        local -n check=CHECK_$i
        section "check $i" run_check "${check[@]}"
    done
    for ((i = 0; i < ${#FILES[@]}; i += 2)); do
        section "file $((i / 2))" identify_file "${FILES[i]}" "${FILES[i + 1]//"${ALIAS[0]:-/}"/"${ALIAS[1]:-/}"}"
    done
    for ((i = 0; i < ${#PROGRAMS[@]}; i += 3)); do
        section "program $((i / 3))" identify_program "${PROGRAMS[@]:i:3}"
    done
    leave_service
}
