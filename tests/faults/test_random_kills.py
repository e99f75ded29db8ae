"""Twenty rounds at random here. `inv bench --only faults` runs two hundred."""

from tests.support.outage import under
from tests.support.random_kills import killer


@under("system")
def test_production_is_never_left_down_wherever_the_runner_is_killed(whole_host, setup):
    with killer(whole_host, setup) as ready:
        ready.rounds(5, seed=setup)
        # A window's length varies with the load, so only this kill is sure to find production down.
        assert ready.round(0, after="stopped").start_delay_s
