"""From a name on the command line to a host and one of its services. Nothing is dialled."""

import pytest

from fleet import inventory
from fleet.errors import BadInput
from fleet.host.access import open_site
from fleet.progress import SILENT

TEXT = """\
hosts:
  bare:
  one: {ssh: ops@one, services: {chat: {unit: a, port: 1}}}
  two: {services: {chat: {unit: a, port: 1}, embed: {unit: b, port: 2}}}
"""


@pytest.fixture
def site(tmp_path):
    def site(name, **options):
        (tmp_path / "i.yaml").write_text(TEXT)
        with open_site(inventory.load(tmp_path / "i.yaml"), name, SILENT, **options) as found:
            return found

    return site


def test_a_hosts_only_service_needs_no_name(site):
    assert (site("one").service()[0], site("two").service("embed")[1].port) == ("chat", 2)


@pytest.mark.parametrize(
    ("host", "service", "fix"),
    [
        ("bare", None, "fleet adopt --host bare"),
        ("two", None, "--service: chat, embed"),
        ("two", "embd", "Did you mean 'embed'"),
        ("ops@one", None, "fleet adopt --host NAME"),
    ],
)
def test_a_wrong_host_or_service_gets_its_fix(site, host, service, fix):
    with pytest.raises(BadInput, match=fix):
        site(host).service(service)


def test_any_destination_finds_its_entry_or_stands_alone(site):
    assert site("ops@one", any_destination=True).name == "one"
    assert site("ops@new", any_destination=True).entry.services == {}
    with pytest.raises(BadInput, match="not an SSH destination"):
        site("new; ls", any_destination=True)
