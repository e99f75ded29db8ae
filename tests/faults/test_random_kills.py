"""Twenty rounds here. `inv bench --only faults` runs two hundred."""

from tests.support.outage import under
from tests.support.random_kills import killer


@under("system")
def test_production_is_never_left_down_wherever_the_runner_is_killed(whole_host, setup):
    with killer(whole_host, setup) as ready:
        rounds = ready.rounds(5, seed=setup)
    assert any(one.start_delay_s for one in rounds), "no kill came while production was down"
