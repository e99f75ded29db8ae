"""Synthetic logs in llama.cpp's format, and the host's reader of a file, run on this machine."""

import os
import subprocess
import time
from datetime import UTC, datetime
from typing import NamedTuple

from fleet.engines import engine_named
from fleet.host.scripts import Script
from fleet.inventory.workload import parse_slo
from fleet.measure.traffic.conclusions import with_conclusions
from fleet.measure.traffic.log import read_summary, reader_settings
from fleet.records.traffic import Traffic
from fleet.rendering import assemble
from tests.support.bash import MARK

HOUR = 3600
NOW = int(time.time()) // HOUR * HOUR - HOUR // 2
"""Half past an hour, a little while ago."""


class Asked(NamedTuple):
    at: float
    """Seconds since the server started."""
    prompt: int = 100
    output: int = 11
    cached: int = 0
    prefill_ms: float = 200
    decode_ms: float = 500
    slot: int = 0

    @property
    def end(self):
        return self.at + (self.prefill_ms + self.decode_ms) / 1000


def stamp(seconds):
    minutes, ms = divmod(round(seconds * 1000), 60_000)
    return f"{minutes}.{ms // 1000:02}.{ms % 1000:03}.000 I "


def launch_line(asked, task, stamp=stamp):
    place = f"id {asked.slot:2} | task {task}"
    return f"{stamp(asked.at)}slot launch_slot_: {place} | processing task, is_child = 0\n"


def ending_lines(asked, task, stamp=stamp):
    place, read = f"id {asked.slot:2} | task {task}", asked.prompt - asked.cached

    def timing(name, ms, tokens):
        rates = f"{ms / tokens:8.2f} ms per token, {1000 * tokens / ms:8.2f} tokens per second"
        return f"{name:>16} = {ms:10.2f} ms / {tokens:5} tokens ({rates})\n"

    return (
        f"{stamp(asked.end)}slot print_timing: {place} | \n"
        + timing("prompt eval time", asked.prefill_ms, read)
        + timing("eval time", asked.decode_ms, asked.output)
        + f"      total time = {asked.prefill_ms + asked.decode_ms:10.2f} ms / "
        + f"{read + asked.output:5} tokens\n"
        + f"{stamp(asked.end)}slot      release: {place} | stop processing: "
        + f"n_tokens = {asked.prompt + asked.output - 1}, truncated = 0\n"
    )


def run_of(requests, lasts, stamp=stamp):
    """The log of one server, from its boot to a last line after so many seconds."""
    lines = [(1, f"{stamp(1)}srv          main: server is listening on http://127.0.0.1:8080\n")]
    for task, asked in enumerate(requests):
        lines.append((asked.at, launch_line(asked, task, stamp)))
        lines.append((asked.end, ending_lines(asked, task, stamp)))
    lines.append((lasts, f"{stamp(lasts)}srv  update_slots: all slots are idle\n"))
    boot = f"{stamp(0.01)}system_info: n_threads = 1\n"
    return boot + "".join(text for _, text in sorted(lines, key=lambda line: line[0]))


def written(path, data, at=NOW):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    os.utime(path, (at, at))
    return path


def file_script(path, engine="llamacpp", since=NOW - 24 * HOUR, sample=4000, **settings):
    settings = {
        **reader_settings(engine_named(engine).traffic, since),
        "SAMPLE": sample,
        "STARTED": 0,
        "OUTAGES": (),
        **dict.fromkeys(("MODEL_NAMES", "ONLY_MODEL", "OWN_SPANS")),
        **settings,
    }
    parts = ("lib/base.sh", "lib/sections.sh", "traffic/summary.sh")
    return Script(
        assemble({**settings, "MARK": MARK, "LOG": str(path)}, *parts) + "report_file\n", MARK
    )


def host_output(path, engine="llamacpp", since=NOW - 24 * HOUR, env=None, **settings):
    script = file_script(path, engine, since, **settings)
    env = {**os.environ, **(env or {})}
    done = subprocess.run(["bash"], input=script.text.encode(), capture_output=True, env=env)
    assert not done.stderr, done.stderr
    return done.stdout


def traffic_from(output, engine="llamacpp", since=NOW - 24 * HOUR, slo=None, names=(), until=NOW):
    blank = Traffic(host="h", service="s", source="log", until=datetime.fromtimestamp(until, UTC))
    sections = Script("", MARK).sections(output)
    traffic = read_summary(blank, engine_named(engine).traffic, sections, since, names)
    return with_conclusions(traffic, parse_slo(slo) if slo else ())


def traffic_in(path, engine="llamacpp", since=NOW - 24 * HOUR, slo=None, until=NOW, **settings):
    names = settings.get("MODEL_NAMES", "").splitlines()
    output = host_output(path, engine, since, **settings)
    return traffic_from(output, engine, since, slo, names, until)
