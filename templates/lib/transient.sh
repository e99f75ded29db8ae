# How a transient unit runs one of fleet's programs. systemd expands $ and % on a command line, and
# after a reload it reads the line back with each $ escaped. So the line has neither, and the
# program's path travels in the environment.

READ_PROGRAM='source <(printenv FLEET_PROGRAM)'

transient_unit() { # PROGRAM OPTION... -- ARGUMENT...: the options are systemd-run's
    local program=$1 options=()
    while shift && [[ $1 != -- ]]; do options+=("$1"); done
    timeout -k 1 30 systemd-run --quiet --collect "${options[@]}" \
        "--setenv=FLEET_PROGRAM=exec ${BASH@Q} ${program@Q} \"\$@\"" "$BASH" -c "$READ_PROGRAM" bash "${@:2}"
}
