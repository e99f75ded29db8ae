# Further questions to the server at URL, within BUDGET; see fleet.service.questions.
#% include "service/all.sh"
#% include "service/server.sh"

main() {
    local pids PREFIX=''
    clock
    DEADLINE=$((NOW + BUDGET))
    mapfile -t pids < <(runtime pids)
    find_api_key "${pids[@]}" || guess_api_key
    put_questions "${pids[@]}"
}
