"""Which matrix kernels ATOM uses, and the tuned tables that steer AITER's."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from fleet.engines.atom.bootlog import TRITON_MISSING, UNTUNED
from fleet.engines.launcher import EngineCommand, ServerSpec
from fleet.engines.logtext import lines_of
from fleet.engines.replies import excerpt
from fleet.errors import BadInput
from fleet.models.description import Quantization
from fleet.records.serving import Choice, Gemm
from fleet.values import updated

_MOST_LINES = 5


@dataclass(frozen=True)
class GemmTable:
    """The operator's rows for one of AITER's variables, from templates/engines/atom_probe.py."""

    variable: str
    sources: Sequence[str]
    shipped: Sequence[str]
    text: str
    rows: int
    repeated: int
    """Rows left out because their shape is listed already."""


def choose(spec: ServerSpec) -> EngineCommand:
    """The part of a launch that concerns GEMM. It has no words."""
    has_ck = "ck" in spec.build.features
    backend, reason = _backend(spec.options.gemm, spec.devices[0].architecture, has_ck=has_ck)
    online = spec.shape.quantization
    weights = Quantization(online) if online else spec.model.quantization
    env = {} if has_ck else {"ATOM_CK_FREE": "1"}
    if backend == "triton":
        env["ATOM_USE_TRITON_GEMM"] = "1"
        if weights.block_scaled:
            env["ATOM_FP8_BLOCKSCALE_WEIGHT_PRESHUFFLE"] = "0"
            reason += "; block FP8 reaches Triton only with its weights unshuffled"
    tables = cast("Sequence[GemmTable]", spec.build.details.get("tables", ()))
    files = {}
    for table in (table for table in tables if table.rows):
        # Other rows get another name, so a changed table makes a changed unit.
        name = f"tuned-{hashlib.sha256(table.text.encode()).hexdigest()[:12]}.csv"
        files[name] = table.text
        # Setting the variable replaces the shipped tables, so they are named again.
        env[table.variable] = ":".join([*table.shipped, f"{spec.folder}/{name}"])
    gemm = Gemm(
        backend=backend,
        has_ck=has_ck,
        tuned=tuple(source for table in tables if table.rows for source in table.sources),
        notes=(*_idle_switches(spec, backend, weights), *_idle_rows(tables, backend, weights)),
    )
    choice = Choice(setting="GEMM", value=backend, reason=reason, override="--gemm")
    return EngineCommand((), env, files, (choice,), gemm=gemm)


def observe(chosen: Gemm, log: str) -> Gemm:
    said = [line for line in lines_of(log) if re.search(r"(?i)gemm", line)]
    fallbacks = [line for line in said if re.search(TRITON_MISSING, line)]
    # AITER names every shape that it has no tuned row for, which is harmless.
    rest = [line for line in said if UNTUNED not in line]
    lines = dict.fromkeys(
        excerpt(line.partition("] ")[2] or line, 160) for line in fallbacks + rest
    )
    backend = "asm" if fallbacks else chosen.backend
    return updated(chosen, backend=backend, logged=tuple(lines)[:_MOST_LINES])


def _backend(asked: str | None, architecture: str | None, *, has_ck: bool) -> tuple[str, str]:
    if asked == "asm" and not has_ck:
        raise BadInput("--gemm asm needs CK, which this host's AITER lacks.", "Use --gemm triton.")
    if asked:
        return asked, "as asked"
    if not has_ck:
        return "triton", "this AITER has no CK"
    if architecture == "gfx942":
        return "asm", "AITER's ASM and CK kernels, on gfx942 with CK"
    if architecture == "gfx950":
        return "triton", "ASM kernels are reported to give garbage on gfx950"
    return "triton", f"AITER has no ASM kernels for {architecture or 'an unknown architecture'}"


def _idle_switches(spec: ServerSpec, backend: str, weights: Quantization) -> Iterator[str]:
    if backend == "triton" and weights.is_float:
        yield (
            f"ATOM_USE_TRITON_GEMM has no effect on {weights.name} weights: "
            "AITER's dispatcher picks their kernels, and may pick ASM."
        )
    elif backend == "triton" and spec.model.experts and weights.name == "FP8":
        yield "ATOM_USE_TRITON_GEMM has no effect on FP8 experts or on attention."
    if not {"ck", "ATOM_CK_FREE"} & spec.build.features:
        yield "ATOM_CK_FREE has no effect: this ATOM does not read it."


def _idle_rows(tables: Sequence[GemmTable], backend: str, weights: Quantization) -> Iterator[str]:
    for table in tables:
        names = ", ".join(table.sources)
        if table.repeated:
            yield (
                f"{table.repeated} of the rows in {names} are left out: their shapes are listed "
                "already, and AITER would rewrite its tables and stop."
            )
        quantized_gemm = re.search(r"_A\dW\d", table.variable)
        if table.rows and quantized_gemm and (backend == "triton" or weights.is_float):
            bypass = f"{weights.name} weights bypass" if weights.is_float else "Triton bypasses"
            yield f"{names} has no effect: {bypass} the dispatcher that it steers."
