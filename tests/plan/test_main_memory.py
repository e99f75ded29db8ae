"""Main memory beside the GPUs, and the limits that a service has on it."""

from dataclasses import replace

import pytest

from fleet.capacity.planner import plan
from fleet.engines.memory import PlannedShape
from fleet.host.gpus import GpuSurvey
from fleet.jobs.plan.job import make_plan
from fleet.jobs.plan.machine import machine_of
from fleet.models.reader import read_model
from fleet.service.containers.facts import Facts
from fleet.service.memory_limits import MemoryLimit, memory_limit
from tests.audit.test_rules import CARD, seen
from tests.plan.test_planner import failures
from tests.support.architectures import sparse_model
from tests.support.boots import LLAMA
from tests.support.wholehost import MODEL

MIB = 2**20


@pytest.fixture
def model(tmp_path):
    sparse_model(tmp_path / "m.gguf", "qwen3moe")
    return str(tmp_path / "m.gguf")


def test_what_stays_on_the_host_must_fit_there_and_is_advised_only_if_it_does(model):
    def planned(**options):
        return make_plan(model=model, hardware="900MiB", **options)

    assert any("in main memory" in way for way in planned(ram="1024GiB").would_fit)
    assert not any("in main memory" in way for way in planned(ram="1MiB").would_fit)
    offloaded = {"cpu_moe": 999, "hardware": "H200", "model": model}
    assert make_plan(**offloaded, ram="1024GiB").verdict == "ready"
    short = make_plan(**offloaded, ram="1MiB")
    assert (short.verdict, set(failures(short))) == ("blocked", {"host_memory_fits"})
    assert "--ram" in failures(make_plan(**offloaded))["no_known_risk"]


def test_an_offload_with_no_room_for_the_error_of_its_compute_buffer_is_not_ready(model):
    def planned(mib):
        options = {"cpu_moe": 999, "micro_batch": 4096, "ram": "64GiB"}
        return make_plan(model=model, hardware=f"{mib:.0f}MiB", **options)

    budget = planned(2000).memory_budget
    assert planned(budget.total_mib + 1.1 * budget.compute_mib).verdict == "ready"
    tight = planned(budget.total_mib + 0.9 * budget.compute_mib)
    assert "twice its estimate" in failures(tight)["no_known_risk"]


def test_a_prompt_cache_that_would_outgrow_main_memory_is_given_its_size(model):
    small, large = (make_plan(model=model, hardware="H200", ram=ram) for ram in ("2GiB", "64GiB"))
    room = int(2048 * 0.95 - small.host_memory_mib)
    assert f"--cache-ram {room}:" in " ".join(small.notes)
    assert "--cache-ram" not in " ".join(large.notes)


@pytest.mark.parametrize("gpus", [(), (CARD.model_copy(update={"used_mib": 0}),)])
def test_a_services_limit_blocks_a_plan_and_is_named(model, gpus):
    survey = GpuSurvey(gpus=gpus, ram_total_mib=10**6, ram_available_mib=10**6)
    machine = machine_of(survey, "a", limit=MemoryLimit(1, "MemoryMax= of chat.service"))
    made = plan(read_model(model), LLAMA, machine.devices, PlannedShape())
    failed = failures(made)["host_memory_fits" if gpus else "weights_fit"]
    assert failed.endswith("of 1 MiB, by MemoryMax= of chat.service")


@pytest.mark.parametrize(
    ("details", "container", "mib", "source"),
    [
        ({"limit 7 memory.max /system.slice/chat.service": 300 * MIB}, 0, 300, "MemoryMax= of"),
        ({"limit llm.slice MemoryMax": 200 * MIB}, 0, 200, "MemoryMax= of llm.slice"),
        ({"limit 7 memory.max /": 100 * MIB, "limit 8 memory.max /x": MIB}, 0, 100, "cgroup /"),
        ({"MemoryHigh": "infinity"}, 50 * MIB, 50, "container"),
    ],
)
def test_the_lowest_limit_counts(details, container, mib, source):
    state = seen(unit={"Id": "chat.service", "MemoryMax": 300 * MIB, **details})
    limit = memory_limit(replace(state, container=Facts({"memory": (str(container),)})))
    assert (limit.mib, source in limit.source) == (mib, True)


def test_a_real_units_slice_limits_its_plan(whole_host):
    whole_host.run(
        "cd /etc/systemd/system; mkdir -p chat.service.d; "
        "printf '[Service]\\nSlice=llm-chat.slice\\n' >chat.service.d/slice.conf; "
        "printf '[Slice]\\nMemoryMax=300M\\n' >llm.slice; "
        "systemctl stop chat; systemctl daemon-reload"
    )
    inventory = whole_host.inventory("admin")
    made = make_plan(model=MODEL, host="whole", seq_len=8192, inventory=inventory)
    assert "of 300 MiB, by MemoryMax= of llm.slice" in failures(made)["sequence_fits"]
