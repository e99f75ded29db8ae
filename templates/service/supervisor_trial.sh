# What supervisord would make of PROGRAM if FILE held NEW_TEXT, and whether it could update it alone.
#% include "service/all.sh"

main() {
    local TEXT
    load_service
    section obstacle why_no_update
    fill "$NEW_TEXT" || return 0
    read_program "$FILE" "$TEXT"
    section problem print_redacted "${PROPERTY[problem]:-}"
    DOLLAR='$$' section words print_redacted "${EXEC_START[@]}"
    section environment print_redacted "${BASE_ENVIRONMENT[@]}"
}
