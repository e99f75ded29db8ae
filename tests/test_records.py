"""Records are written whole, stay inside their folder, and fail one at a time."""

import os
import stat
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import BadInput, Refused
from fleet.measure.forecast import earlier_runs
from fleet.paths import write_atomically
from fleet.records import store
from fleet.records.window import Requests, total_requests
from fleet.values import Document
from tests.support.censuses import census


class Note(Document):
    text: str


def save(run_id, text="hello", evidence=None):
    return store.save_run("note", run_id, Note(text=text), evidence or {})


def test_a_run_is_found_by_id_by_prefix_or_as_the_newest():
    for run_id in ("20260101-a", "20260102-b", "20260201-c"):
        save(run_id, run_id[-1])
    found = [store.load_run("note", name, Note).text for name in ("20260101-a", "20260102", None)]
    assert found == ["a", "b", "c"]
    with pytest.raises(BadInput, match="2 runs have '202601' in"):
        store.load_run("note", "202601", Note)
    with pytest.raises(BadInput, match="The newest is 20260201-c"):
        store.load_run("note", "../note/20260101-a", Note)


def test_only_the_runs_that_are_needed_are_read(monkeypatch):
    for number in range(40):
        run = census(run_id=f"run-{number:02}", host=("gpu1", 'o"ther')[number % 2], arms=[])
        store.save_run("census", run.run_id, run, {})
    read, real = [], store.read_run
    monkeypatch.setattr(store, "read_run", lambda *given: read.append(given[1]) or real(*given))
    assert [run.run_id for run in earlier_runs("gpu1", "chat")] == read
    assert read == [f"run-{number}" for number in range(38, 18, -2)]
    assert (earlier_runs("gpu1", "another"), len(read)) == ([], 10)
    assert len(earlier_runs('o"ther', "chat")) == 10


def test_a_record_carries_its_schema_number_and_is_private():
    folder = save("a")
    assert '"schema": 1' in (folder / "record.json").read_text()
    assert stat.S_IMODE(folder.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not whole JSON"),
        (b'{"schema": 1, "te', "not whole JSON"),
        (b"\xff\x00\xff", "not whole JSON"),
        (b"[" * 100_000, "not whole JSON"),
        (b"[]", "no schema number"),
        (b'{"schema": 2, "text": "x"}', "a newer fleet wrote it"),
        (b'{"schema": 1, "text": 5}', "text: "),
    ],
    ids=len,
)
def test_one_damaged_record_hides_no_other(content, reason):
    save("a", "old"), save("c", "new")
    (save("b") / "record.json").write_bytes(content)
    damaged = []
    runs = store.readable_runs("note", Note, on_damaged=damaged.append)
    assert [run.text for run in runs] == ["new", "old"]
    assert [(bad.path.parent.name, reason in bad.reason) for bad in damaged] == [("b", True)]
    with pytest.raises(BadInput, match=reason):
        store.load_run("note", "b", Note)


def test_a_record_past_the_limit_is_not_read():
    os.truncate(save("a") / "record.json", store.MAX_RECORD_BYTES + 1)
    assert "over the limit" in store.read_run("note", "a", Note).reason


def test_keys_that_a_later_version_added_are_passed_over():
    (save("a") / "record.json").write_text('{"schema": 1, "text": "x", "added": 1}')
    assert store.load_run("note", "a", Note).text == "x"


def test_a_reader_never_sees_half_a_file(tmp_path):
    path, versions = tmp_path / "file", (b"a" * 500_000, b"b" * 300_000)
    write_atomically(path, versions[0])
    writer = threading.Thread(
        target=lambda: [write_atomically(path, versions[n % 2]) for n in range(20)]
    )
    writer.start()
    while writer.is_alive():
        assert path.read_bytes() in versions
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_record_and_no_litter(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    folder = save("a", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Refused, match="No space left"):
        save("a", "new")
    assert store.load_run("note", "a", Note).text == "old"
    assert [path.name for path in folder.iterdir()] == ["record.json"]


def test_a_device_or_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not an ordinary file"):
        write_atomically(tmp_path / "pipe", "x")
    assert (tmp_path / "pipe").is_fifo()


@given(
    st.lists(
        st.sampled_from(["..", ".", "/", "a", "\n", "%", "-", "é" * 150, "\0", "\udcff"]),
        max_size=5,
    )
)
def test_evidence_never_leaves_its_folder(parts):
    folder = save(store.new_run_id(), evidence={"".join(parts): b"proof"})
    kept = [path for path in (folder / "evidence").rglob("*") if path.is_file()]
    assert [path.read_bytes() for path in kept] == [b"proof"]


def test_pruning_keeps_the_newest():
    for run_id in "abcd":
        save(run_id)
    store.prune_runs("note", 2)
    assert store.run_ids("note") == ["d", "c"]


def test_a_lock_refuses_a_second_holder_and_a_folder_that_cannot_be_made(tmp_path):
    path, busy = tmp_path / "state/lock", Refused("Busy.")
    with store.alone(path, busy), pytest.raises(Refused, match="Busy"), store.alone(path, busy):
        pass
    with store.alone(path, busy), pytest.raises(Refused, match="Set FLEET_STATE_DIR"):
        store.alone(path / "lock", busy).__enter__()


def test_requests_add_up_with_the_longest_wait_and_what_one_window_lacks_is_unknown():
    parts = Requests(held=2, longest_wait_s=7, cut=0), Requests(held=3, longest_wait_s=4, cut=1)
    assert total_requests(parts) == Requests(held=5, longest_wait_s=7, cut=1)
    assert total_requests((*parts, Requests(cut=2))) == Requests(cut=3)
