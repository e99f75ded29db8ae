# shellcheck shell=bash disable=SC2154
# The floor of a window: the same stops, boots and requests, with no guard and no record.
# Prints the downtime, and the part of it that the arms' requests took.

await() { # PORT
    until curl -sf -o /dev/null "127.0.0.1:$1/health"; do sleep 0.04; done
}

printf '. ~/chat.env; PORT=%d LOG_FILE=~/floor.log\nexport LLAMA_LOG_VERBOSITY=4\n' "$SPARE" >~/floor.env
: >~/floor.times
began=$EPOCHREALTIME
"${SYSTEMCTL[@]}" stop "$UNIT"
for ((arm = 0; arm < ARMS; arm++)); do
    LAB_CHAT_ENV_FILE=~/floor.env ~/serve-chat.sh </dev/null &
    await "$SPARE"
    for ((i = 0; i < ${#REQUESTS[@]}; i += 3)); do
        curl -s -o /dev/null -w '%{time_total} ' ${REQUESTS[i + 2]:+--data-binary "${REQUESTS[i + 2]}"} \
            "127.0.0.1:$SPARE${REQUESTS[i + 1]}" >>~/floor.times
    done
    kill $! && wait $!
done
"${SYSTEMCTL[@]}" start "$UNIT"
await "$PORT"
curl -sf -o /dev/null --data-binary "$TOKEN" "127.0.0.1:$PORT/completion"
echo "$began $EPOCHREALTIME $(<~/floor.times)"
