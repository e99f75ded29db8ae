"""Arms that were measured beside production. The figures are synthetic."""

from fleet.measure.memory import read_memory
from fleet.measure.sharing import explained, rate_flags, without_production
from fleet.records.manifest import Sharing
from tests.support.censuses import arm

SHARED = Sharing(same_device=True, others_mib={"GPU 0": 1000}, production_ram_mib=300)
FILES = {"idle": "0 16000 8000\n", "settle": "0 23000 1000\n", "samples": "0 23400 600\n"}


def test_what_production_held_counts_as_free_and_a_strangers_memory_does_not():
    memory = without_production(read_memory(FILES, [0]), SHARED)
    assert (memory.used_mib, memory.peak_mib, memory.free_at_peak_mib) == (8000, 8400, 15600)
    assert (memory.devices[0].idle_mib, memory.devices[0].production_mib) == (1000, 15000)


def test_in_ram_the_arms_own_size_stays_as_measured():
    memory = without_production(read_memory({"settle": "ram 200 900\n"}, []), SHARED)
    assert (memory.used_mib, memory.free_mib) == (200, 1200)


def test_only_a_shared_device_flags_rates_and_voids_a_failed_allocation():
    alone, failed = Sharing(same_device=False), arm("a", verdict="no_fit", reason="out of memory")
    assert "a shared card" in rate_flags(SHARED, [0])[0]
    assert explained(failed, SHARED).verdict == "skipped"
    assert (rate_flags(alone, [1]), explained(failed, alone)) == ((), failed)
