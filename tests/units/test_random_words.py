"""What fleet reads, runs and promotes, against the process that systemd starts."""

import pytest

from tests.support.cli import inv, inv_json
from tests.units.random_units import ENV_FILE, FLAG, random_unit
from tests.units.support import (
    ARM,
    LOOK_AT_THE_ARM,
    NO_SCRIPT,
    census,
    install,
    look,
    seen,
    split_context,
    where,
)

SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.optin) for seed in range(2, 11))]


def random_words(argv):
    words = iter(argv)
    return [next(words) for word in words if word == FLAG]


def random_variables(process):
    return {k: v for k, v in process.environment.items() if k.startswith("RANDOM_")}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_words_are_read_run_and_promoted_as_systemd_gives_them(whole_host, seed):
    host = whole_host
    install(host, random_unit(seed))
    production = look(host)
    words = random_words(production.argv)
    assert len(words) > 110
    service = {**NO_SCRIPT, "env_file": ENV_FILE, "command": LOOK_AT_THE_ARM}

    for account in ("admin", "limited"):
        [read] = inv_json("preflight", *where(host, account, **service), "--arm", ARM)["arms"]
        assert random_words(read["argv"]) == words, f"as read by {account}"

    place = where(host, **service)
    [reported] = census(place)["arms"]
    arm = seen(host)
    assert split_context(arm.argv)[0] == ["1024"]
    assert random_words(arm.argv) == words
    assert random_words(reported["argv"]) == words
    assert random_variables(arm) == random_variables(production)

    inv("promote", *place, "--arm", "a")
    promoted = look(host)
    assert split_context(promoted.argv) == (["1024"], split_context(production.argv)[1])
    assert promoted.environment == production.environment
