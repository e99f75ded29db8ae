import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.capacity.free_gpus import HeldGpus, sort_cards
from fleet.host.gpus import Gpu, read_gpus, read_sample
from fleet.host.gpus.amd import read_amd_smi
from fleet.host.gpus.kfd import read_kfd, with_topology
from fleet.host.gpus.masks import apply_masks, no_room
from fleet.host.gpus.nvidia import read_nvidia
from fleet.host.scripts import Section, script
from fleet.inventory.schema import AuditPolicy
from fleet.jobs.audit.host_rules import card_findings
from fleet.jobs.plan.machine import machine_of
from fleet.rendering import TEMPLATES
from tests.standins.gpus import HIP_ORDER, StandinGpus
from tests.support.recordings import recording


@pytest.fixture
def host(tmp_path):
    """This machine, with tmp_path first on its PATH and as its /sys."""

    class Host:
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "FLEET_SYSFS": str(tmp_path)}

        def bash(self, text, env):
            return subprocess.run(
                ["bash"], input=text.encode(), capture_output=True, env=self.env | env, timeout=60
            )

        def survey(self, **env):
            sent = script("gpus.sh")
            return read_gpus(sent.sections(self.bash(sent.text, env).stdout))

        def sample(self, **env):
            done = self.bash(f"set -u; {(TEMPLATES / 'lib/gpus.sh').read_text()}\nsample_gpus", env)
            assert not done.stderr
            return done.returncode, done.stdout.decode()

        def tool(self, name, output):
            (tmp_path / "answer").write_text(output)
            (tmp_path / name).write_text(f"#!/bin/sh\ncat {tmp_path}/answer\n")
            (tmp_path / name).chmod(0o755)

    return Host()


def nvidia(capture, state):
    cards, apps = (
        recording(f"nvidia-smi/{capture}/{state}.{query}.csv").read_text()
        for query in ("query-gpu", "compute-apps")
    )
    (gpu,), driver = read_nvidia(cards, apps)
    return gpu, driver


@pytest.mark.parametrize("state", ["idle", "load"])
def test_every_nvidia_recording_is_read(state):
    captures = [p.name for p in recording("nvidia-smi").glob("*_*")]
    assert len(captures) == 8
    for capture in captures:
        gpu, driver = nvidia(capture, state)
        assert capture.endswith(driver)
        assert 0 <= gpu.total_mib - gpu.used_mib - gpu.free_mib < 700
        assert gpu.partitioned == ("-mig" in capture)
        assert gpu.architecture in ("7.5", "8.9", "9.0")
        assert gpu.temperature_c > 10
        assert gpu.processes or state == "idle"


def test_nvidia_processes_have_their_memory_or_none():
    gpu, _ = nvidia("linux-h100-mig_590.48.01", "load")
    assert [(p.pid, p.used_mib) for p in gpu.processes][-1] == (21198, 7484)
    gpu, _ = nvidia("windows-geforce-rtx-2080-super_591.86", "idle")
    assert {p.used_mib for p in gpu.processes} == {None}


def test_memory_that_a_container_may_not_read_is_unknown():
    text = recording("nvidia-smi/from-issues/a100-mig-container.query-gpu.csv").read_text()
    (gpu,), _ = read_nvidia(text, None)
    assert (gpu.total_mib, gpu.used_mib, gpu.free_mib, gpu.processes) == (None,) * 4


def test_a_gb10_has_the_hosts_ram(host):
    host.tool("nvidia-smi", recording("nvidia-smi/from-issues/gb10.query-gpu.csv").read_text())
    found = host.survey()
    assert found.gpus[0].unified
    assert found.gpus[0].total_mib == found.ram_total_mib > 0


def test_the_amd_smi_recording_is_read_after_a_warning():
    text = recording("amd-smi/static_mi210_gpu_data.json").read_text()
    gpus, _ = read_amd_smi(f"WARNING: User is missing the following required groups\n{text}")
    assert (gpus[0].architecture, gpus[0].total_mib, gpus[0].used_mib) == ("gfx90a", 65520, None)


def test_amd_smi_6_0_has_bare_numbers_and_no_architecture(host):
    synthetic = json.dumps(
        [{"gpu": 0, "vram": {"vram_size_mb": 65520}, "mem_usage": {"used_vram": 10}}]
    )
    (gpu,), _ = read_amd_smi(synthetic, memory=synthetic)
    assert (gpu.free_mib, gpu.architecture) == (65510, None)
    host.tool("amd-smi", synthetic)
    assert host.sample() == (0, "0 10 -\n")


@pytest.mark.parametrize(
    ("name", "count"), [("mi100_rocm571", 6), ("mi100_rocm602", 4), ("rx6700xt_rocm612", 1)]
)
def test_rocm_smi_recordings_give_the_same_levels_to_survey_and_sample(host, name, count):
    host.tool("rocm-smi", recording(f"rocm-smi/{name}.json").read_text())
    gpus, sample = host.survey().gpus, read_sample(host.sample()[1])
    assert len(gpus) == count
    assert all(gpu.bus and gpu.name != "AMD GPU" for gpu in gpus)
    assert [(g.index, int(g.used_mib), int(g.free_mib)) for g in gpus] == [
        (s.index, s.used_mib, s.free_mib) for s in sample
    ]


@pytest.mark.parametrize(
    ("name", "count", "gfx", "partitioned"),
    [
        ("mi210x8", 8, "gfx90a", False),
        ("mi300x-cpx", 63, "gfx942", True),
        ("mi308x-partitioned", 32, "gfx942", True),
    ],
)
def test_kfd_alone_finds_cards_and_partitions(host, tmp_path, name, count, gfx, partitioned):
    for line in recording(f"kfd/{name}.txt").read_text().splitlines():
        path, _, text = line.partition(":")
        file = tmp_path / "class/kfd/kfd/topology" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as out:
            out.write(f"{text}\n")
    found = host.survey()
    assert (found.source, len(found.gpus)) == ("kfd", count)
    assert {(g.architecture, g.partitioned, g.used_mib) for g in found.gpus} == {
        (gfx, partitioned, None)
    }
    assert host.sample() == (0, "".join(f"{index} - -\n" for index in range(count)))


def test_hip_order_comes_from_the_topology_by_pci_address():
    nodes = read_kfd(recording("kfd/mi210x8.txt").read_text())
    listed = [
        Gpu(index=index, vendor="amd", name="MI210", bus=bus)
        for index, bus in enumerate(sorted(node.bus for node in nodes))
    ]
    assert tuple(gpu.runtime_index for gpu in with_topology(listed, nodes)) == HIP_ORDER


@pytest.mark.parametrize(
    ("env", "left"),
    [
        ({"HIP": "0,1"}, [2, 3]),
        ({"ROCR": "1", "HIP": "1"}, []),
        ({"ROCR": "4,5", "HIP": "1"}, [6]),
        ({"HIP": "", "CUDA": "2"}, [0]),
        ({"HIP": "3", "CUDA": "2"}, [1]),
        ({"HIP": ""}, list(range(8))),
        ({"ROCR": ""}, []),
        ({"HIP": "0,x,1"}, [3]),
        ({"ROCR": "GPU-0000000000000002"}, [1]),
    ],
)
def test_amd_masks_count_in_hip_order(host, tmp_path, env, left):
    StandinGpus(tmp_path, "MI300X", 8)
    found = host.survey(**{f"{name}_VISIBLE_DEVICES": mask for name, mask in env.items()})
    assert [gpu.index for gpu in found.gpus if gpu.visible] == left


def test_a_numbered_mask_over_mixed_nvidia_cards_needs_a_stated_order():
    gpus = [Gpu(index=i, vendor="nvidia", name=n, runtime_index=i) for i, n in enumerate("ab")]
    env = {"CUDA_VISIBLE_DEVICES": "1"}
    assert [gpu.visible for gpu in apply_masks(gpus, env)] == [None, None]
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    assert [gpu.visible for gpu in apply_masks(gpus, env)] == [False, True]


@pytest.mark.parametrize(("card", "idle", "usable"), [("H100", 0, 81080), ("MI355X", 283, 294896)])
def test_levels_and_processes_are_reported(host, tmp_path, card, idle, usable):
    cards = StandinGpus(tmp_path, card, 2)
    cards.add_process(0, 77, 1000, "train, fast")
    cards.set_used(1, None)
    first, second = host.survey().gpus
    assert (first.used_mib, first.temperature_c, first.errors) == (idle + 1000, 41, 0)
    assert [(p.pid, p.name, p.used_mib) for p in first.processes] == [(77, "train, fast", 1000)]
    assert (second.used_mib, second.free_mib, second.processes) == (None, None, ())
    assert host.sample() == (0, f"0 {idle + 1000} {usable - idle - 1000}\n1 - -\n")


def test_a_cpu_host_has_no_gpus_and_no_problem(host):
    found = host.survey()
    assert (found.gpus, found.problem, host.sample()) == ((), None, (0, ""))


def test_a_failing_tool_is_quoted(host, tmp_path):
    StandinGpus(tmp_path).fail("Failed to initialize NVML: Driver/library version mismatch")
    assert "version mismatch" in host.survey().problem
    assert host.sample() == (9, "")


@pytest.mark.parametrize("card", ["H100", "MI300X"])
def test_a_tool_that_cannot_be_killed_does_not_hold_the_script(host, tmp_path, card):
    cards = StandinGpus(tmp_path, card)
    cards.hang(unkillable=True)
    try:
        assert "did not answer" in host.survey(GPU_TIMEOUT="1").problem
        assert host.sample(GPU_TIMEOUT="1") == (124, "")
    finally:
        cards.recover()


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["N/A", "7"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["gpu", "gpu_data", "card0", "asic", "process_list", "value"]), inner
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from(["nvidia-smi", "amd-smi", "rocm-smi"]), st.text() | JSON.map(json.dumps))
def test_any_output_gives_cards_or_a_problem(source, output):
    sections = {f"gpu-{name}": Section(0, output.encode()) for name in ("cards", "processes")}
    found = read_gpus({"gpu-host": Section(0, f"source={source}\n".encode()), **sections})
    assert found.gpus or found.problem


def test_a_card_that_needs_a_reset_is_critical_and_is_never_chosen(host):
    synthetic = [
        f"{n}, RTX 5090, {heat}, 32607 MiB, 2 MiB, 32110 MiB"
        for n, heat in enumerate(["[GPU requires reset]", 41])
    ]
    header = (
        "index, name, temperature.gpu, memory.total [MiB], memory.used [MiB], memory.free [MiB]"
    )
    host.tool("nvidia-smi", "\n".join([header, *synthetic]))
    found = host.survey()
    [finding] = card_findings(found, AuditPolicy(), had=2)
    assert (finding.severity, finding.message) == ("critical", "GPU 0 reads `GPU requires reset`.")
    assert [device.index for device in machine_of(found, "box").devices] == [1]
    assert [gpu.index for gpu in sort_cards(found, {}, HeldGpus()).free] == [1]
    assert [no_room(found, {"CUDA_VISIBLE_DEVICES": n}) for n in "01"] == [
        "GPU 0 reads `GPU requires reset`",
        None,
    ]


RAM_MIB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
POOL_MIB = 4 * RAM_MIB


def amd_host(host, folder, tool, cards):
    """Synthetic cards: a gfx name, and MiB of VRAM and of GTT, with 100 and 14 used."""
    amd, rocm = [], {}
    for index, (gfx, vram, gtt) in enumerate(cards):
        sizes = {"vram_used": 100, "vram_total": vram, "gtt_used": 14, "gtt_total": gtt}
        node = folder / f"class/kfd/kfd/topology/nodes/{index}"
        drm = folder / f"class/drm/renderD{index}/device"
        for each in (node, drm):
            each.mkdir(parents=True)
        version = int(gfx[3:-2]) * 10000 + int(gfx[-2], 16) * 100 + int(gfx[-1], 16)
        (node / "properties").write_text(
            f"simd_count 80\ngfx_target_version {version}\ndrm_render_minor {index}\n"
        )
        usage, rocm[f"card{index}"] = {}, {"GFX Version": gfx}
        for name, mib in sizes.items():
            kind, what = name.split("_")
            (drm / f"mem_info_{name}").write_text(f"{mib << 20}\n")
            usage[f"{what}_{kind}"] = {"value": mib, "unit": "MB"}
            rocm[f"card{index}"][f"{kind.upper()} Total {'Used ' * (what == 'used')}Memory (B)"] = (
                str(mib << 20)
            )
        amd.append({"gpu": index, "asic": {"target_graphics_version": gfx}, "mem_usage": usage})
    if tool != "kfd":
        host.tool(tool, json.dumps(amd if tool == "amd-smi" else rocm))


@pytest.mark.parametrize("tool", ["amd-smi", "rocm-smi", "kfd"])
@pytest.mark.parametrize(
    ("cards", "levels"),
    [
        ([("gfx1151", 512, POOL_MIB)], [(14, POOL_MIB - 14)]),
        ([("gfx1103", 512, POOL_MIB)], [(14, POOL_MIB - 14)]),
        ([("gfx1151", 98304, 16000)], [(100, 98204)]),
        ([("gfx1100", 24560, POOL_MIB), ("gfx1036", 512, POOL_MIB)], [(100, 24460), (100, 412)]),
        (
            [("gfx1100", 24560, POOL_MIB), ("gfx1151", 512, POOL_MIB)],
            [(100, 24460), (14, POOL_MIB - 14)],
        ),
    ],
    ids=["Strix Halo", "laptop", "large carve-out", "desktop", "with a card"],
)
def test_unified_memory_is_one_pool_in_survey_and_sample(host, tmp_path, tool, cards, levels):
    amd_host(host, tmp_path, tool, cards)
    for found in (host.survey().gpus, read_sample(host.sample()[1])):
        assert [(gpu.used_mib, gpu.free_mib) for gpu in found] == levels


def test_a_pool_has_no_more_than_the_hosts_ram(host, tmp_path):
    amd_host(host, tmp_path, "rocm-smi", [("gfx1151", 512, RAM_MIB + 4096)])
    found, [sample] = host.survey(), read_sample(host.sample()[1])
    [gpu] = found.gpus
    assert (gpu.total_mib, gpu.free_mib) == (found.ram_total_mib, found.ram_available_mib)
    assert 0 < sample.free_mib < RAM_MIB


def test_a_gb10_is_sampled_by_the_hosts_ram(host, tmp_path):
    host.tool("nvidia-smi", "")
    (tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\ncase $1 in *name) echo NVIDIA GB10 ;; *) echo "0, [N/A], [N/A]" ;; esac\n'
    )
    [sample] = read_sample(host.sample()[1])
    assert sample.used_mib + sample.free_mib == RAM_MIB
