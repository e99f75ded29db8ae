"""Hosts that share one `ssh -G` get exactly what their own would have given. Nothing is dialled."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.host.openssh import resolver
from fleet.host.openssh.resolver import Resolver
from fleet.host.openssh.target import resolve

NAMES = ["a1", "a2", "b1", "b2", "ops@a1", "ops@b2:2200", "ops@a2:2200", "A2", "127.0.0.2", "127.2"]
STANZAS = [
    "Host a*\n  Port 2201",
    "host=?1 !a1\n  User one",
    "Host a1 a2\n  HostName a1",
    "Host b*\n  HostName b1",
    "Host *\n  HostName=A2",
    "Host b2 # and a2\n  Port 2202",
    'Host "a2"\n  Port 2203',
    "Host 127.*.2\n  ProxyJump gate",
    "Host *\n  HostName %h.invalid",
    "Host *\n  UserKnownHostsFile /keys/%h",
    "Host *\n  ControlPath /run/%h",
    "Match host b2\n  User matched",
    "Host a*\n  Include {included}",
]


def comparable(target):
    return replace(target, options={**target.options, "controlpath": None})


@settings(max_examples=12)
@given(st.lists(st.sampled_from(STANZAS), max_size=3), st.permutations(NAMES))
def test_sharing_changes_no_setting(tmp_path, stanzas, names):
    config, included = tmp_path / "config", tmp_path / "included"
    included.write_text("Host *2\n  User included\n")
    config.write_text("\n".join(stanzas).format(included=included) + "\n")
    shared = Resolver()
    for name in names:
        assert comparable(shared.resolve(name, config, 60)) == comparable(resolve(name, config, 60))


@pytest.mark.parametrize("stanza", STANZAS)
def test_an_include_that_the_first_host_does_not_reach_still_counts(tmp_path, stanza):
    config, inner, included = tmp_path / "config", tmp_path / "inner", tmp_path / "included"
    included.write_text("Host *2\n  User included\n")
    inner.write_text(stanza.format(included=included) + "\n")
    config.write_text(f"Host !other *\n  Include {inner}\n")
    shared = Resolver()
    for name in ("other", *NAMES[:4]):
        assert comparable(shared.resolve(name, config, 60)) == comparable(resolve(name, config, 60))


def test_hosts_under_the_same_wildcards_share_one_run(tmp_path, monkeypatch):
    runs = []
    monkeypatch.setattr(
        resolver, "resolve", lambda *given: runs.append(given[0]) or resolve(*given)
    )
    (tmp_path / "config").write_text("Host gpu-*\n  User ops\nHost gpu-7\n  Port 2207\n")
    shared = Resolver()
    targets = [shared.resolve(f"gpu-{n}", tmp_path / "config", 60) for n in range(50)]
    assert runs == ["gpu-0", "gpu-7"]
    assert (targets[49].hostname, targets[49].user, targets[7].port) == ("gpu-49", "ops", 2207)
