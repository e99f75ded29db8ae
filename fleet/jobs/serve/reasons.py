"""Why a shape was chosen, and why none could be."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.capacity.cards import CARDS
from fleet.capacity.fit import Fit
from fleet.capacity.hardware import on_nodes
from fleet.engines.launcher import option_name
from fleet.jobs.serve.sizing import MOST_SLOTS, USEFUL_CONTEXT, ShapeSearch
from fleet.quantities import format_mib, format_tokens
from fleet.records.serving import Choice
from fleet.records.shape import Shape

ASKED = "as asked"

_EXACT_CACHES = ("auto", "f16", "f32", "bf16", "bfloat16", "float16")
_FULL_HOST = 8
_MOST_HOSTS = 4
_OTHER_CARDS = ("H100", "H200", "MI300X", "B200", "MI355X")


def choices(search: ShapeSearch, fit: Fit) -> Iterator[Choice]:
    launcher, on_gpu = search.engine.launcher, fit.devices[0].is_gpu
    if on_gpu and fit.memory.splits_tensors:
        reason = ASKED if search.options.shape.tensor_parallel else _fewest(search, fit)
        yield choice("tensor parallel", fit.ranks, reason, "--tensor-parallel")
    if (nodes := search.options.nodes) > 1:
        stages = fit.shape.pipeline_parallel
        reason = "a stage on each host" if stages == nodes else "what --tensor-parallel leaves"
        reason = ASKED if search.options.pipeline_parallel else reason
        yield choice("pipeline", stages, reason, "--pipeline-parallel")
    if search.model.task != "generate" or search.options.task:
        reason = ASKED if search.options.task else "what the model's files show"
        yield choice("task", search.model.task, reason, "--task")
    yield _weights(search, fit)
    if "kv_type" in launcher.takes and not search.model.encoder:
        yield _cache(search, fit)
    yield _context(search, fit)
    if launcher.private_caches or search.pools_state:
        yield _slots(search, fit)
    if launcher.offloads and on_gpu:
        yield _offload(search, fit)


def choice(setting: str, value: object, reason: str, option: str, *, lossy: bool = False) -> Choice:
    return Choice(setting=setting, value=str(value), reason=reason, override=option, lossy=lossy)


def obstacle(search: ShapeSearch) -> str:
    """Why nothing fits, told of the likeliest attempt."""
    pool, options, title = search.pools[0], search.options, search.engine.title
    if not (quants := search.quantizations(pool)):
        wanted = search.fit(pool[:1], options.quant, None, search.contexts()[-1])
        stored = search.model.quantization.name
        return wanted.problem or f"{title} cannot turn {stored} into {options.quant} here"
    if not (counts := search.counts(pool)):
        ranks, stages = options.shape.tensor_parallel, options.pipeline_parallel
        asked = f"--tensor-parallel {ranks}" if ranks else f"--pipeline-parallel {stages}"
        return f"{asked} needs more than {len(pool) * options.nodes} GPUs"
    context, cache = search.contexts()[-1], search.cache_types(pool)[-1]
    fits = [search.fit(pool[:count], quants[-1], cache, context) for count in counts]
    legal = [fit for fit in fits if not fit.problem]
    if not legal:
        return str(fits[-1].problem)
    fit = legal[-1]
    place = fit.tightest
    needed = fit.footprint.devices[place].total + fit.margins[place]
    where = f"each of {len(fit.devices)} GPUs" if len(fit.devices) > 1 else fit.devices[0].name
    return (
        f"in {fit.model.quantization.name} with {format_tokens(context)} tokens it needs "
        f"{format_mib(needed)} of {where}, and {title} can have {format_mib(fit.ceilings[place])}"
    )


def would_fit(search: ShapeSearch, cards_on_host: int) -> list[str]:
    """Each suggestion has been searched in turn."""
    found = [*_other_options(search), *_more_cards(search, cards_on_host), *_more_hosts(search)]
    memory, model = search.engine.memory, search.model
    for name in memory.smaller_quantizations:
        smaller = memory.prepare(model, name)
        as_stored = replace(search, model=smaller, options=search.options.having(quant=None))
        if smaller.loaded_size < model.loaded_size and as_stored.best():
            return [*found, f"a {name} checkpoint of this model"]
    return found


def _other_options(search: ShapeSearch) -> Iterator[str]:
    options, context = search.options, search.options.shape.context_per_slot
    if context and (fit := search.asking(context_per_slot=None).best()):
        yield f"--context-length {min(fit.shape.context_per_slot, context)}"
    if options.quant and replace(search, options=options.having(quant=None)).best():
        yield "leaving out --quant"
    unset = {"gpu": False, "no_fp8_cache": False, **dict.fromkeys(Shape.model_fields)}
    for name in options.engine_specific:
        if name in unset and search.asking(**{name: unset[name]}).best():
            yield f"leaving out {option_name(name)}"


def _more_hosts(search: ShapeSearch) -> Iterator[str]:
    options = search.options
    by_default = not (options.shape.tensor_parallel or options.pipeline_parallel)
    if search.engine.launcher.managed_on_nodes and search.pools[0][0].is_gpu and by_default:
        for count in range(options.nodes + 1, _MOST_HOSTS + 1):
            if replace(search, options=options.having(hosts=("",) * count)).best():
                yield f"{count} such hosts, each given as --host"
                return


def _more_cards(search: ShapeSearch, cards_on_host: int) -> Iterator[str]:
    card, free = search.pools[0][0], len(search.pools[0])
    if not card.is_gpu:
        return
    whole = search.asking(gpu=True)
    fit = replace(whole, pools=((card,) * _FULL_HOST,)).best()
    if fit and (count := len(fit.devices) // search.options.nodes) > free:
        yield f"{count} free GPUs here" if count <= cards_on_host else f"{count} × {card.name}"
        return
    others = (known.device for known in CARDS if known.name in _OTHER_CARDS)
    for other in sorted(others, key=lambda device: device.total_mib) if not fit else ():
        usable = not whole.engine.memory.load_problem(replace(whole.model, classes=()), other)
        if usable and (fit := replace(whole, pools=((other,) * _FULL_HOST,)).best()):
            yield f"{len(fit.devices)} × {other.name}"
            return


def _fewest(search: ShapeSearch, fit: Fit) -> str:
    goal = next(size for size in search.contexts() if size <= fit.shape.context_per_slot)
    reason = f"the smallest that divides the model and leaves {format_tokens(goal)} tokens"
    nodes = fit.shape.nodes
    own = fit.devices[: len(fit.devices) // nodes]
    fewer = [count for count in search.counts(own) if count < len(own)]
    if not fewer:
        return reason
    less = fit.on_first(on_nodes(own, nodes), fewer[-1] * nodes)
    if less.problem:
        return f"{reason}; {less.problem}"
    left = less.largest_context()
    short = f"leave {format_tokens(left)}" if left else "not hold the weights"
    return f"{reason}; {less.ranks} would {short}"


def _weights(search: ShapeSearch, fit: Fit) -> Choice:
    stored, online = search.model.quantization.name, fit.shape.quantization
    reason = "as the model is stored"
    if online:
        why = ASKED if search.options.quant else f"{stored} does not fit"
        reason = f"{why}; the {stored} weights are rounded as they load"
    loaded = fit.model.quantization.name
    return choice("quantization", loaded, reason, "--quant", lossy=bool(online))


def _cache(search: ShapeSearch, fit: Fit) -> Choice:
    kv_type = str(fit.shape.kv_type)
    lossy = not set(kv_type.split("/")) <= set(_EXACT_CACHES)
    first = fit.memory.kv_type(fit.model, search.cache_types(fit.devices)[0])
    if search.options.shape.kv_type or search.options.extras.no_fp8_cache:
        reason = ASKED
    elif not lossy:
        reason = "full precision fits"
    elif first == kv_type:
        reason = f"what {search.engine.title} runs this kind of checkpoint with"
    else:
        left = fit.having(kv_type=first).largest_context()
        reason = f"{first} would leave {format_tokens(left) if left else 'no'} tokens"
    return choice("KV cache", kv_type, reason, "--kv-type", lossy=lossy)


def _context(search: ShapeSearch, fit: Fit) -> Choice:
    context, reason = fit.shape.context_per_slot, "the longest that fits"
    if search.options.shape.context_per_slot:
        reason = ASKED
    elif context == search.model.context_limit:
        reason = "the model's limit, which fits"
    elif search.model.task != "generate":
        reason = "a longer input needs a larger batch, and so more memory"
    elif context == USEFUL_CONTEXT and not search.model.context_limit:
        reason = "the model states no limit"
    elif context == USEFUL_CONTEXT and not fit.devices[0].is_gpu:
        reason = "a longer one would take memory that the host shares"
    return choice("context", format_tokens(context), reason, "--context-length")


def _slots(search: ShapeSearch, fit: Fit) -> Choice:
    reason = f"as many whole contexts as fit, up to {MOST_SLOTS}"
    if search.options.shape.slots:
        reason = ASKED
    elif search.pools_state:
        reason = "each sequence has recurrent state, which is reserved for all of them"
    elif not (fit.devices[0].is_gpu or search.options.extras.batch):
        reason = "a CPU has no time to share"
    return choice("slots", fit.shape.slots, reason, "--slots")


def _offload(search: ShapeSearch, fit: Fit) -> Choice:
    shape, layers = fit.shape, len(fit.model.layers) + 1
    value, reason = "all layers", "the whole model fits"
    if shape.cpu_moe or shape.gpu_layers is not None:
        value = f"{min(shape.gpu_layers or 0, layers)} of {layers} layers"
        if shape.cpu_moe:
            value = f"all but {shape.cpu_moe} layers' experts"
        why = "no more fit" if search.options.shape.gpu_layers is None else ASKED
        reason = f"{why}; {format_mib(fit.footprint.host.total)} stay in main memory, which is slow"
    return choice("on GPU", value, reason, "--gpu-layers")
