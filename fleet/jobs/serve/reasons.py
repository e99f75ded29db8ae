"""Why a shape was chosen, and why none could be."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.capacity.cards import CARDS
from fleet.capacity.fit import Fit
from fleet.engines.launcher import option_name
from fleet.jobs.serve.sizing import MOST_SLOTS, USEFUL_CONTEXT, Search
from fleet.quantities import format_mib, format_tokens
from fleet.records.serving import Choice

ASKED = "as asked"

_EXACT_CACHES = ("auto", "f16", "f32", "bf16", "bfloat16", "float16")
_FULL_HOST = 8
_OTHER_CARDS = ("H100", "H200", "MI300X", "B200", "MI355X")


def choices(search: Search, fit: Fit) -> Iterator[Choice]:
    launcher = search.engine.launcher
    if fit.devices[0].is_gpu and fit.memory.splits_tensors:
        yield Choice(
            setting="tensor parallel",
            value=str(len(fit.devices)),
            reason=ASKED if search.order.switches.tensor_parallel else _fewest(search, fit),
            override="--tensor-parallel",
        )
    yield _weights(search, fit)
    if "kv_type" in launcher.takes:
        yield _cache(search, fit)
    yield _context(search, fit)
    if launcher.private_caches:
        yield _slots(search, fit)
    if launcher.offloads and fit.devices[0].is_gpu:
        yield _offload(search, fit)


def obstacle(search: Search) -> str:
    """Why nothing fits, told of the likeliest attempt."""
    pool, order, title = search.pools[0], search.order, search.engine.title
    if not (quants := search.quantizations(pool)):
        wanted = search.fit(pool[:1], order.quant, None, search.contexts()[-1])
        stored = search.model.quantization.name
        return search.problem(wanted) or f"{title} cannot turn {stored} into {order.quant} here"
    if not (counts := search.counts(pool)):
        return (
            f"--tensor-parallel {order.switches.tensor_parallel} needs more than {len(pool)} GPUs"
        )
    context, cache = search.contexts()[-1], search.cache_types(pool)[-1]
    fits = [search.fit(pool[:count], quants[-1], cache, context) for count in counts]
    legal = [fit for fit in fits if not search.problem(fit)]
    if not legal:
        return str(search.problem(fits[-1]))
    fit = legal[-1]
    place = fit.tightest
    needed = fit.footprint.devices[place].total + fit.margins[place]
    where = f"each of {len(fit.devices)} GPUs" if len(fit.devices) > 1 else fit.devices[0].name
    return (
        f"in {fit.model.quantization.name} with {format_tokens(context)} tokens it needs "
        f"{format_mib(needed)} of {where}, and {title} can have {format_mib(fit.ceilings[place])}"
    )


def would_fit(search: Search, cards_on_host: int) -> list[str]:
    """Each suggestion has been searched in turn."""
    found = [*_other_options(search), *_more_cards(search, cards_on_host)]
    memory, model = search.engine.memory, search.model
    for name in memory.smaller_quantizations:
        smaller = memory.prepare(model, name)
        as_stored = replace(search, model=smaller, order=replace(search.order, quant=None))
        if smaller.loaded_size < model.loaded_size and as_stored.best():
            return [*found, f"a {name} checkpoint of this model"]
    return found


def _other_options(search: Search) -> Iterator[str]:
    order = search.order
    if order.context and (fit := replace(search, order=replace(order, context=None)).best()):
        yield f"--context-length {min(fit.request.context, order.context)}"
    if order.quant and replace(search, order=replace(order, quant=None)).best():
        yield "leaving out --quant"
    limits = ("tensor_parallel", "slots", "kv_type", "gpu_layers", "gpu_memory_utilization")
    for name in order.switches.given():
        unset = None if name in limits else False if name in ("gpu", "no_fp8_cache") else ...
        if unset is not ... and search.asking(**{name: unset}).best():
            yield f"leaving out {option_name(name)}"


def _more_cards(search: Search, cards_on_host: int) -> Iterator[str]:
    card, free = search.pools[0][0], len(search.pools[0])
    if not card.is_gpu:
        return
    whole = search.asking(gpu=True)
    fit = replace(whole, pools=((card,) * _FULL_HOST,)).best()
    if fit and len(fit.devices) > free:
        count = len(fit.devices)
        yield f"{count} free GPUs here" if count <= cards_on_host else f"{count} × {card.name}"
        return
    others = (known.device for known in CARDS if known.name in _OTHER_CARDS)
    for other in sorted(others, key=lambda device: device.total_mib) if not fit else ():
        usable = not whole.engine.memory.load_problem(replace(whole.model, classes=()), other)
        if usable and (fit := replace(whole, pools=((other,) * _FULL_HOST,)).best()):
            yield f"{len(fit.devices)} × {other.name}"
            return


def _fewest(search: Search, fit: Fit) -> str:
    goal = next(size for size in search.contexts() if size <= fit.request.context)
    reason = f"the smallest that divides the model and leaves {format_tokens(goal)} tokens"
    fewer = [count for count in search.counts(fit.devices) if count < len(fit.devices)]
    if not fewer:
        return reason
    less = replace(fit.having(tensor_parallel=fewer[-1]), devices=fit.devices[: fewer[-1]])
    if problem := search.problem(less):
        return f"{reason}; {problem}"
    left = less.largest_context()
    short = f"leave {format_tokens(left)}" if left else "not hold the weights"
    return f"{reason}; {fewer[-1]} would {short}"


def _weights(search: Search, fit: Fit) -> Choice:
    stored, online = search.model.quantization.name, fit.request.quantization
    reason = "as the model is stored"
    if online:
        why = ASKED if search.order.quant else f"{stored} does not fit"
        reason = f"{why}; the {stored} weights are rounded as they load"
    return Choice(
        setting="quantization",
        value=fit.model.quantization.name,
        reason=reason,
        override="--quant",
        lossy=bool(online),
    )


def _cache(search: Search, fit: Fit) -> Choice:
    kv_type = str(fit.request.kv_type)
    lossy = not set(kv_type.split("/")) <= set(_EXACT_CACHES)
    first = fit.memory.kv_type(fit.model, search.cache_types(fit.devices)[0])
    if search.order.switches.kv_type or search.order.switches.no_fp8_cache:
        reason = ASKED
    elif not lossy:
        reason = "full precision fits"
    elif first == kv_type:
        reason = f"what {search.engine.title} runs this kind of checkpoint with"
    else:
        left = fit.having(kv_type=first).largest_context()
        reason = f"{first} would leave {format_tokens(left) if left else 'no'} tokens"
    return Choice(
        setting="KV cache", value=kv_type, reason=reason, override="--kv-type", lossy=lossy
    )


def _context(search: Search, fit: Fit) -> Choice:
    context, reason = fit.request.context, "the longest that fits"
    if search.order.context:
        reason = ASKED
    elif context == search.model.context_limit:
        reason = "the model's limit, which fits"
    elif context == USEFUL_CONTEXT and not search.model.context_limit:
        reason = "the model states no limit"
    elif context == USEFUL_CONTEXT and not fit.devices[0].is_gpu:
        reason = "a longer one would take memory that the host shares"
    value = format_tokens(context)
    return Choice(setting="context", value=value, reason=reason, override="--context-length")


def _slots(search: Search, fit: Fit) -> Choice:
    switches = search.order.switches
    reason = f"as many whole contexts as fit, up to {MOST_SLOTS}"
    if switches.slots:
        reason = ASKED
    elif not (fit.devices[0].is_gpu or switches.batch):
        reason = "a CPU has no time to share"
    return Choice(setting="slots", value=str(fit.request.slots), reason=reason, override="--slots")


def _offload(search: Search, fit: Fit) -> Choice:
    request, layers = fit.request, len(fit.model.layers) + 1
    value, reason = "all layers", "the whole model fits"
    if request.host_experts or request.gpu_layers is not None:
        value = f"{min(request.gpu_layers or 0, layers)} of {layers} layers"
        if request.host_experts:
            value = f"all but {request.host_experts} layers' experts"
        why = "no more fit" if search.order.switches.gpu_layers is None else ASKED
        reason = f"{why}; {format_mib(fit.footprint.host.total)} stay in main memory, which is slow"
    return Choice(setting="on GPU", value=value, reason=reason, override="--gpu-layers")
