"""Describes an ATOM install without importing it, since an import can start a JIT build.

Arguments: a model's folder, which may hold tuned tables, then more tables.
"""

import csv
import io
import json
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

# The longer of two names that overlap comes first.
FAMILIES = {
    "a8w8_blockscale_bpreshuffle_tuned_gemm": "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE_BPRESHUFFLE",
    "a8w8_blockscale_tuned_gemm": "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE",
    "a8w8_bpreshuffle_tuned_gemm": "AITER_CONFIG_GEMM_A8W8_BPRESHUFFLE",
    "a8w8_tuned_gemm": "AITER_CONFIG_GEMM_A8W8",
    "a4w4_blockscale_tuned_gemm": "AITER_CONFIG_GEMM_A4W4",
    "bf16_tuned_gemm": "AITER_CONFIG_GEMM_BF16",
    "tuned_fmoe": "AITER_CONFIG_FMOE",
}
FEATURES = ("--served-model-name", "--online_quant_config", "ATOM_CK_FREE")
MOST_BYTES = 512 * 1024


def package(name):
    spec = find_spec(name)
    if not spec or not spec.submodule_search_locations:
        sys.exit(f"{sys.executable} has no package {name}")
    return Path(next(iter(spec.submodule_search_locations)))


def source(folder, *patterns):
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return "\n".join(path.read_text(errors="replace") for path in paths)


def has_ck(aiter):
    if os.environ.get("ENABLE_CK") == "0" or os.environ.get("AITER_TRITON_ONLY") == "1":
        return False
    given = os.environ.get("AITER_META_DIR")
    metas = [Path(given)] if given else [aiter.parent, aiter.parent / "aiter_meta"]
    folders = [meta / "3rdparty" / "composable_kernel" for meta in metas]
    return any(map(os.path.isdir, [os.environ["CK_DIR"]] if "CK_DIR" in os.environ else folders))


def family_of(path):
    return next((n for n in FAMILIES if n in path.name and "untuned" not in path.name), None)


def read_rows(path):
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file)
        rows = [{k.strip(): (v or "").strip() for k, v in row.items() if k} for row in reader]
        return [name.strip() for name in reader.fieldnames or ()], rows


def table(configs, family, paths):
    """The rows of `paths` whose shapes no shipped table has."""
    found = sorted(configs.glob(f"model_configs/*{family}*.csv"))
    shipped = [p for p in (configs / f"{family}.csv", *found) if p.is_file() and family_of(p)]
    untuned = configs / f"{family.replace('tuned', 'untuned')}.csv"
    shape = read_rows(untuned)[0] if untuned.is_file() else ["M", "N", "K"]
    keys = [*shape, "cu_num"]
    seen = {tuple(map(row.get, keys)) for path in shipped for row in read_rows(path)[1]}
    columns, kept, repeated = {}, [], 0
    for path in paths:
        names, rows = read_rows(path)
        if missing := [key for key in shape if key not in names]:
            sys.exit(f"{path} is no {family} table: it has no column {missing[0]}")
        columns.update(dict.fromkeys(names))
        for row in rows:
            if (key := tuple(map(row.get, keys))) in seen:
                repeated += 1
            else:
                seen.add(key)
                kept.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(kept)
    return {
        "variable": FAMILIES[family],
        "sources": list(map(str, paths)),
        "shipped": list(map(str, shipped)),
        "text": text.getvalue(),
        "rows": len(kept),
        "repeated": repeated,
    }


def tables(configs, folder, given):
    for path in given:
        if not path.is_file():
            sys.exit(f"there is no tuned table {path}")
        if not family_of(path):
            sys.exit(f"the name of {path} must hold one of {', '.join(FAMILIES)}")
    beside = filter(family_of, sorted(Path(folder).glob("*.csv"))) if folder else ()
    paths = list(dict.fromkeys([*given, *beside]))
    if sum(path.stat().st_size for path in paths) > MOST_BYTES:
        sys.exit(f"the tuned tables are larger than the limit of {MOST_BYTES // 1024} KiB")
    families = {family: [p for p in paths if family_of(p) == family] for family in FAMILIES}
    return [table(configs, family, own) for family, own in families.items() if own]


def main(folder, *given):
    atom, aiter = package("atom"), package("aiter")
    text = source(atom, "model_engine/arg_utils.py", "entrypoints/**/*.py", "utils/envs.py")
    runner = source(atom, "model_engine/model_runner.py")
    listed = re.search(r"support_model_arch_dict[^=\n]*= *\{([^}]*)\}", runner)
    report = {
        "architectures": re.findall(r"""["'](\w+)["']\s*:""", listed[1]) if listed else [],
        "features": [name for name in FEATURES if name in text] + (["ck"] if has_ck(aiter) else []),
        "tables": tables(aiter / "configs", folder, [Path(path) for path in given]),
    }
    sys.stdout.write(f"fleet: {json.dumps(report)}\n")


main(*sys.argv[1:])
