"""llama-fit-params, which builds a model's graph without loading it and prints its buffers."""

import re

from fleet.engines.llamacpp.overrides import override_rules
from fleet.engines.memory import PlannedShape, SizingTool

_ROW = re.compile(r"(?m)^(\S+) \d{1,9} \d{1,9} (\d{1,9}) *$")
_LOGGED = re.compile(r"CPU compute buffer size = +(\d{1,9}\.\d+) MiB")


class FitParams(SizingTool):
    server = "llama-server"
    program = "llama-fit-params"

    def comparable(self, shape: PlannedShape) -> PlannedShape:
        """Unlike the server, it reserves an output for every token."""
        return shape.having(embeddings=True)

    def arguments(self, model: str, shape: PlannedShape, *, gpu: bool) -> tuple[str, ...]:
        key, _, value = (shape.kv_type or "f16").partition("/")
        rules = override_rules(shape)
        valued = {
            "--model": model,
            "--ctx-size": shape.context_per_slot * shape.sequences,
            # It has no flag for a shared pool, which is one slot's cache.
            "--parallel": shape.sequences,
            "--cache-type-k": key,
            "--cache-type-v": value or key,
            "--flash-attn": "on" if shape.flash_attention else "off",
            "--batch-size": max(shape.micro_batch or 0, 2048),
            "--ubatch-size": shape.micro_batch,
            "--n-gpu-layers": 9999 if shape.gpu_layers is None else shape.gpu_layers,
            "--device": None if gpu else "none",
            "--override-tensor": ",".join(rules) or None,
            "--n-cpu-moe": shape.cpu_moe or None,
            "--split-mode": shape.split_mode,
            "--fit-print": "on",
        }
        words = [w for flag, given in valued.items() if given is not None for w in (flag, given)]
        words += ["--swa-full"] if shape.swa_full else []
        words += [] if shape.kv_offload else ["--no-kv-offload"]
        words += [] if gpu else ["--verbose"]
        return tuple(map(str, words))

    def compute_mib(self, output: str, *, gpu: bool) -> tuple[float, ...]:
        """Its table rounds down, and counts main memory's buffer twice in a build with BLAS."""
        rows = _ROW.findall(output)
        if rows and not gpu:
            return tuple(map(float, _LOGGED.findall(output)[-1:]))
        return tuple(float(mib) for device, mib in rows if device != "Host")
