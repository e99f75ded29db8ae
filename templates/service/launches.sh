# The command that each of several launches comes to.
#% include "lib/all.sh"

main() {
    local i
    load_service
    load_values
    for ((i = 0; i < LAUNCHES; i++)); do
        local -n binaries=LAUNCH_${i}_COVER
        section "launch $i" report_launch "$i" "$DIRECT" "${binaries[@]}"
    done
}
