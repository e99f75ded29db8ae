"""nvidia-smi's CSV, read by its header."""

import re

from fleet.host.gpus import fields
from fleet.host.gpus.values import Gpu, GpuProcess

Row = dict[str, str]

_FAULT = re.compile(r"\[(GPU requires (?:reset|restart)|GPU is lost|Unknown Error)\]|(ERR!)")


def read_nvidia(cards: str, processes: str | None) -> tuple[list[Gpu], str | None]:
    """The cards and the driver's version. `processes` is None where that query failed."""
    rows = _rows(cards, "name")
    running = None if processes is None else _rows(processes, "process_name")
    gpus = [_gpu(position, row, running) for position, row in enumerate(rows)]
    return gpus, fields.text(rows[0].get("driver_version")) if rows else None


def _rows(output: str, free_text: str) -> list[Row]:
    """Nothing is quoted, so surplus separators belong to the one column of free text."""
    header: list[str] = []
    rows = []
    for line in output.splitlines():
        cells = line.split(", ")
        if not header:
            names = [re.sub(r" \[.*", "", cell).strip() for cell in cells]
            header = names if free_text in names else []
        elif len(cells) >= len(header):
            start = header.index(free_text)
            end = start + 1 + len(cells) - len(header)
            cells[start:end] = [", ".join(cells[start:end])]
            rows.append(dict(zip(header, cells, strict=True)))
    return rows


def _gpu(position: int, row: Row, running: list[Row] | None) -> Gpu:
    given = fields.whole(row.get("index"))
    index = position if given is None else given
    uuid = fields.text(row.get("uuid"))
    fault = next(filter(None, (_FAULT.fullmatch(cell.strip()) for cell in row.values())), None)
    return Gpu(
        index=index,
        vendor="nvidia",
        name=fields.text(row["name"]) or "NVIDIA GPU",
        uuid=uuid,
        bus=fields.bus(row.get("pci.bus_id")),
        architecture=fields.text(row.get("compute_cap")),
        total_mib=fields.number(row.get("memory.total")),
        used_mib=fields.number(row.get("memory.used")),
        free_mib=fields.number(row.get("memory.free")),
        unified=row.get("memory.total") == "[N/A]" and "GB10" in row["name"],
        fault=fault and (fault[1] or fault[2]),
        partitioned=row.get("mig.mode.current") == "Enabled",
        compute_mode=fields.text(row.get("compute_mode")),
        runtime_index=index,
        runtime_uuid=uuid,
        processes=None if running is None else _processes(running, uuid),
        temperature_c=fields.number(row.get("temperature.gpu")),
        errors=fields.whole(row.get("ecc.errors.uncorrected.volatile.total")),
    )


def _processes(running: list[Row], uuid: str | None) -> tuple[GpuProcess, ...]:
    return tuple(
        GpuProcess(
            pid=pid,
            name=fields.text(row["process_name"]),
            used_mib=fields.number(row.get("used_gpu_memory")),
        )
        for row in running
        if row.get("gpu_uuid") == uuid and (pid := fields.whole(row.get("pid"))) is not None
    )
