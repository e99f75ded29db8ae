"""Each way in which a server can answer is its own result. The servers are scripted."""

import pytest

from fleet.jobs.audit.job import run_audit
from fleet.records import store
from tests.audit.support import ENDLESS, HANG, Scripted, codes, completion, said, slots
from tests.support import censuses

LOADING = (503, {"error": {"message": "Loading model"}})


def test_a_sound_completion_is_ok_with_its_figures(audit_served):
    with Scripted() as server:
        host = audit_served(server)
    (chat,) = host.services
    assert (host.state, chat.answer, chat.decode_tps) == ("ok", "ok", 50)
    assert (chat.model, chat.slots, chat.context_per_slot) == ("/models/a.gguf", 2, 4096)
    assert (chat.can_start, codes(host, "info")) == (None, {"unchecked"})


@pytest.mark.parametrize(
    ("routes", "answer", "words"),
    [
        ({"/health": LOADING}, "loading", "Loading model"),
        ({"/completion": (503, {"error": "no slot"})}, "busy", "no slot"),
        ({"/completion": completion("G" * 24)}, "garbled", "stuck on 'G'"),
        ({"/completion": {"hello": 1}}, "garbled", "no completion"),
        ({"/completion": (500, {"error": "CUDA error"})}, "error", "CUDA error"),
        ({"/completion": ENDLESS}, "error", "more than 1 MiB"),
        ({"/completion": (401, {})}, "unauthorized", "API key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_named(audit_served, routes, answer, words):
    with Scripted(routes) as server:
        host = audit_served(server, boot_timeout="1d")
    assert (host.services[0].answer, host.services[0].decode_tps) == (answer, None)
    assert codes(host, "info") == {f"server-{answer}", "unchecked"}
    assert words in said(host, f"server-{answer}")


def test_silence_is_wedged_only_where_nothing_explains_it(box, write_inventory):
    def one_token(request):
        return HANG if request["n_predict"] > 1 else completion()

    with (
        Scripted({"/completion": HANG}) as idle,
        Scripted({"/completion": HANG, "/slots": slots(1, 1)}) as at_work,
        Scripted({"/completion": one_token}) as slow,
    ):
        services = {"idle": idle.service, "at work": at_work.service, "slow": slow.service}
        inventory = write_inventory(box.config, {"box": {"services": services}})
        (host,) = run_audit(inventory=inventory, timeout=14).hosts
    assert {f.service: f.code for f in host.findings if f.code != "unchecked"} == {
        "idle": "server-wedged",
        "at work": "server-busy",
        "slow": "slow",
    }


def test_loading_past_the_boot_timeout_is_wedged(audit_served):
    with Scripted({"/health": LOADING}) as server:
        assert codes(audit_served(server, boot_timeout="1ms")) == {"server-wedged"}


def test_a_service_that_counts_as_running_with_no_listener_is_unreachable(audit_served):
    with Scripted() as server:
        pass
    assert codes(audit_served(server)) == {"server-unreachable"}


def test_a_stranger_on_the_port_of_a_stopped_service_is_asked_nothing(audit_served):
    with Scripted() as server:
        host = audit_served(server, is_active="false")
    assert (codes(host), server.asked) == ({"unit-down", "port-taken"}, [])
    assert host.services[0].can_start is False


@pytest.mark.parametrize(("busy", "answer"), [((1, 0), "ready"), ((1, 1), "busy")])
def test_quick_generates_nothing(audit_served, busy, answer):
    with Scripted({"/slots": slots(*busy)}) as server:
        host = audit_served(server, quick=True)
    assert (host.state, host.services[0].answer) == ("ok", answer)
    assert server.asked == ["/health", "/props", "/v1/models", "/slots"]


def test_a_sleeping_server_is_left_asleep(audit_served):
    with Scripted({"/props": {"is_sleeping": True}}) as server:
        host = audit_served(server)
    assert (host.state, host.services[0].answer) == ("ok", "asleep")
    assert server.asked == ["/health", "/props"]


def test_a_sleeping_vllm_is_sent_no_completion(audit_served):
    metrics = b'vllm:engine_sleep_state{engine="0",model_name="a",sleep_state="awake"} 0.0\n'
    with Scripted({"/metrics": metrics, "/v1/completions": HANG}) as server:
        host = audit_served(server, engine="vllm")
    assert (host.services[0].answer, "/wake_up" in said(host, "server-asleep")) == ("asleep", True)
    assert server.asked == ["/health", "/v1/models", "/metrics"]


def test_a_server_is_asked_on_the_address_that_it_has_bound(audit_served):
    with Scripted(address="127.0.8.9") as server:
        assert audit_served(server).services[0].answer == "ok"


@pytest.mark.parametrize("engine", ["vllm", "atom", "apr"])
def test_every_engine_is_asked_in_its_own_dialect(audit_served, engine):
    reply = {"choices": [{"text": " Paris, of course."}], "usage": {"completion_tokens": 24}}
    with Scripted({"/v1/completions": reply}) as server:
        (chat,) = audit_served(server, engine=engine).services
    assert (chat.answer, chat.model, chat.decode_tps > 0) == ("ok", "a", True)
    assert "/completion" not in server.asked


class TestDrift:
    def test_against_the_inventory(self, audit_served):
        with Scripted() as server:
            same = audit_served(server, model="a.gguf", context_per_slot=4000, min_tps=50)
            other = audit_served(server, model="/models/b.gguf", context_per_slot="8k", min_tps=60)
        assert (codes(same), codes(other)) == (set(), {"model-drift", "context-drift", "slow"})
        assert said(other, "context-drift") == "Each slot has 4k tokens, and the inventory says 8k."

    def test_a_change_since_the_last_audit_is_reported_once(self, audit_served):
        with Scripted() as server:
            audit_served(server)
            server.routes["/slots"] = slots(0, 0, context=2048)
            assert "context per slot 4096 -> 2048" in said(audit_served(server), "changed")
            assert codes(audit_served(server)) == set()

    @pytest.mark.optin
    def test_a_slow_audit_does_not_lower_the_bar_and_a_busy_one_does_not_count(self, audit_served):
        with Scripted() as server:
            audit_served(server)
            server.routes["/completion"] = completion(tps=20)
            for _ in range(2):
                assert "an earlier audit saw 50.0" in said(audit_served(server), "slow")
            server.routes["/slots"] = slots(1, 0)
            assert codes(audit_served(server)) == set()

    def test_against_the_last_census(self, audit_served):
        model = {"path": "/models/a.gguf", "size_bytes": 1, "modified": 1, "digest": "d"}
        probes = {"rate": censuses.rate((120,))}
        baseline = censuses.arm(
            "production", context=4096, probes=probes, identity={"model": model}
        )
        census = censuses.census(host="box", baseline=baseline, arms=[])
        store.save_run("census", census.run_id, census, {})
        with Scripted() as server:
            assert "the last census saw 120.0" in said(audit_served(server), "slow")
            assert codes(audit_served(server, accept=True)) == set() == codes(audit_served(server))
            server.routes["/props"] = {"model_path": "/models/b.gguf"}
            assert census.run_id in said(audit_served(server), "unmeasured")
