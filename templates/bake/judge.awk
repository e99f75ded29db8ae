# Whether users are worse off since a change. It stands in single quotes, so it holds no apostrophe.
#
# Each line is PHASE SECONDS KIND VALUES. PHASE is `before` or `after` the change, or `noisy`: after it,
# while other work slowed the host. The kinds are:
#   request ...      a line of `request_lines`
#   metrics ...      a line of metrics.awk
#   own MS TOKENS    a request of the bake; MS is `-` unless it had the server to itself
#   context N        the tokens that a slot holds
#   model NAME       the name that the server gives its model
#   gap              what follows does not continue what came before
# It prints its memory, which the next run reads after the `before` lines and ahead of the news. So it
# can be run on a whole stream, or piece by piece. Lines that begin with `says` are for the caller.
#
# Each request is compared with those from before the change that were the most like it, and votes. The
# score is the sum of the votes, kept above zero (a CUSUM). ALLOWED is a slowdown that is expected.

BEGIN {
    SLOWER = 1.14     # a request votes for harm if it took this much longer than its peers
    SURE = 10         # the score that shows harm
    MOST = 14         # the highest score, so that a slow moment is soon forgotten
    LASTS_S = 20      # for how long harm must have lasted
    PEERS = 15
    PATIENCE = 40     # how many requests later one that ran beside others may still be judged
    JITTER_MS = 3     # of a request that is timed from outside
    LAUNCH_S = 100000
    DEPTH_FLOOR = 256 # tokens of context that cost less than the rest of a step does
    STALL_FLOOR = 3   # the same for tokens of other prompts, which are read between two steps
    WORK["alone"] = WORK["batch"] = "%.3g ms for each token that it generated, against %.3g"
    WORK["prefill"] = "%.3g ms for each token of a prompt, against %.3g"
    WORK["own"] = "%.0f ms for a request of fleet, against %.0f"
    allowed = 1 + ENVIRON["ALLOWED"]
}

$1 == "memory" { memory[$2] = $3; next }
$1 == "says" { next }
{ begin_phase($1 == "before" ? "before" : "after"); now = $2 }
$3 == "request" { read_request() }
$3 == "metrics" { read_metrics() }
$3 == "own" { read_own() }
$3 == "context" || $3 == "model" { fact[phase, $3] = $4; if (phase == "after") kept[$3] = $0 }
$3 == "gap" { end_sequence() }

END {
    for (key in memory) print "memory", key, memory[key]
    for (key in kept) print kept[key]
    for (i = 1; i <= rows && phase == "after"; i++)
        if (launch[i] > newest - 2 * PATIENCE) print (i in waiting ? "waiting" : "judged"), row_text[i]
    if (phase == "after" && last_metrics != "") print "judged", last_metrics
    for (series in WORK) if (memory[series ".score"] > doubt) doubt = memory[series ".score"]
    print "says compared", memory["compared"] + 0, memory["own.compared"] + 0, int(doubt)
    if ((size = usual_long_prompt())) print "says ask", size
    if (harm != "") print "says harm", harm
}

function begin_phase(name) {
    if (phase == "before" && name != phase) end_sequence()
    phase = name
}

function end_sequence() {
    split("", row_of); split("", waiting); split("", ended_since)
    rows = newest = 0
    last_metrics = ""
}

# Speed

# Not every log has times. So the clock of these lines is the number of launches, in units of LAUNCH_S.
function read_request(  i) {
    if (phase == "before") sampled_requests++
    if ($1 != "judged" && $1 != "waiting") count_request($5, $6, $7, $14)
    if ($13 == "-") return
    row_text[++rows] = substr($0, length($1) + 2)
    launch[rows] = $4 / LAUNCH_S
    row_of[launch[rows]] = rows
    last_launch[rows] = launch[rows] + int($11 / 1000 / LAUNCH_S)
    newest = greatest(newest, last_launch[rows])
    ended_first[rows] = ended_since[last_launch[rows]]++
    at_once[rows] = $13 + 0
    cached[rows] = $7 + 0
    fresh[rows] = $7 == "-" ? 0 : $6 - $7
    steps[rows] = $8 - 1
    depth[rows] = $6 + $8 / 2
    prefill_ms[rows] = $9
    decode_ms[rows] = $10
    if ($1 != "judged" && $1 != "noisy" && $14 == 0 && $10 != "-") waiting[rows] = 1
    for (i = rows > PATIENCE ? rows - PATIENCE : 1; i <= rows; i++) if ((i in waiting) && measure(i)) delete waiting[i]
}

# Fails until all that were launched during this request have ended. Their prompts stalled it.
function measure(i,  k, j, stalled, crowd, context, count) {
    for (k = launch[i]; k <= last_launch[i]; k++) {
        if (!(k in row_of)) return 0
        if (prefill_ms[j = row_of[k]] == "-") return 1
        if (j != i) stalled += prefill_ms[j]
        crowd += at_once[j]
    }
    crowd = (crowd + at_once[j] - ended_first[i]) / (last_launch[i] - launch[i] + 2)
    for (k = launch[i] - at_once[i] + 1; k <= last_launch[i]; k++) if (k in row_of) { context += depth[row_of[k]]; count++ }
    if (steps[i] >= 7 && stalled < 0.6 * decode_ms[i])
        sample(crowd == 1 ? "alone" : "batch", (decode_ms[i] - stalled) / steps[i], greatest(1, crowd), context / count + DEPTH_FLOOR, STALL_FLOOR)
    # A short prompt has more of the fixed cost in each token.
    if (crowd == 1 && fresh[i] >= 32)
        sample("prefill", prefill_ms[i] / fresh[i], 1 / fresh[i], cached[i] + fresh[i] / 2 + DEPTH_FLOOR, 1)
    return 1
}

function read_metrics(  was, seconds, made, read, crowd) {
    split(last_metrics, was, " ")
    last_metrics = substr($0, length($1) + 2)
    if ($1 == "judged") return
    if (phase == "before") {
        before_taken = $9 - before_own
        before_failed["4xx"] = $10
        before_failed["5xx"] = $11
    }
    if (!(3 in was) || $5 < was[4] || $9 < was[8]) return
    if (phase == "before") sampled_requests += $9 - was[8]
    else count_outcomes($9 - was[8], $11 - was[10] + (is_narrower() ? $10 - was[9] : 0))
    seconds = now - was[1]
    made = $5 - was[4]
    # Only a server that was busy at both ends is known to have been busy in between.
    if ($1 == "noisy" || seconds <= 0 || seconds > 5 || made < 8 || !$8 || !was[7] || $4 <= was[3]) return
    crowd = greatest(1, ($4 - was[3]) / seconds)
    # A prompt is counted once it has been read, but it fills the cache meanwhile.
    read = greatest($6 - was[5], $7 - was[6] - made) * (greatest(crowd, greatest($8, was[7])) - 1)
    sample("batch", 1000 * ($4 - was[3]) / made, crowd, ($7 + was[6]) / ($8 + was[7]) + DEPTH_FLOOR, read / made + STALL_FLOOR)
}

function read_own() {
    if (phase == "before") before_own++
    else if (last_metrics != "") memory["taken"]--
    if ($4 != "-" && $1 != "noisy") sample("own", $4, $5, 1, 1)
}

# Time grows at most in proportion to each of the loads A, B and C.
function sample(series, time, a, b, c,  n) {
    if (time <= 0) return
    if (phase == "after") return vote(series, time, log(a), log(b), log(c))
    if (series == "alone") sample("batch", time, a, b, c)
    n = series SUBSEP (++samples[series])
    old_time[n] = time; old_a[n] = log(a); old_b[n] = log(b); old_c[n] = log(c)
}

function vote(series, time, a, b, c,  peers, usual, limit, judged, weight, score) {
    if ((peers = find_peers(series, a, b, c)) < 3 || time <= JITTER_MS * (series == "own")) return
    usual = median(bound, peers)
    # The fewer the peers, and the more they vary, the less is known of their median.
    limit = usual * greatest(SLOWER, 1.08 * least(spread(bound, peers), spread(took, peers)))
    if (peers < 5 || (series == "batch" && sampled_requests < 3)) limit *= 1.1
    judged = (time - (series == "own" ? JITTER_MS : 0)) / allowed
    weight = (greatest(0, log(judged / limit)) + least(0, log(judged / SLOWER / usual))) / 0.08
    weight = greatest(-1, least(1, weight))
    # It is no good news that harder work took less than the most that it could have.
    if (weight < 0 && HARDER > 0.25) return
    if (series == "own") memory["own.compared"]++
    else memory["compared"]++
    if (!(score = memory[series ".score"])) {
        memory[series ".since"] = now
        memory[series ".first"] = memory["taken"] + 0
        memory[series ".new"] = memory[series ".old"] = memory[series ".count"] = 0
    }
    memory[series ".score"] = score = greatest(0, least(MOST, score + weight))
    memory[series ".new"] += log(time)
    memory[series ".old"] += log(usual)
    memory[series ".count"]++
    # In metrics, one long request gives many samples.
    if (series == "batch" && memory["taken"] - memory["batch.first"] < 5) return
    if (score >= SURE && weight > 0 && now - memory[series ".since"] >= LASTS_S) note_slowdown(series)
}

# Sets `took` to the times of the peers, `bound` to the longest that they could have taken for this work,
# and HARDER to the mean of what that adds, as a logarithm. Returns their number.
function find_peers(series, a, b, c,  i, j, n, more, far, found, distance, extra, time) {
    for (i = samples[series]; i > 0; i--) {
        n = series SUBSEP i
        more = greatest(0, a - old_a[n]) + greatest(0, b - old_b[n]) + greatest(0, c - old_c[n])
        far = 3 * more + old_a[n] - a + old_b[n] - b + old_c[n] - c
        if (found == PEERS && far >= distance[found]) continue
        for (j = found < PEERS ? ++found : found; j > 1 && distance[j - 1] > far; j--) {
            distance[j] = distance[j - 1]; extra[j] = extra[j - 1]; time[j] = time[j - 1]
        }
        distance[j] = far; extra[j] = more; time[j] = old_time[n]
    }
    while (found > 5 && distance[found] > distance[5] + 0.1) found--
    HARDER = 0
    for (i = 1; i <= found; i++) {
        HARDER += extra[i] / found
        insert(took, i, time[i])
        insert(bound, i, time[i] * exp(extra[i]))
    }
    return found
}

function insert(sorted, place, value) {
    for (; place > 1 && sorted[place - 1] > value; place--) sorted[place] = sorted[place - 1]
    sorted[place] = value
}

function median(sorted, count) {
    return (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
}

function spread(sorted, count) { # how far above their median the true one may lie
    return sorted[least(count, int(count / 2 + sqrt(count) + 0.5))] / median(sorted, count)
}

function note_slowdown(series,  count, new, old) {
    count = memory[series ".count"]
    new = exp(memory[series ".new"] / count)
    old = exp(memory[series ".old"] / count)
    note_harm(sprintf("it was %.0f%% slower: " WORK[series] " before on like work, in %d samples", 100 * (new / old - 1), new, old, count))
}

# Requests that are turned away. A wrong key is left out, since a new key is meant to turn the old one away.

function count_request(outcome, prompt, in_cache, is_own,  is_cut) {
    is_cut = outcome == "too_long" || (outcome == "truncated" && in_cache == "-")
    if (phase == "after" && is_cut) count_too_long(prompt)
    else if (phase == "after") count_outcomes(outcome == "ok" && !is_own, outcome == "error" || (outcome == "invalid" && is_narrower()))
    else if (outcome == "error") before_failed["5xx"]++
    else if (outcome == "invalid") before_failed["4xx"]++
    else if (is_cut && prompt != "-") shortest_refused = shortest_refused ? least(shortest_refused, prompt + 0) : prompt + 0
    else if (outcome == "ok" && !is_own) {
        prompts[++before_taken] = prompt + 0
        longest_taken = greatest(longest_taken, prompt + 0)
    }
}

function count_too_long(prompt,  old) {
    old = fact["before", "context"]
    if (prompt != "-" && shortest_refused && prompt + 0 >= shortest_refused) return
    if (prompt != "-" && prompt + 0 <= longest_taken)
        note_harm(sprintf("it had no room for a prompt of %d tokens, and had taken %d before", prompt, longest_taken))
    else if (has_less_context() && prompt + 0 < old && ++memory["too_long"] >= 3)
        note_harm(sprintf("it had no room for %d prompts: a slot holds %d tokens, and held %d before", memory["too_long"], fact["after", "context"], old))
}

# A fault of the change shows from its start, so this counts the whole bake. A test of two shares (G).
function count_outcomes(taken, failed,  old, new, old_all, new_all, evidence) {
    memory["taken"] += taken
    new = memory["failed"] += failed
    if (!failed) return
    old = before_failed["5xx"] + (is_narrower() ? before_failed["4xx"] : 0)
    old_all = old + before_taken
    new_all = new + greatest(0, memory["taken"])
    if (new < 5 || old_all < 5 || new / new_all < 0.2 + 1.5 * old / old_all) {
        delete memory["failing"]
        return
    }
    if (!("failing" in memory)) memory["failing"] = now
    evidence = 2 * (likelihood(new, new_all) + likelihood(old, old_all) - likelihood(new + old, new_all + old_all))
    if (evidence >= 16 && now - memory["failing"] >= LASTS_S)
        note_harm(sprintf("it failed %d of %d requests, against %d of %d before", new, new_all, old, old_all))
}

function likelihood(count, all) {
    return count && count < all ? count * log(count / all) + (all - count) * log(1 - count / all) : 0
}

function has_less_context() {
    return fact["after", "context"] && fact["after", "context"] < fact["before", "context"]
}

# A 4xx is usually the fault of a client, so it counts only where the change could be the cause.
function is_narrower() {
    return has_less_context() || fact["after", "model"] != fact["before", "model"]
}

function usual_long_prompt(  i, count, size) { # one that no longer fits, where one prompt in twenty was as long
    if (!has_less_context()) return 0
    for (i in prompts) if (prompts[i] >= fact["after", "context"]) {
        count++
        size = size ? least(size, prompts[i]) : prompts[i]
    }
    return count >= before_taken / 20 ? size : 0
}

function note_harm(words) {
    if (harm == "") harm = now " " words
}

function least(a, b) { return a < b ? a : b }
function greatest(a, b) { return a > b ? a : b }
