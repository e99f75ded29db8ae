"""One declaration gives an option its flag, help, parsing and keyword."""

import inspect
from typing import get_args

import pytest

from fleet.cli import collection
from fleet.cli.command import command
from fleet.errors import BadInput
from fleet.host.pool import PARALLEL
from fleet.jobs.audit.options import AuditOptions
from fleet.jobs.census.options import CensusOptions, PreflightOptions
from fleet.jobs.options import HostOptions, duration, python_api, repeated, switch, value
from fleet.records.audit import Threshold
from fleet.records.window import Guard
from tests.support.cli import inv


class Soak(HostOptions):
    soak_for_s = value("How long.", duration, default="2m")
    arms = repeated("An arm.", flag="arm")
    yes = switch("Do not ask.", cli_only=True)


@python_api(Soak, required="host")
def soak(options, *, progress=None):
    return options.host, options.soak_for_s, options.arms, progress


def test_a_declaration_gives_the_flag_and_its_help():
    def body(options: Soak):
        pass

    flags = {each.names[0]: each for each in command()(body).get_arguments()}
    assert list(flags) == ["host", "inventory", "soak-for", "arm", "yes"]
    assert [each.kind for each in flags.values()] == [str, str, str, list, bool]
    assert flags["soak-for"].help == "How long. Default: 2m."


def test_a_declaration_gives_the_keyword_and_its_parsing():
    keywords = "(*, host, inventory=None, soak_for='2m', arms=(), progress=None)"
    assert str(inspect.signature(soak)) == keywords
    assert soak(host="h") == ("h", 120, (), None)
    assert soak(host="h", soak_for=5, arms="one", progress="p") == ("h", 5, ("one",), "p")
    with pytest.raises(BadInput, match="--soak-for: '' is not a time"):
        soak(host="h", soak_for="")


@pytest.mark.parametrize("given", [{}, {"host": "h", "yes": True}, {"host": "h", "dry": True}])
def test_a_missing_or_unknown_keyword_is_a_type_error(given):
    with pytest.raises(TypeError):
        soak(**given)


def test_an_option_that_a_job_does_not_offer_keeps_its_default():
    assert PreflightOptions().wait_idle_s == 0
    with pytest.raises(TypeError, match="wait_idle"):
        PreflightOptions(wait_idle="1m")


def test_a_shared_option_has_one_name_in_every_job():
    for task in collection().tasks.values():
        for keyword, (attribute, option) in task.model.declared.items():
            assert keyword == option.keyword
            assert inspect.getattr_static(task.model, attribute) is option


def test_values_that_declarations_repeat_to_stay_light_match_their_sources():
    assert [CensusOptions(guard=g).guard for g in get_args(Guard)] == list(get_args(Guard))
    assert tuple(AuditOptions(fail_on=t).fail_on for t in get_args(Threshold)) == get_args(
        Threshold
    )
    assert AuditOptions().logins_at_once == PARALLEL


@pytest.mark.parametrize("keep", [(), ("--keep",)])
def test_two_names_for_the_service_to_stop_are_refused(keep):
    done = inv("stop", "--host", "lab", "--name", "a", "--service", "b", *keep, code=2)
    assert "--name and --service name two services" in done.stderr
