"""llama.cpp's config.ini files, whose settings lie under its variables and its flags."""

import re
from dataclasses import replace

from fleet.engines.llamacpp import options
from fleet.host.command import Command
from fleet.rendering import TEMPLATES

SYSTEM_FILE = "/etc/llama.cpp/config.ini"

_READ = (
    *(options.MODEL, options.HUB_MODEL, options.MODEL_URL, options.PROJECTOR, options.DRAFT),
    *(options.SHARDS, options.TEMPLATE_FILE, options.API_KEY_FILE, options.PORT, options.BIND),
    *(options.LOG, options.CONTEXT, options.SLOTS, options.K_TYPE, options.V_TYPE),
    *(options.GPU_LAYERS, options.DEVICE, options.CPU_MOE_LAYERS, options.CPU_FFN_LAYERS),
)
"""No other key leaves the host, since one may hold a secret."""
_VARIABLES = {
    key.lstrip("-"): option.variable
    for option in _READ
    if option.variable
    for key in (*option.spellings, option.variable)
}


def shielded(check: Command) -> Command:
    return check if check.argv[2:3] == (_script(),) else _through(check, "run", *check.argv)


def listing(command: Command) -> Command:
    return _through(command, "list", "|".join(_VARIABLES))


def defaults(listed: str) -> dict[str, str]:
    """The settings, as the variables that mean the same. A later file overrides an earlier."""
    found: dict[str, str] = {}
    for text in listed.split("fleet: file\n"):
        parts = re.split(r"(?m)^\[[ \t]*([^]\n]*)\].*", text)
        sections = dict(zip(("default", *parts[1::2]), parts[::2], strict=True))
        for name in ("*", "default"):
            pairs = re.findall(r"(?m)^([\w.-]+)[ \t]*=([^;#\n]*)", sections.get(name, ""))
            found |= {_VARIABLES[key]: value.strip() for key, value in pairs if key in _VARIABLES}
    return found


def _through(command: Command, *words: str) -> Command:
    return replace(command, argv=("/bin/sh", "-c", _script(), "sh", SYSTEM_FILE, *words))


def _script() -> str:
    return (TEMPLATES / "engines" / "llamacpp_config.sh").read_text()
