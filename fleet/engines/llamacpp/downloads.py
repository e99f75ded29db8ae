"""Having llama-server fetch a model by itself, and so with its own cache, endpoint and token.

Builds fetch at different moments of their start, but all before they read the model. So this one
is started with an architecture that does not exist, and ends as soon as it has the file's header.
"""

import re
from collections.abc import Mapping
from posixpath import basename
from urllib.parse import urlsplit

from fleet.engines import flags
from fleet.engines.flags import Option
from fleet.engines.llamacpp import options
from fleet.engines.logtext import first_line, lines_of
from fleet.engines.replies import excerpt
from fleet.host.command import Command
from fleet.host.gpus.masks import MASKS

_REMOTE = (
    *(options.HUB_MODEL, options.MODEL_URL, options.PROJECTOR_URL, options.HUB_DRAFT),
    options.option("--docker-repo -dr", "DOCKER_REPO"),
)
_DETAILS = (
    *(options.MODEL, options.PROJECTOR, options.DRAFT, options.SPECULATION, options.HUB_FILE),
    Option(("--hf-token", "-hft"), "HF_TOKEN"),
    options.option("--no-mmproj --no-mmproj-auto", "NO_MMPROJ"),
    options.option("--offline", "OFFLINE"),
)
_MARK = "fleet-fetch-only"
_END_EARLY = (
    *("--override-kv", f"general.architecture=str:{_MARK}"),
    *("--host", "127.0.0.1", "--port", "0"),
)
_PATH = re.compile(r"(?:loading|failed to load) model,? '(.+)'")
_CAUSES = (
    r"HF API|GET failed|not available in cache|No space|Permission denied|Read-only",
    # Some servers refuse a HEAD and still give the file.
    r"(?<!HEAD )invalid http status",
    r"failed to (download|resolve|get|fetch)",
    r"(?i)error",
)


class LlamaDownloads:
    offline: Mapping[str, str] = {"LLAMA_OFFLINE": "1", "LLAMA_ARG_OFFLINE": "1"}

    def fetching(self, command: Command) -> Command | None:
        given = flags.Arguments.of(command)
        if not any(map(given.text, _REMOTE)):
            return None
        wanted = (*_REMOTE, *_DETAILS)
        spellings = flags.variants(flag for option in wanted for flag in option.spellings)
        uses = (use for use in flags.uses(command.argv) if use[0] in spellings)
        start = next((n for n, word in enumerate(command.argv) if flags.is_flag(word)), None)
        argv = (*command.argv[:start], *(word for use in uses for word in use if word is not None))
        variables = {name for option in wanted for name in option.variables}
        env = {
            name: value
            for name, value in command.env.items()
            if name in variables or not name.startswith(("LLAMA_ARG_", "LLAMA_LOG_"))
        }
        # Production is still on the cards.
        hidden = dict.fromkeys((*MASKS, "GGML_VK_VISIBLE_DEVICES"), "")
        return Command((*argv, *_END_EARLY), {**env, **hidden}, command.cwd)

    def fetched(self, output: str) -> str | None:
        found = _PATH.search(output)
        return found[1] if found and f"architecture: '{_MARK}'" in output else None

    def complaint(self, output: str) -> str:
        lines = [line for line in lines_of(output) if "preset" not in line]
        return excerpt(first_line(lines, _CAUSES) or "".join(lines[-1:]) or "it said nothing", 300)

    def overwrites(self, command: Command, other: Command) -> bool:
        """A URL's file is kept at --model, or else under the last part of the URL alone."""
        urls, files = set(), set()
        for given in map(flags.Arguments.of, (command, other)):
            url = given.text(options.MODEL_URL)
            urls.add(url)
            files.add(given.text(options.MODEL) or basename(urlsplit(url or "").path))
        fetches = flags.Arguments.of(command).text(options.MODEL_URL)
        return bool(fetches) and len(urls) == 2 and len(files) == 1
