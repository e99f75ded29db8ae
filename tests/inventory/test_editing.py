"""Editing the inventory changes one service, and keeps everything else as it was typed."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import BadInput
from fleet.inventory import load
from fleet.inventory.editor import put_service, remove_service, service_yaml
from fleet.inventory.schema import Service

TEXT = """\
# The fleet.
hosts:
  zeta: # last by name, first in the file
    groups: [nvidia]
    services:
      chat:
        unit: chat
        port: "8080" # quoted
        margin: 1GB
        arms:
          odd: {A: 010, B: on, C: 1.10}

  alpha:
    ssh: ops@alpha
"""
NEW = Service(unit="embed", port=8081)
ADDED = """\
    services:
      embed:
        engine: llamacpp
        port: 8081
        unit: embed
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "inventory.yaml").write_text(TEXT)
    return tmp_path / "inventory.yaml"


def services(path, host):
    return load(path).host(host).services


@pytest.mark.parametrize(("old", "new"), [("\n", "\n"), ("\n", "\r\n"), ("  ", "    ")])
def test_adding_leaves_every_other_byte(path, old, new):
    path.write_bytes(TEXT.replace(old, new).encode())
    put_service(path, "alpha", "embed", NEW)
    assert path.read_bytes() == (TEXT + ADDED).replace(old, new).encode()


def test_replacing_touches_only_what_differs(path):
    put_service(
        path, "zeta", "chat", services(path, "zeta")["chat"].model_copy(update={"unit": "x"})
    )
    assert path.read_text() == TEXT.replace("unit: chat", "unit: x")


def test_removing_keeps_the_host_and_may_be_repeated(path):
    for _ in range(2):
        remove_service(path, "zeta", "chat")
    zeta = load(path).host("zeta")
    assert (zeta.services, zeta.groups) == ({}, ("nvidia",))
    assert "# last by name" in path.read_text()


@pytest.mark.parametrize("before", [None, "", "# mine\n", "hosts:\n", "hosts: {}\n", "\ufeff"])
def test_a_first_host_goes_into_a_missing_or_empty_file(tmp_path, before):
    path = tmp_path / "inventory.yaml"
    if before is not None:
        path.write_text(before)
    put_service(path, "box", "embed", NEW, ssh="ops@box")
    comment = before if before == "# mine\n" else ""
    assert path.read_text() == comment + service_yaml("box", "embed", NEW, ssh="ops@box")
    assert load(path).host("box").ssh == "ops@box"


@pytest.mark.parametrize("use", [" *host", "\n    <<: *host"])
def test_a_change_does_not_reach_other_users_of_an_anchor(path, use):
    shared = "x-host: &host\n  services:\n    chat: {unit: chat, port: 1}\n"
    path.write_text(f"{shared}hosts:\n  a:{use}\n  b:{use}\n")
    put_service(path, "a", "embed", NEW)
    assert (list(services(path, "a")), list(services(path, "b"))) == (["chat", "embed"], ["chat"])


def test_a_change_to_the_anchor_itself_is_refused(path):
    path.write_text(text := "hosts:\n  a: &host\n    groups: [x]\n  b: *host\n")
    with pytest.raises(BadInput, match="would reach other entries"):
        put_service(path, "a", "embed", NEW)
    assert path.read_text() == text


def test_a_faulty_inventory_is_left_alone(path):
    path.write_text("hots:\n")
    with pytest.raises(BadInput, match="Did you mean 'hosts'"):
        put_service(path, "a", "embed", NEW)
    assert path.read_text() == "hots:\n"


def test_a_link_and_a_private_mode_survive(path):
    path.chmod(0o600)
    (link := path.with_name("link.yaml")).symlink_to(path)
    put_service(link, "alpha", "embed", NEW)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "embed" in services(path, "alpha")


def test_editors_at_work_together_lose_nothing(path):
    names = [f"s{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: put_service(path, "alpha", name, NEW), names))
    assert sorted(services(path, "alpha")) == names


TRICKY = [
    "-",
    "--",
    "~",
    "null",
    "on",
    "@a",
    "=",
    "<<",
    "a: b",
    "#",
    " x ",
    "a\nb",
    "\xa0",
    "\x85",
    "%",
]


@given(
    st.sampled_from(TRICKY)
    | st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
)
def test_any_text_is_read_back_as_it_was_put(path, text):
    path.write_text(TEXT)
    service = Service(unit="u", port=1, script=f"/{text}", flags=(text,), arms={"a": {"K": text}})
    put_service(path, "alpha", "s", service)
    assert services(path, "alpha")["s"].model_dump() == service.model_dump()


COMMENTED = """\
hosts:
  a:
    services:
      chat:
        unit: chat
        port: 1
        command: |
          # part of the text
          true
        gpus: [0]
      # spare: {}

  # b is in the other rack
  b:
    services:
      chat: {unit: chat, port: 1}
# the end
"""


def test_a_comment_stays_with_what_follows_it(tmp_path):
    path = tmp_path / "inventory.yaml"
    path.write_text(COMMENTED)
    for host in "ab":
        put_service(path, host, "m", Service(unit="m", port=2, gpus=(1,)))
        assert "# b is in the other rack\n  b:\n" in path.read_text()
        remove_service(path, host, "m")
        assert path.read_text() == COMMENTED
    put_service(path, "a", "chat", Service(unit="chat", port=1))
    remove_service(path, "a", "chat")
    assert path.read_text().endswith(COMMENTED[COMMENTED.index("      # spare") :])
