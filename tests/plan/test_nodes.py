"""One model over several hosts."""

import pytest

from fleet.engines.stages import stage_layers
from fleet.jobs.plan.job import make_plan
from tests.support.recent import DENSE, saved
from tests.support.recordings import recording


def r1(**options):
    path = recording("configs/deepseek-ai--DeepSeek-R1.json")
    return make_plan(model=path, hardware="8xH100", **options)


def test_deepseek_r1_needs_two_hosts_of_h100s_and_the_plan_for_one_says_so():
    assert "--nodes 2" in r1().would_fit
    made = r1(nodes=2)
    assert (made.verdict, made.hardware.used) == ("ready", 16)
    assert (made.nodes, made.tensor_parallel, made.pipeline_parallel) == (2, 8, 2)
    # The first stage has one layer more, but also the three that have no experts.
    assert made.memory_budget.device == "Node 1, GPU 0"
    assert made.device_budgets[0].kv_cache_mib / made.memory_budget.kv_cache_mib == pytest.approx(
        31 / 30
    )
    stages = made.device_budgets[0].weights_mib + made.device_budgets[8].weights_mib
    assert stages == pytest.approx(r1().memory_budget.weights_mib, abs=0.1)


@pytest.mark.parametrize(
    ("options", "split"),
    [
        ({}, (1, 2)),
        ({"tensor_parallel": 2}, (2, 2)),
        ({"tensor_parallel": 8}, (8, 1)),
        ({"pipeline_parallel": 1}, (8, 1)),
        ({"pipeline_parallel": 4}, (1, 4)),
    ],
)
def test_the_split_is_a_stage_for_each_host_unless_told_otherwise(tmp_path, options, split):
    made = make_plan(model=saved(tmp_path, DENSE), hardware="4xH100", nodes=2, **options)
    assert (made.tensor_parallel, made.pipeline_parallel) == split
    assert {budget.device[:6] for budget in made.device_budgets} == {"Node 0", "Node 1"}


def test_a_tied_embedding_is_on_the_first_stage_and_the_last(tmp_path):
    path = saved(tmp_path, DENSE, num_hidden_layers=3, tie_word_embeddings=True)
    first, middle, last = make_plan(model=path, hardware="H100", nodes=3).device_budgets
    assert (
        first.weights_mib - 16
        == middle.weights_mib
        == pytest.approx(last.weights_mib - 16, abs=0.02)
    )


def test_more_stages_than_layers_is_illegal(tmp_path):
    made = make_plan(model=saved(tmp_path, DENSE), hardware="H100", nodes=5)
    assert [c.detail for c in made.contracts if not c.passed] == ["4 layers cannot fill 5 stages"]


def test_layers_that_are_left_over_go_to_the_stages_before_the_last():
    assert [stage_layers(61, n) for n in (2, 4)] == [[31, 30], [15, 15, 16, 15]]
