"""Every stated limit, from the constant that enforces it."""

from fleet.host.pool import MAX_PARALLEL
from fleet.inventory import names, reader, schema, tree, workload
from fleet.jobs.census import window
from fleet.jobs.operate.logs import MOST_LINES
from fleet.jobs.options import MAX_BAKE_S
from fleet.jobs.serve.job import MOST_HOSTS
from fleet.jobs.serve.options import MOST_WORDS
from fleet.jobs.tune import options as tune
from fleet.measure import load, load_file
from fleet.measure.probes.command import MAX_METRICS
from fleet.measure.traffic import log as traffic_log
from fleet.measure.traffic import samples
from fleet.models import cursor, folder, gguf_header
from fleet.quantities import MIB, MOST_DEVICES, MOST_LAYERS
from fleet.service.capture import MAX_FILES
from fleet.window import actions, history

LIMITS = {
    "An inventory, MiB": reader.MAX_BYTES // MIB,
    "Its nesting": tree.MAX_DEPTH,
    "Its values, with aliases expanded": tree.MAX_VALUES,
    "Its hosts": schema.MAX_HOSTS,
    "Characters of a name": names.MAX_NAME,
    "Characters of a value": names.MAX_VALUE,
    "Hosts at a time": MAX_PARALLEL,
    "Scripts and env files of a service": MAX_FILES,
    "Arms of a service or a window": names.MAX_ARMS,
    "Keys of an arm": names.MAX_ARM_KEYS,
    "An arm's log, MiB, after which the arm is ended": window.MAX_LOG_BYTES // MIB,
    "Keys of a tune's `--vary`": tune.MAX_VARIED,
    "Values of each": tune.MAX_VALUES,
    "A tune's `--budget`, seconds": tune.MAX_BUDGET_S,
    "Metrics from your `command`": MAX_METRICS,
    "Streams of a load; in an open loop, a request past this fails": workload.MAX_STREAMS,
    "Levels of a load": workload.MAX_LEVELS,
    "Requests of a level, and lines of its `file`": workload.MAX_REQUESTS,
    "Input tokens of a level": load.MAX_INPUT_IN_A_LEVEL,
    "Seconds of a level": workload.MAX_DURATION_S,
    "Requests a second in an open loop": workload.MAX_RATE,
    "Input tokens of a request": workload.MAX_INPUT_TOKENS,
    "Output tokens of a request": workload.MAX_OUTPUT_TOKENS,
    "Output tokens of all levels": load.MAX_OUTPUT_IN_ALL,
    "Requests of a replay": load.MAX_REPLAYED,
    "A replay's `speed`": workload.MAX_SPEED,
    "A load's `file` or `trace`, MiB": load_file.MAX_BYTES // MIB,
    "Layers of a model": MOST_LAYERS,
    "Tensors of a GGUF or apr file": gguf_header.MOST_TENSORS,
    "Its header, MiB": cursor.HEADER_LIMIT // MIB,
    "Keys of a GGUF": gguf_header.MOST_KEYS,
    "Strings of a GGUF": gguf_header.MOST_STRINGS,
    "A config, an index or a safetensors header, MiB": folder.JSON_LIMIT // MIB,
    "Values in one of those": folder.MOST_VALUES,
    "Cards of `--hardware`": MOST_DEVICES,
    "Hosts of one served model": MOST_HOSTS,
    "Words of `--engine-args`": MOST_WORDS,
    "Seconds of a bake": MAX_BAKE_S,
    "Lines of `logs`": MOST_LINES,
    "Seconds for which `traffic` reads a log": traffic_log.READ_TIMEOUT_S,
    "Days for which audits' samples of traffic are kept": samples.KEPT_DAYS,
    "A host's history, MiB, past which its oldest jobs go": history.MAX_HISTORY_MIB,
    "Lines of one diff in it": history.MAX_DIFF_LINES,
    "Records of runs on a host, MiB, past which the oldest go": actions.MAX_RUNS_MIB,
}
