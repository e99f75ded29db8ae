# From a server's log to its requests. Only numbers come out, so no user's text can.
#
# CLOCK says where a line has its time: `journal` (journalctl -o short-unix), `dated` (an ISO date
# first, as `docker logs --timestamps` writes), `elapsed` (llama.cpp's own stamp) or nowhere. For
# `elapsed`, ORIGINS holds the time at which the server started: first for the lines before any
# "listening on", then for those from each of them on. MODEL_NAMES are a router's models, one a line.

# grep is many times as fast as awk, so it picks the lines of each format first.
declare -gA REQUEST_LINES=(
    [llamacpp]='eval time =|\| (stop processing|processing task|new prompt,|input truncated|slot context shift|forcing full)|cancel task, |send_error: |got exception: |nauthorized: Inv|request: POST .* [45][0-9][0-9].?$|cache update took [0-9]{3}| on port [0-9]|listening on http'
    [arrivals]=': Chat format: '
    [ollama]='\[GIN\] .*POST|msg="(truncating input prompt|loading cache slot|server config)"'
    [llamaswap]='\] Request [^ ]+ "POST '
)
# shellcheck disable=SC2089 # The quotes are awk's.
READ_REQUESTS='
#% include "traffic/lines.awk"
#% include "traffic/llamacpp.awk"
#% include "traffic/ollama.awk"
#% include "traffic/llamaswap.awk"
'
PRINT_REQUESTS='
#% include "traffic/print.awk"
'

read_requests() { # PROGRAM FORMAT...: filters a log through an awk program that defines emit()
    local format patterns=() awk
    for format in "${@:2}"; do patterns+=(-e "${REQUEST_LINES[$format]}"); done
    # Without times, only this line shows that nobody was waiting for a slot.
    [[ -n ${CLOCK:-} ]] || patterns+=(-e 'all slots are idle')
    awk=$(type -P mawk || echo awk)
    LC_ALL=C grep -aE "${patterns[@]}" |
        LC_ALL=C CLOCK=${CLOCK:-} ORIGINS=${ORIGINS:-} MODEL_NAMES=${MODEL_NAMES:-} ZONE=$(date +%z) "$awk" "$READ_REQUESTS$1"
    return "${PIPESTATUS[1]}"
}

# Prints a line for each request that has ended, with `-` for what the log does not say:
#   ARRIVAL OUTCOME PROMPT CACHED OUTPUT PREFILL_MS DECODE_MS TOTAL_MS SLOT AT_ONCE OWN MODEL
# OUTCOME is ok, truncated, too_long, invalid (another 4xx), error, cancelled or unauthorized.
# PROMPT includes CACHED. DECODE_MS covers OUTPUT - 1 tokens. AT_ONCE counts the busy slots as it began,
# its own included. OWN is 1 for the shape of fleet's own proof or audit. MODEL is a line's number in
# MODEL_NAMES, or 0.
request_lines() { # FORMAT...: filters a log, or any part of one
    read_requests "$PRINT_REQUESTS" "$@"
}
