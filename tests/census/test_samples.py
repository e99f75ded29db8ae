"""What the first release stored still opens, on the controller and on a host."""

import json
import shutil
from pathlib import Path

from fleet.records.store import RECORD, run_dir
from tests.support.cli import inv, inv_json

SAMPLES = Path(__file__).parents[1] / "samples"
CENSUS = json.loads((SAMPLES / "census-v1.json").read_text())


def holds(now, then):
    """Keys may be added, and none may be lost or changed."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_a_version_1_record_opens_whole():
    folder = run_dir("census", CENSUS["run_id"])
    folder.mkdir(parents=True)
    shutil.copy(SAMPLES / "census-v1.json", folder / RECORD)
    assert holds(inv_json("report"), CENSUS)
    assert "NO FIT" in inv("report").stdout


def test_version_1_windows_and_promotions_on_a_host_are_collected_and_can_be_undone(whole_host):
    shutil.copy(SAMPLES / "host-v1.tar.gz", whole_host.path("/tmp"))
    whole_host.run("tar -xzf /tmp/host-v1.tar.gz -C /")
    where = ("--host", "whole", "--inventory", whole_host.inventory())

    windows = inv_json("status", *where)["windows"]
    assert [(w["job"], w["restore"]["state"]) for w in windows] == [
        ("promote", "restored"),
        ("census", "restored"),
    ]

    collected = inv_json("attach", *where, "--run", CENSUS["run_id"])
    assert collected["downtime_s"] == CENSUS["downtime_s"]
    figures = ("name", "verdict", "requested", "served", "ledger", "memory", "identity")
    assert holds(collected["arms"], [{key: arm[key] for key in figures} for arm in CENSUS["arms"]])

    assert "+PARALLEL=1" in inv_json("--dry", "rollback", *where)["diff"]
