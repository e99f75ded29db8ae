"""What serve and the audit decide about ranks, with no host."""

from dataclasses import replace

import pytest

from fleet.capacity.free_gpus import FreeGpus
from fleet.capacity.hardware import parse_hardware
from fleet.engines import engine_named
from fleet.engines.launcher import Build
from fleet.errors import BadInput, Refused
from fleet.host.gpus import Gpu, GpuSurvey
from fleet.inventory import load
from fleet.jobs.audit.rank_rules import RankReport, rank_findings
from fleet.jobs.serve import reasons
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.job import serve_model
from fleet.jobs.serve.nodes import alike
from fleet.jobs.serve.nodes.network import choose_links, exposure, read_links
from fleet.jobs.serve.nodes.ranks import spanning_engine
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.selection import Resources
from fleet.jobs.serve.sizing import ShapeSearch
from fleet.models.reader import read_model
from fleet.records.audit import ServiceAudit
from fleet.service.served import head_of
from tests.support.recordings import recording

VLLM = engine_named("vllm")


def search(model, hosts, cards="8xH100", **given):
    options = ServeOptions(model="m", **given).on_hosts([f"h{n}" for n in range(hosts)])
    found = read_model(str(recording(f"configs/{model}.json")))
    return ShapeSearch(
        InstalledEngine(VLLM, "vllm"), Build(), found, options, (parse_hardware(cards),)
    )


def split(fit):
    return fit.ranks, fit.shape.pipeline_parallel, len(fit.devices)


def test_deepseek_r1_takes_sixteen_ranks_on_two_hosts_and_one_host_says_so():
    assert split(search("deepseek-ai--DeepSeek-R1", 2).best()) == (8, 2, 16)
    alone = search("deepseek-ai--DeepSeek-R1", 1)
    assert alone.best() is None
    assert "2 such hosts, each given as --host" in reasons.would_fit(alone, 8)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (2, 2, 4)),
        ({"tensor_parallel": 4}, (4, 2, 8)),
        ({"tensor_parallel": 16}, (16, 1, 16)),
        ({"pipeline_parallel": 1}, (16, 1, 16)),
        ({"pipeline_parallel": 4}, (1, 4, 4)),
        ({"pipeline_parallel": 4, "tensor_parallel": 2}, (2, 4, 8)),
    ],
)
def test_the_split_is_the_smallest_legal_one_unless_told(given, expected):
    found = search("meta-llama--Meta-Llama-3.1-70B", 2, **given)
    assert split(fit := found.best()) == expected
    assert {c.setting: c.value for c in reasons.choices(found, fit)}["pipeline"] == str(expected[1])


A = read_links(
    "eth0 203.0.113.5/24 1000\ndocker0 172.17.0.1/16\nslow 10.1.0.1/24 1000\nib0 10.2.0.1/24 200000"
)
B = read_links(
    "eth0 203.0.113.6/24 -1\ndocker0 172.17.0.1/16\neno2 10.1.0.2/24 1000\nibp1 10.2.0.2/24 200000"
)
PUBLIC = read_links("eth0 8.8.8.1/24"), read_links("eth0 8.8.8.2/24")


@pytest.mark.parametrize(
    ("asked", "names"),
    [(None, ["ib0", "ibp1"]), ("10.1.0.0/24", ["slow", "eno2"]), ("eth0", ["eth0", "eth0"])],
)
def test_ranks_talk_on_the_fastest_private_subnet_unless_told(asked, names):
    assert [link.interface for link in choose_links({"a": A, "b": B}, asked)] == names


def test_a_public_network_or_a_container_bridge_is_never_chosen_unasked():
    links = {"a": [*PUBLIC[0], A[1]], "b": [*PUBLIC[1], B[1]]}
    with pytest.raises(Refused, match=r"no private subnet: a \(has eth0 8.8.8.1/24, docker0"):
        choose_links(links, None)
    assert "8.8.8.2 (PUBLIC)" in exposure("a", links["a"], choose_links(links, "eth0"), 29501)


def host_with(*cards):
    gpus = tuple(
        Gpu(index=index, vendor="nvidia", name=name, used_mib=0, free_mib=free)
        for index, (name, free) in enumerate(cards)
    )
    return Resources({}, GpuSurvey(gpus=gpus), FreeGpus(gpus))


def test_the_shape_is_planned_on_the_least_that_every_host_has():
    hosts = {
        "a": host_with(("T4", 15_000), ("H100", 81_000), ("H100", 81_000), ("H100", 81_000)),
        "b": host_with(("H100", 70_000), ("H100", 81_000), ("T4", 15_000)),
    }
    cards = alike.common_cards(hosts)
    assert [[gpu.index for gpu in own] for own in cards] == [[1, 2], [1, 0]]
    least = alike.least(hosts, cards).cards.free
    assert [(gpu.index, gpu.free_mib) for gpu in least] == [(1, 81_000), (2, 70_000)]
    with pytest.raises(Refused, match="b: 1 × L4 free"):
        alike.common_cards({**hosts, "b": host_with(("L4", 22_000))})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": "a", "interface": "eth1"}, "more than one --host"),
        ({"host": ["a", "b"], "interface": "10.0.0.0/99"}, "not an IPv4 subnet"),
        ({"host": [f"h{n}" for n in range(65)]}, "The limit is 64 hosts"),
        ({"group": "none"}, "no group 'none'"),
        ({}, "--host or --group is required"),
    ],
)
def test_bad_options_are_refused_before_any_host_is_reached(options, words):
    with pytest.raises(BadInput, match=words):
        serve_model(model="org/m", **options)


def test_only_vllm_spans_hosts_and_its_own_flags_for_that_are_fleets():
    with pytest.raises(BadInput, match=r"cannot run llama\.cpp over several hosts"):
        spanning_engine(ServeOptions(model="m", engine="llamacpp").on_hosts(["a", "b"]))
    VLLM.launcher.check_arguments(["-pp", "2"])
    with pytest.raises(BadInput, match="fleet sets -pp itself"):
        VLLM.launcher.check_arguments(["-pp", "2"], on_nodes=True)


def test_a_worker_stands_for_its_model_unless_it_has_a_service_of_its_own(private_state):
    (private_state / "inventory.yaml").write_text(
        "hosts:\n  a: {services: {m: {unit: fleet-serve-m, port: 1, workers: [b, c]}}}\n"
        "  c: {services: {own: {unit: own, port: 1}}}\n"
    )
    asked = [("b", ""), ("b", "m"), ("c", ""), ("c", "m"), ("d", "m")]
    found = [("a", "m"), ("a", "m"), ("c", ""), ("a", "m"), ("d", "m")]
    assert [head_of(load(), *each) for each in asked] == found


HEAD, WORKER = RankReport(0, "a", joined=frozenset({1})), RankReport(1, "b")
GONE = "rank 1 on b is gone"


@pytest.mark.parametrize(
    ("answer", "head", "worker", "said"),
    [
        ("ok", {}, {}, []),
        ("loading", {"joined": frozenset()}, {}, []),
        ("wedged", {"joined": None}, {}, []),
        (
            "wedged",
            {"joined": frozenset()},
            {},
            ["Rank 1 on b runs, but has not joined the others."],
        ),
        (
            "wedged",
            {},
            {"down": "cannot be audited (no route)"},
            ["Rank 1 on b cannot be audited (no route)."],
        ),
        (
            "ok",
            {"restarts": 1, "followed": GONE},
            {},
            [f"The ranks last restarted because {GONE}."],
        ),
        (
            "ok",
            {"restarts": 1, "last_error": "OOM"},
            {"restarts": 1, "followed": "rank 0 on a is gone"},
            ["The ranks last restarted because rank 0 on a ended (OOM)."],
        ),
        ("ok", {}, {"restarts": 1, "followed": "rank 0 on a is gone"}, []),
    ],
)
def test_the_audit_blames_only_the_rank_that_the_evidence_shows(answer, head, worker, said):
    audit = ServiceAudit(name="m", engine="vllm", state="active", answer=answer)
    ranks = [replace(HEAD, **head), replace(WORKER, **worker)]
    assert [finding.message for finding in rank_findings(audit, ranks)] == said
