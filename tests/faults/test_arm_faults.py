"""An arm that misbehaves is a result. The census goes on, and nothing of the arm is left."""

from tests.support.outage import under, verdicts


def with_second_arm(outage, settings, *options):
    outage.release()
    census = outage.finish(outage.census("--arm", "third", *options, second=settings), 0)
    outage.all_is_well()
    return census


@under("system")
def test_an_arm_that_ignores_sigterm(outage):
    assert verdicts(with_second_arm(outage, "FAULT=deaf")) == ["fits"] * 3


@under("process")
def test_an_arm_that_forks_detaches_and_wipes_its_environment(outage):
    assert verdicts(with_second_arm(outage, "FAULT=detach")) == ["fits"] * 3


@under("user")
def test_an_arm_that_is_killed_for_memory(outage):
    outage.host.limit_memory(spare_mib=700)
    census = with_second_arm(outage, "CTX_SIZE=131072")
    assert verdicts(census) == ["fits", "no_fit", "fits"]
    assert "memory" in census["arms"][1]["reason"]


@under("commands")
def test_an_arm_that_is_healthy_but_never_answers(outage):
    census = with_second_arm(outage, "FAULT=mute", "--probe-timeout", "3s")
    assert verdicts(census) == ["fits", "failed", "fits"]
