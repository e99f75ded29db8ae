"""What promote makes of an arm's results."""

import json
import subprocess

import pytest

from fleet.engines import engine_named
from fleet.errors import Refused
from fleet.jobs.promote import rules
from fleet.jobs.promote.options import PromoteOptions
from fleet.jobs.promote.rollout import roll_out
from fleet.jobs.promote.switch import expected_text
from fleet.progress import SILENT
from tests.support import censuses


def measured(probes=None, goal=None, **shape):
    usual = {"chat": {"status": "pass"}, "rate": censuses.rate((46, 47))}
    baseline = censuses.arm("production", context=4096, verdict=None, probes=usual)
    arm = censuses.arm("a", probes=usual | (probes or {}), **{"context": 4096, **shape})
    return censuses.census(baseline=baseline, arms=[arm], goal=goal), arm


def late():
    census = censuses.load_census()
    slow = censuses.arm("a", probes={"load": censuses.load((1, 9000, 0.1))})
    return census.model_copy(update={"arms": (slow,)}), slow


@pytest.mark.parametrize(
    ("case", "why"),
    [
        (lambda: measured({"chat": censuses.failure("garbled")}), "failed the chat probe"),
        (lambda: measured(goal={"context_per_slot": 8192}), "gives each slot only 4k"),
        (late, "misses the SLO"),
    ],
)
def test_a_disqualified_arm_is_refused_unless_forced(case, why):
    census, arm = case()
    with pytest.raises(Refused, match=why):
        rules.require_qualified(census, arm, force=False)
    with pytest.raises(Refused, match=why):
        roll_out(None, ["gpu1"], census, arm, PromoteOptions(arm="a"), SILENT)
    rules.require_qualified(census, arm, force=True)
    assert why in rules.question(census, arm)


def test_force_does_not_promote_what_did_not_fit():
    with pytest.raises(Refused, match="no_fit"):
        rules.require_qualified(*measured(verdict="no_fit"), force=True)


def test_a_loss_of_context_or_speed_is_allowed_and_named_in_the_question():
    census, arm = measured({"rate": censuses.rate((5.8,))}, context=1024)
    rules.require_qualified(census, arm, force=False)
    question = rules.question(census, arm)
    assert "1k of context, against 4k" in question and "decodes 5.8" in question
    assert rules.question(*measured()) == "Stop production, and promote a?"


@pytest.mark.parametrize(
    ("job", "text", "kept"),
    [
        *(("promote", text, True) for text in (" Paris.", '\n"Paris"', "巴黎", " ____.")),
        *(("promote", text, False) for text in (",\n\n,,", "!!!!", "\n \t", "")),
        ("rollback", ",\n\n,,", True),
        ("rollback", "\n", False),
    ],
)
def test_the_host_keeps_a_promotion_only_if_it_writes_a_word(job, text, kept):
    pattern = expected_text(job, engine_named("llamacpp").api).pattern
    for escaped in (True, False):
        reply = json.dumps({"choices": [{"text": text, "index": 0}]}, ensure_ascii=escaped)
        argv = ["bash", "-c", "LC_ALL=C; [[ $1 =~ $2 ]]", "-", reply, pattern]
        assert subprocess.run(argv, check=False).returncode == (0 if kept else 1)
