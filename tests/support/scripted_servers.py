"""Servers as formulas, for judging tune's search. All their figures are synthetic.

The knobs are the engines' own. A seed chooses production's mistakes, the settings that really are
best (often not those that the engine's module advises), and a memory cliff that the planner puts
up to a tenth too high.
"""

import itertools
import math
import random
from dataclasses import dataclass, replace
from functools import cached_property

from fleet.engines import engine_named
from fleet.engines.knobs import Server
from fleet.host.command import Command
from fleet.measure.gain import judge_turns
from fleet.measure.search import LOSING_RATIO, Search, Trial
from fleet.models.description import Layer, Model, Quantization

NOISE = 0.02
"""The standard deviation of one boot's score."""
LAYERS, CORES = 32, 16
_CACHE_BITS = {"q4_0": 4.5, "q8_0": 8.5, "f16": 16}


def model(layers=LAYERS, window=None, **more):
    shape = (Layer(heads=32, kv_heads=8, key_length=128, value_length=128, window=window),) * layers
    return Model("m", "gguf", "llama", shape, (), Quantization("Q4_K_M"), 4096, 32000, None, **more)


def knobs_of(engine, line, **facts):
    engine, command = engine_named(engine), Command(tuple(line.split()))
    return engine.knobs(Server(command, engine.commandline.read(command), **facts))


def _untraded(knobs):
    return tuple(replace(k, settings=tuple(s for s in k.settings if not s.trades)) for k in knobs)


@dataclass(frozen=True)
class Scripted:
    knobs: tuple
    speed: object
    memory: object
    """Each a function of every knob's label."""
    planned_room: float
    real_room: float

    def labels(self, point):
        return {knob.name: point.get(knob.name, knob.current) for knob in self.knobs}

    def allows(self, point):
        return self.memory(self.labels(point)) <= self.planned_room

    def truth(self, point):
        labels = self.labels(point)
        return self.speed(labels) if self.memory(labels) <= self.real_room else None

    def boot(self, point, chance):
        score = self.truth(point)
        noisy = score and score * math.exp(chance.gauss(0, NOISE))
        return Trial(point, noisy, no_fit=score is None)

    @cached_property
    def optimum(self):
        """By trying every point. Of a `fill` knob, the last setting that fits is the fastest."""
        fill = [knob for knob in self.knobs if knob.kind == "fill"]
        others = [knob for knob in self.knobs if knob.kind != "fill"]
        fills = [{k.name: label} for k in fill for label in reversed(k.labels)] or [{}]
        room, found = min(self.planned_room, self.real_room), []
        for labels in itertools.product(*(knob.labels for knob in others)):
            point = dict(zip((knob.name for knob in others), labels, strict=True))
            fitting = (point | more for more in fills if self.memory(point | more) <= room)
            found += itertools.islice(fitting, 1)
        return max(found, key=self.speed)

    def share_of_optimum(self, point):
        return (self.truth(point) or 0) / self.truth(self.optimum)

    def already_tuned(self):
        """The same server, with production at the optimum."""
        knobs = tuple(replace(knob, current=self.optimum[knob.name]) for knob in self.knobs)
        return replace(self, knobs=knobs)


def searched(server, chance):
    """The search once it is over, and the windows that it took."""
    trials, windows = [server.boot({}, chance)], 0
    while checked := Search(server.knobs, trials, server.allows).candidates():
        windows += 1
        while (point := Search(server.knobs, trials, server.allows).next()) in checked:
            trial, best = server.boot(point, chance), max(one.score or 0 for one in trials)
            ended_early = trial.score and 1 / trial.score > LOSING_RATIO / best
            trials.append(replace(trial, score=None) if ended_early else trial)
    return Search(server.knobs, trials, server.allows), windows


def confirmed(server, point, chance):
    """The verdict of production's and the winner's turns, and the boots that they took."""
    theirs, ours = [], []
    while point and (verdict := judge_turns(theirs, ours).verdict) == "go_on":
        theirs.append(server.boot({}, chance).score)
        ours.append(server.boot(point, chance).score)
    return verdict if point else "no_better", 2 * len(ours)


def _scripted(knobs, speed, memory, room, chance):
    knobs = _untraded(knobs)
    own = memory({knob.name: knob.current for knob in knobs})
    return Scripted(
        knobs, speed, memory, max(room, own), max(room * chance.uniform(0.9, 1.02), own)
    )


def _peak(value, best, cost):
    """A factor of time: 1 at the best value, and `cost` more for each doubling away from it."""
    return 1 + cost * abs(math.log2(int(value) / best))


def _llama(chance, *, gpus, experts=0):
    pick, uniform = chance.choice, chance.uniform
    streams, slots = pick((4, 8)), pick((1, 1, 2, 4))
    cache = pick(("f16", "f16", "q8_0", "q4_0"))
    flash = pick(("on", "off")) if cache == "f16" else "on"
    line = (
        f"llama-server -m m.gguf -np {slots} -c {8192 * slots} -ctk {cache} -ctv {cache} "
        f"-fa {flash} -ub {pick((128, 512, 512, 2048))} -t {pick((4, 8, 16, 32))} "
        f"-ngl {99 if gpus else 0} --n-cpu-moe {pick((24, 28, 32)) if experts else 0}"
    )
    usage = "--flash-attn [on|off|auto] --kv-unified --n-cpu-moe --spec-type ngram-mod"
    facts = {"gpus": gpus, "cpus": 2 * CORES, "cores": CORES, "streams": streams, "usage": usage}
    knobs = knobs_of("llamacpp", line, model=model(experts=experts), prompt_tokens=1024, **facts)
    on_cpu = experts or not gpus
    prompt_share, batching = uniform(0.2, 0.6), uniform(0.3, 0.7)
    best_threads, thread_cost = pick((8, 12, 16, 16)), uniform(0.2, 0.7) if on_cpu else 0
    best_micro = pick((1024, 2048, 4096) if experts else (256, 512, 512, 1024, 2048))
    micro_cost = uniform(0.3, 0.6) if experts else uniform(0.03, 0.2)
    no_flash = uniform(1.05, 1.4) if gpus else uniform(0.85, 1.2)
    unpacking, drafting, pooling = uniform(1, 1.3), uniform(0.8, 1.25), uniform(0.98, 1.05)
    smt = uniform(0.95, 1.1)

    def host_experts(labels):
        label = labels.get("on the GPU", f"all layers, experts of {LAYERS}")
        layers, _, placed = label.partition(" layers, experts of ")
        return 1 - int(placed) / LAYERS + (0 if layers == "all" else 1 - int(layers) / 34)

    def speed(labels):
        threads = _peak(labels.get("threads", CORES), best_threads, thread_cost)
        # A larger micro-batch brings a batch of its own size, unless that knob is turned too.
        batch = math.inf if labels["batch"] == "2048" else int(labels["batch"])
        read = _peak(min(int(labels["micro-batch"]), batch), best_micro, micro_cost)
        read *= smt if labels.get("prompt threads") == "32" else 1
        write = threads / min(int(labels["slots"]), streams) ** batching * streams**batching
        write *= (1 if labels.get("cache type", "f16") == "f16" else unpacking) * (
            drafting if labels["speculation"] != "none" else 1
        )
        seconds = (prompt_share * read + (1 - prompt_share) * write) * (
            1 + 2 * host_experts(labels)
        )
        seconds *= no_flash if labels["flash attention"] == "off" else 1
        return 1 / seconds / (pooling if labels["shared cache"] == "on" else 1)

    def memory(labels):
        kv = int(labels["slots"]) * _CACHE_BITS[labels.get("cache type", "f16")] / 16
        compute = (
            int(labels["micro-batch"]) / 2048 * (1 if labels["flash attention"] == "on" else 2)
        )
        return (
            kv * (0.4 if experts else 1) + compute + 12 - 12 * host_experts(labels) + experts / 16
        )

    room = uniform(13, 18) if experts else uniform(16, 24) if gpus else 64
    return _scripted(knobs, speed, memory, room, chance)


def _vllm(chance):
    pick, uniform = chance.choice, chance.uniform
    streams = pick((16, 64))
    line = (
        f"vllm serve m --max-num-seqs {pick((4, 16, 256, 256))} -tp 2 "
        f"--max-num-batched-tokens {pick((512, 2048, 8192))} "
        f"--gpu-memory-utilization {pick((0.6, 0.8, 0.9))} "
        f"{pick(('', '--enforce-eager'))} {pick(('', '--no-enable-prefix-caching'))}"
    )
    knobs = knobs_of("vllm", line, model=model(), gpus=2, streams=streams, prompt_tokens=2048)
    best_tokens, token_cost = pick((1024, 2048, 4096, 8192)), uniform(0.02, 0.12)
    eager, uncached, drafting = uniform(1.1, 1.6), uniform(1, 1.5), uniform(0.8, 1.25)
    ways = {"tp2 pp1 dp1": 1, "tp1 pp1 dp2": uniform(0.85, 1.2), "tp1 pp2 dp1": uniform(1, 1.3)}
    wanted_share = uniform(0.6, 0.95)

    def speed(labels):
        seconds = _peak(labels["batched tokens"], best_tokens, token_cost)
        seconds *= (streams / min(int(labels["sequences"]), streams)) ** 0.6
        seconds *= eager if labels.get("graphs") == "off" else 1
        seconds *= uncached if labels.get("prefix caching") == "off" else 1
        seconds *= drafting if labels["speculation"] != "none" else 1
        preempting = 1 + max(0, wanted_share - float(labels["memory share"]))
        return 1 / (seconds * preempting * ways[labels["parallelism"]])

    def memory(labels):
        graphs = 0 if labels.get("graphs") == "off" else 0.02
        return float(labels["memory share"]) + int(labels["batched tokens"]) / 2**18 + graphs

    return _scripted(knobs, speed, memory, 1.04, chance)


KINDS = {
    "llama.cpp on a CPU": lambda chance: _llama(chance, gpus=0),
    "llama.cpp on a GPU": lambda chance: _llama(chance, gpus=1),
    "llama.cpp with experts on the CPU": lambda chance: _llama(chance, gpus=1, experts=64),
    "vLLM": _vllm,
}


def scripted(kind, seed):
    return KINDS[kind](random.Random(f"{kind} {seed}"))
