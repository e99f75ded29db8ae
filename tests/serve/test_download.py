"""The host's own curl against a stand-in hub."""

import time
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from fleet.errors import Refused
from fleet.jobs.serve import download as downloading
from fleet.jobs.serve.download import download_of
from fleet.models.description import ModelFile
from fleet.models.reader import read_model
from fleet.progress import SILENT, Progress
from tests.serve.support import LLAMA, large_model
from tests.standins.hub import COMMIT

REPOSITORY = "org/tiny"
WEIGHTS = "model.safetensors"


@pytest.fixture
def files(bench):
    wanted = {path.name: path.read_bytes() for path in bench.checkpoint().iterdir()}
    wanted |= {"tokenizer $(touch hit) %.json": b"{}", "same.json": b"{}", "empty.txt": b""}
    bench.hub.publish(REPOSITORY, {**wanted, "README.md": b"#", "original/params.json": b"[]"})
    return wanted


def fetch(bench, progress=SILENT, models_dir=None):
    with bench.lab.host() as host:
        download = download_of(host, read_model(REPOSITORY), models_dir)
        downloading.fetch([(download, cached := download.look())], progress)
    return {path.name: path.read_bytes() for path in Path(cached.folder).iterdir()}


def test_several_hosts_download_side_by_side(bench, files):
    with bench.lab.host() as host:
        places = (bench.lab.home / "models" / name for name in "ab")
        downloads = [download_of(host, read_model(REPOSITORY), str(place)) for place in places]
        downloading.fetch(wanted := [(each, each.look()) for each in downloads], SILENT)
    for _, cached in wanted:
        assert {path.name: path.read_bytes() for path in Path(cached.folder).iterdir()} == files


def offsets(bench):
    return [offset for name, offset in bench.hub.fetched if name == WEIGHTS]


def test_a_gated_model_lands_in_the_hubs_own_layout_and_is_fetched_once(bench, files, monkeypatch):
    bench.hub.token = "hf_gate"
    monkeypatch.setenv("HF_TOKEN", "hf_gate")
    assert fetch(bench) == fetch(bench) == files
    assert offsets(bench) == [0]
    found = try_to_load_from_cache(REPOSITORY, WEIGHTS, cache_dir=bench.cache, revision=COMMIT)
    assert Path(found).read_bytes() == files[WEIGHTS]
    assert not [p for p in bench.cache.rglob("*") if p.is_file() and b"hf_gate" in p.read_bytes()]


def test_a_download_that_is_cut_off_resumes_where_it_stopped(bench, files, tmp_path):
    bench.hub.fault = lambda name, offset, data: data[:1_000_000] if offset < 2_000_000 else 403
    with pytest.raises(Refused, match=r"model.safetensors: .*403"):
        fetch(bench, models_dir=str(tmp_path / "big disk"))
    bench.hub.fault = lambda name, offset, data: data
    assert fetch(bench, models_dir=str(tmp_path / "big disk")) == files
    assert offsets(bench) == [0, 1_000_000, 2_000_000, 2_000_000]


def test_the_host_waits_as_long_as_a_429_asks(bench, files):
    asked = []

    def limited_once(name, offset, data):
        asked.extend([time.monotonic()] if name == WEIGHTS else [])
        return 429 if name == WEIGHTS and len(asked) == 1 else data

    bench.hub.limited, bench.hub.fault = {"RateLimit": '"resolvers";r=0;t=2'}, limited_once
    assert fetch(bench) == files
    assert len(asked) == 2 and asked[1] - asked[0] >= 3


def test_a_file_too_large_for_one_request_comes_in_pieces(bench, files, monkeypatch):
    monkeypatch.setattr("fleet.jobs.serve.download.PIECE_BYTES", 1_000_000)
    bench.hub.most_bytes = 1_000_000
    assert fetch(bench) == files
    assert offsets(bench) == list(range(0, len(files[WEIGHTS]), 1_000_000))


def test_a_mirror_without_ranges_sends_the_whole_file_again(bench, files, monkeypatch):
    monkeypatch.setattr("fleet.jobs.serve.download.PIECE_BYTES", 1_000_000)

    def forget_ranges(name, offset, data):
        bench.hub.takes_ranges &= name != WEIGHTS
        return data

    bench.hub.fault = forget_ranges
    assert fetch(bench) == files


def test_a_file_that_arrives_damaged_is_not_kept(bench, files):
    bench.hub.fault = lambda name, offset, data: data[::-1] if name == WEIGHTS else data
    with pytest.raises(Refused, match="does not match the hub's checksum"):
        fetch(bench)
    bench.hub.fault = lambda name, offset, data: data
    assert fetch(bench) == files


def test_ctrl_c_ends_the_download_on_the_host(bench, files):
    class Impatient(Progress):
        def step(self, text):
            if bench.hub.fetched:
                raise KeyboardInterrupt

    bench.hub.delay_s = 25
    with pytest.raises(KeyboardInterrupt):
        fetch(bench, Impatient())
    lock = bench.cache / "models--org--tiny/.fleet/lock"
    assert bench.lab.run(f"flock --wait 15 {lock} echo free") == "free"


def test_a_model_that_the_disk_cannot_hold_is_refused_before_any_byte(bench):
    bench.hub.publish(LLAMA, {**large_model(LLAMA), WEIGHTS: 2**55})
    with pytest.raises(Refused, match=r"and the disk of .* has"):
        bench.serve(LLAMA)
    assert (bench.hub.fetched, bench.cache.exists()) == ([], False)


def test_a_listing_that_leaves_its_folder_is_refused(bench, files):
    model = replace(read_model(REPOSITORY), files=(ModelFile("../x.safetensors", 1),))
    bench.hub.publish(REPOSITORY, {"../x.safetensors": b"x"})
    with bench.lab.host() as host, pytest.raises(Refused, match="makes no sense"):
        download_of(host, model, None)
