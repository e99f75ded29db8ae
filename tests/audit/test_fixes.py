"""Each command of fleet's that a fix prints runs, on an inventory as adopt writes it."""

import json
import re
import shlex

import pytest

from fleet.inventory import load
from fleet.inventory.codes import CODES
from fleet.jobs.adopt.job import adopt_host
from fleet.jobs.adopt.options import AdoptOptions
from fleet.progress import SILENT
from fleet.service.findings import addressed, found
from fleet.service.runtimes import runtime_of
from tests.support.cli import inv


@pytest.mark.parametrize("name", ["chat", pytest.param("neighbour", marks=pytest.mark.optin)])
@pytest.mark.optin
def test_no_fix_is_bad_input_with_two_services_and_no_arms(whole_host, private_state, name):
    (private_state / "inventory.yaml").write_text(
        json.dumps({"ssh_config": str(whole_host.ssh_config), "audit": {"min_disk": 0}})
    )
    adopt_host(AdoptOptions(host="admin@whole", name="whole"), SILENT)
    services = load().host("whole").services
    assert [service.arms for service in services.values()] == [{}, {}]
    fixes = [
        addressed(found(code, "x"), "whole", name, runtime_of(services[name]).hints()).fix
        for code in CODES
    ]
    commands = dict.fromkeys(re.findall(r"`fleet ([^`]+)`", "\n".join(fixes)))
    assert {"census", "preflight", "restore"} < {text.split()[0] for text in commands}
    for words in map(shlex.split, commands):
        # A dry run goes through all that can be bad input, and spares the outage.
        done = inv(*["--dry"] * (words[0] in ("census", "restart")), *words, code=None)
        nothing_to_do = re.search("has had no window|has no promotion to undo", done.stderr)
        assert done.returncode == 0 or nothing_to_do, (words, done.stdout, done.stderr)
