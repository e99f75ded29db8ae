"""A census on the whole host, with a stand-in nvidia-smi beside the real servers."""

import pytest

import fleet
from tests.support.cli import inv_json
from tests.support.sshd import wait_until

HOLDS = 'echo "0 $$ $((CTX_SIZE * 40)) llama-server" >/usr/local/bin/gpus/procs/live.$$\n'


def give_cards(host):
    """Each server holds 40 MiB a token on card 0. A stranger fills card 1."""
    gpus, script = host.gpus("RTX4090", 2), host.service["script"]
    host.write(script, host.path(script).read_text().replace("\nexec ", f"\n{HOLDS}exec "))
    gpus.add_process(0, host.main_pid("chat"), 20480, "llama-server", while_alive=True)
    gpus.add_process(0, 1, 1000)
    gpus.add_process(1, 1, 24000)
    return gpus


def test_memory_is_measured_on_productions_card_against_its_real_ceiling(whole_host):
    give_cards(whole_host)
    arms = ["small CTX_SIZE=256", "full CTX_SIZE=570 TRAINED_CONTEXT=1024"]
    census = fleet.run_census(host="whole", arms=arms, inventory=whole_host.inventory(probes=[]))
    small, full = census.arms
    ceiling = 24564 - 353
    assert (small.verdict, full.verdict) == ("fits", "tight")
    assert (small.memory.used_mib, small.memory.free_mib) == (11240, ceiling - 11240)
    assert [(card.device, card.idle_mib) for card in full.memory.devices] == [("GPU 0", 1000)]
    assert census.baseline.memory.used_mib == 21480
    assert census.hardware.gpus == ("NVIDIA GeForce RTX 4090",)


def test_an_arm_may_not_move_onto_a_card_that_somebody_else_uses(whole_host):
    give_cards(whole_host)
    where = ("--host", "whole", "--inventory", whole_host.inventory())
    script = whole_host.service["script"]
    choices = 'export CUDA_VISIBLE_DEVICES=${GPU:-0,1}; flags+=(--main-gpu "${MAIN:-0}")\nexec '
    whole_host.write(script, whole_host.path(script).read_text().replace("exec ", choices))
    whole_host.run("systemctl restart chat")
    wait_until(whole_host.generates, "production")
    arms = ("--arm", "masked GPU=1", "--arm", "flagged MAIN=1", "--arm", "home GPU=0")
    problems = inv_json("preflight", *where, *arms, code=3)["problems"]
    assert [p["arm"] for p in problems if "GPU 1" in p["message"]] == ["masked", "flagged"]
    assert len(problems) == 2


@pytest.mark.optin
def test_the_planner_drops_what_cannot_fit_before_anything_stops(whole_host):
    give_cards(whole_host)
    env = whole_host.path(whole_host.service["env_file"])
    env.write_text(env.read_text().replace("TRAINED_CONTEXT=", "UNUSED="))
    where = ("--host", "whole", "--inventory", whole_host.inventory())

    report = inv_json("preflight", *where, "--want", "200x8k")
    assert [arm["name"] for arm in report["arms"]] == ["q8_0-200x8k", "q4_0-200x8k"]
    [dropped] = report["dropped"]
    assert dropped["name"] == "f16-200x8k"
    assert "35.2 GiB of it KV cache" in dropped["reason"]

    report = inv_json("preflight", *where, "--want", "200xmax-context")
    longest = [arm["requested"]["context_per_slot"] for arm in report["arms"]]
    assert longest == [4096, 8192]
    assert report["dropped"][0]["reason"] == "a better KV type reaches the same context"
