"""The operator's own requests for a load: a JSONL file on the controller."""

import json
from pathlib import Path
from typing import Any

from fleet.errors import BadInput
from fleet.inventory.workload import MAX_OUTPUT_TOKENS, MAX_REQUESTS

MAX_BYTES = 8 * 1024**2
_LINE = 'Write one object a line, as {"prompt": "..."} or {"messages": [...]}.'


def read_requests(path: Path) -> tuple[dict[str, Any], ...]:
    """Each has `prompt` or `messages`, and perhaps `max_tokens`. Other keys are dropped."""
    requests = []
    for number, line in enumerate(_text(path).split("\n"), 1):
        try:
            requests += [_request(json.loads(line))] if line.strip() else []
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}:{number}: this is not JSON: {error.msg}.", _LINE) from None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}:{number}: {error}.", _LINE) from None
    if not requests:
        raise BadInput(f"{path} has no requests.", _LINE)
    if len(requests) > MAX_REQUESTS:
        raise BadInput(f"{path} is over the limit of {MAX_REQUESTS:,} requests.", "Give a sample.")
    return tuple(requests)


def _text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        fix = "The load's file is read on this machine, not on the host."
        raise BadInput(f"Cannot read {path}: {error.strerror}.", fix) from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    if len(text.encode()) > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.", "Give a sample.")
    return text


def _request(line: Any) -> dict[str, Any]:
    if not isinstance(line, dict):
        raise ValueError("this is not an object")
    request: dict[str, Any] = {}
    if "messages" in line:
        messages = request["messages"] = line["messages"]
        if not (isinstance(messages, list) and messages and all(map(_is_message, messages))):
            raise ValueError("`messages` is not a list of objects that each have a `role`")
        if not isinstance(messages[0].get("content"), str | list):
            raise ValueError("the first message has no `content`")
    else:
        prompt = request["prompt"] = line.get("prompt", line.get("input"))
        if not (isinstance(prompt, str) and prompt):
            raise ValueError("it has neither `messages` nor text in `prompt`")
    tokens = line.get("max_tokens", line.get("max_completion_tokens"))
    if tokens is not None:
        if type(tokens) is not int or not 0 < tokens <= MAX_OUTPUT_TOKENS:
            raise ValueError(f"`max_tokens` is not a whole number from 1 to {MAX_OUTPUT_TOKENS:,}")
        request["max_tokens"] = tokens
    return request


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and isinstance(message.get("role"), str)
