"""What the lab downloads. Each thing is fetched once, into a cache that every lab shares."""

import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from fleet.errors import Refused
from fleet.paths import expanded
from fleet.progress import SILENT, Progress

MODEL_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODEL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def cache_dir() -> Path:
    return expanded(os.environ.get("FLEET_CACHE_DIR") or user_cache_path("fleet")).absolute()


def llama_build(number: int, progress: Progress = SILENT) -> Path:
    """A folder whose bin/llama-server is that CPU build of llama.cpp."""
    return conda_packages(f"llama.cpp-b{number}", [f"llama.cpp =={number} cpu*"], progress)


def conda_packages(name: str, specs: Sequence[str], progress: Progress = SILENT) -> Path:
    """A folder that holds these conda-forge packages and all that they need."""

    def install(prefix: Path) -> None:
        import asyncio

        asyncio.run(_install(specs, prefix))

    return cached(name, install, progress)


def model_gguf(progress: Progress = SILENT) -> Path:
    """SmolLM2-135M-Instruct as a Q8_0 GGUF."""
    name = "SmolLM2-135M-Instruct-Q8_0.gguf"
    return cached("SmolLM2-135M-Instruct", lambda to: _convert_model(to / name), progress) / name


def cached(name: str, make: Callable[[Path], None], progress: Progress = SILENT) -> Path:
    """A folder in the cache, which `make` fills unless an earlier call finished doing so.

    It is filled in place, not renamed, because conda packages record where they are installed.
    """
    folder = cache_dir() / "lab" / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    progress.step(f"Fetching {name} for the lab (once)")
    try:
        with locked(folder.with_name(f"{name}.lock")):
            if not complete.exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                complete.touch()
    except Exception as error:  # rattler's and the hub's errors have no narrower common root.
        raise Refused(
            f"Could not fetch {name} into {folder}: {error}",
            "Check the network and the free space, then try again. "
            "FLEET_CACHE_DIR moves the cache.",
        ) from error
    return folder


@contextmanager
def locked(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Wait for a lock that dies with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, kind)
        yield


async def _install(specs: Sequence[str], prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = cache_dir() / "conda"
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


def _convert_model(target: Path) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from fleet.lab.convert import to_gguf

    disable_progress_bars()
    with TemporaryDirectory(dir=target.parent) as source:
        for name in _MODEL_FILES:
            hf_hub_download(MODEL_REPOSITORY, name, local_dir=source)
        to_gguf(Path(source), target, name=MODEL_REPOSITORY.partition("/")[2])
