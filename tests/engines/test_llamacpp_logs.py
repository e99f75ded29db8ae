"""llama.cpp's log, on recordings from real GPUs. The expected sums are written out term by term."""

import json

import pytest

from fleet.engines import ENGINES, engine_named
from fleet.records.shape import Shape
from tests.support.recordings import recording

read = engine_named("llamacpp").bootlog.read

# Weights, KV, recurrent state, compute; then a draft model and a projector.
LEDGERS = {
    "01": (2113.28 + 2290.21, 544 + 480, None, 640.01 + 640.02, None),
    "02": (22412.07 + 17714.47 + 21610.08 + 42786.36, 2074, None, 3285 + 788 * 3 + 0.01, None),
    "03": (12036.68, 1314 + 24, None, 398.38, None),
    "04": (12782.11, 640 + 600, None, 532.62, None),
    "05": (10441.97, 1024, 149.62, 495, 459.33 + 887.99 + 248.10),
    "06": (8045.05, 2048, 50.25, 2220.01, 875.61),
    "07": (20583.34, 1280, 1005, 497, None),
    "08": (43760.42, 3102, 75.38, 423.76, None),
    "09": (None, None, None, None, None),
    "10": (1242.03, 6144, None, None, None),
    "11": (2859.92, 384 + 96, None, 169.67, None),
    "12": (None, 3 * 3840, None, None, None),
    "15": (None, None, None, None, None),
}
SHAPES = {
    "02": (1, 16384, None),
    "03": (4, 56064, True),
    "04": (2, 16384, False),
    "05": (1, 16384, False),
    "06": (1, 65536, False),
    "07": (16, 4096, False),
    "08": (1, 132352, False),
    "09": (1, 12288, False),
    "11": (8, 2048, False),
    "15": (1, 50176, False),
}
READY = ("03", "04", "05", "06", "07", "08", "09", "11")


def log(number):
    return next(recording("llamacpp-logs").glob(f"{number}-*.log")).read_text()


def test_every_recorded_log_has_an_expectation():
    assert {path.name[:2] for path in recording("llamacpp-logs").iterdir()} == set(LEDGERS)


@pytest.mark.parametrize("number", LEDGERS)
def test_a_recorded_log_gives_its_ledger_shape_and_outcome(number):
    boot = read(log(number))
    sizes = tuple(boot.ledger.model_dump(exclude={"devices"}).values())
    assert sizes == pytest.approx(LEDGERS[number], abs=0.001)
    assert tuple(boot.shape.model_dump().values())[:3] == SHAPES.get(number, (None, None, None))
    assert boot.ready == (number in READY)
    assert (boot.out_of_memory is not None) == (number in ("06", "10", "12", "15"))
    assert (boot.error is not None) == (number in ("10", "12"))
    assert (boot.spill is not None) == (number in ("02", "10", "11"))


def test_each_device_has_its_own_line_and_host_memory_is_apart():
    devices = {d.device: (d.on_host, d.model_mib, d.kv_mib) for d in read(log("01")).ledger.devices}
    assert devices == {
        "CPU": (True, 281.81, None),
        "CUDA0": (False, 2113.28, 544),
        "CUDA1": (False, 2290.21, 480),
        "CUDA_Host": (True, None, None),
    }


def test_the_buffers_of_every_recorded_boot_are_counted_on_the_right_side():
    boots = json.loads(recording("llamacpp-boots.json").read_text())
    for boot in boots:
        kinds = {"model": boot["model_buffers_mib"] or [], "KV": boot["kv_buffers_mib"] or []}
        lines = [
            f"load: {device:>12} {kind} buffer size = {mib:8.2f} MiB"
            for kind, buffers in kinds.items()
            for device, mib in buffers
        ]
        cards = ("CUDA", "ROCm", "Vulkan", "Metal", "MTL")
        on_gpus = [
            [mib for device, mib in buffers if device.startswith(cards) and "Host" not in device]
            for buffers in kinds.values()
        ]
        counted = on_gpus if any(on_gpus) else [[mib for _, mib in b] for b in kinds.values()]
        ledger = read("\n".join(lines)).ledger
        expected = [sum(sizes) if sizes else None for sizes in counted]
        assert [ledger.model_mib, ledger.kv_mib] == pytest.approx(expected), boot["url"]
    assert len(boots) > 20


def test_a_death_is_explained_by_its_cause_and_not_its_last_word():
    assert "allocating 4480.00 MiB on device 3" in read(log("12")).error


def test_a_shrunken_context_is_a_warning():
    assert any("from 131072 to 56064" in warning for warning in read(log("03")).warnings)


def test_running_out_of_memory_after_the_boot_is_an_error():
    boot = read(log("04") + "CUDA error: out of memory\n")
    assert (boot.ready, boot.error) == (True, "CUDA error: out of memory")


@pytest.mark.parametrize("earlier", READY)
def test_an_appended_log_is_read_for_its_last_boot(earlier):
    for last in ("02", "03", "05", "06", "08", "09", "10"):
        assert read(log(earlier) + log(last)) == read(log(last)), last


def test_a_crash_loop_does_not_add_its_boots_up():
    assert read(log("10") * 3) == read(log("10"))
    assert read(log("10") + log("04")) == read(log("04"))


@pytest.mark.parametrize(
    "death",
    [
        "error: invalid argument: --bogus",
        "/srv/serve.sh: line 9: /opt/llama-server: No such file or directory",
        "llama-server: error while loading shared libraries: libcuda.so.1: cannot open",
    ],
)
def test_a_start_that_died_at_once_does_not_inherit_the_boot_before_it(death):
    boot = read(f"{log('04')}{death}\n")
    assert (boot.ready, boot.error, boot.ledger.kv_mib) == (False, death, None)
    assert read(f"{death}\n{log('04')}") == read(log("04"))


def test_a_last_boot_that_lost_its_gpu_is_a_spill():
    lost = "ggml_cuda_init: failed to initialize CUDA: unknown error\n"
    assert "runs on the CPU" in read(log("04") + lost + log("09")).spill
    assert read(lost + log("09") + log("04")).spill is None


def test_layers_left_on_the_host_are_a_spill():
    partial = log("04").replace("offloaded 31/31", "offloaded 20/31")
    assert read(partial).spill == "only 20 of 31 layers are on the GPU"


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"\x1b[34m0.01.838.760\x1b[0m \x1b[32mI \x1b[0m{line}\r",
        lambda line: f"[50123] {line}",
        lambda line: json.dumps({"type": "log", "level": "info", "msg": f"{line}\n"}),
        lambda line: line.replace(".11 MiB", ",11 MiB"),
    ],
    ids=["colour", "router", "jsonl", "decimal comma"],
)
def test_the_dress_of_a_line_changes_no_figure(dress):
    dressed = read("\n".join(map(dress, log("04").splitlines())))
    assert (dressed.ledger, dressed.shape) == (read(log("04")).ledger, read(log("04")).shape)


@pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: engine.name)
def test_any_part_of_any_log_can_be_read_and_nothing_is_unknown_rather_than_zero(engine):
    for path in sorted(recording("").glob("*-logs/*.log")):
        text = path.read_text()
        for part in (text, text[: len(text) // 2], text[len(text) // 3 :]):
            assert 0 not in engine.bootlog.read(part).ledger.model_dump().values(), path.name
    for text in ("", "\0\ufffd" * 99, "x" * 10**6, '{"' * 5000):
        boot = engine.bootlog.read(text)
        assert not boot.ready and boot.ledger.kv_mib is None
        assert boot.shape.model_copy(update={"shared_pool": None}) == Shape()
