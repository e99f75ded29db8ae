"""The names of the files into which a GGUF model is split."""

import re

GGUF_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.DOTALL)


def shard_names(name: str) -> list[str]:
    """The whole set, from the name of any one file."""
    found = GGUF_SHARD.fullmatch(name)
    if not found or not int(found[3]):
        return [name]
    return [f"{found[1]}-{n:05}-of-{found[3]}.gguf" for n in range(1, int(found[3]) + 1)]
