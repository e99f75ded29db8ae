"""Many hosts at once: bounded, in order, and each with its own outcome."""

import threading

import pytest

from fleet import inventory
from fleet.errors import BadInput, Unreachable
from fleet.host.pool import visit_hosts
from fleet.progress import SILENT, Progress


@pytest.fixture
def loaded(tmp_path):
    """Nothing is dialled, because no script is run."""
    path = tmp_path / "inventory.yaml"
    path.write_text("hosts:\n" + "".join(f"  h{n}:\n" for n in range(100)))
    return inventory.load(path)


def test_exactly_the_allowed_number_work_at_once(loaded):
    together, threads = threading.Barrier(4, timeout=30), set()

    def work(site):
        threads.add(threading.get_ident())
        together.wait()
        return site.name

    names = loaded.select()
    assert list(visit_hosts(loaded, names, work, SILENT, parallel=4).items()) == [
        (n, n) for n in names
    ]
    assert len(threads) == 4


def test_a_stuck_host_holds_up_no_other_and_keeps_its_place(loaded):
    last_done = threading.Event()

    def work(site):
        if site.name == "h0":
            assert last_done.wait(30)
            raise Unreachable("silent")
        if site.name == "h99":
            last_done.set()

    outcomes = visit_hosts(loaded, loaded.select(), work, SILENT, parallel=2)
    assert outcomes.pop("h0").message == "silent"
    assert outcomes == {f"h{n}": None for n in range(1, 100)}


def test_a_bug_is_not_taken_for_a_failed_host(loaded):
    with pytest.raises(ZeroDivisionError):
        visit_hosts(loaded, loaded.select(), lambda site: 1 / 0, SILENT)


def test_progress_is_a_few_lines_for_any_number_of_hosts(loaded):
    steps = []
    progress = Progress()
    progress.step = steps.append
    visit_hosts(loaded, loaded.select(), lambda site: None, progress)
    assert steps == [f"{n} of 100 hosts done" for n in range(10, 101, 10)]


@pytest.mark.parametrize("parallel", [0, 201])
def test_a_pool_too_small_or_large_is_refused(loaded, parallel):
    with pytest.raises(BadInput, match="Use 1 to 200"):
        visit_hosts(loaded, ["h0"], print, SILENT, parallel=parallel)
