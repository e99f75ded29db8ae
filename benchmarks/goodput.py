"""The goodput of llama-server's configurations, on prompts that no tuner saw."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pydoc_data.topics import topics
from statistics import median

from fleet.engines.flags import without
from fleet.lab.home import PRODUCTION_BUILD
from tests.support.engines import llama_server
from tests.support.lab import post

_WORDS = [word for text in topics.values() for word in re.findall(r"[A-Za-z]+[.,]?(?= )", text)]
"""Python's own help. After a few random words a model loops, which would favour speculation."""
_TOKENS_IN_A_WORD = 1.2


def flags_of(argv):
    return tuple(without(argv[1:], ("--model", "--host", "--port")))


def goodputs(folder, configurations, rounds, load, limit_s):
    """By flags, good requests a second in each round. All are up, and take turns on new prompts."""
    chance = random.Random(rounds)
    with ExitStack() as stack:
        ports = {
            flags: stack.enter_context(llama_server(folder, PRODUCTION_BUILD, *flags)).port
            for flags in dict.fromkeys(configurations)
        }
        found = {flags: [] for flags in ports}
        for _ in range(rounds):
            prompts = [_prompt(chance, load.input) for _ in range(load.requests)]
            for flags in chance.sample(list(ports), len(ports)):
                found[flags].append(_goodput(ports[flags], prompts, load, limit_s))
    return found


def paired_ratio(ours, theirs):
    return median(a / b for a, b in zip(ours, theirs, strict=True))


def _prompt(chance, tokens):
    count = round(tokens / _TOKENS_IN_A_WORD)
    start = chance.randrange(len(_WORDS) - count)
    return " ".join(_WORDS[start : start + count])


def _goodput(port, prompts, load, limit_s):
    def is_good(prompt):
        began = time.monotonic()
        post(port, "/completion", {"prompt": prompt, "n_predict": load.output, "ignore_eos": True})
        return time.monotonic() - began < limit_s

    began = time.monotonic()
    with ThreadPoolExecutor(*load.concurrency) as users:
        return sum(users.map(is_good, prompts)) / (time.monotonic() - began)
