"""Does a tool call arrive as clients expect it: arguments as a string that holds an object?

It asks for one call with two required keys, and fails with `no_call`, `wrong_tool`, `missing_keys`,
or arguments that are `null`, `empty`, an `object` or `malformed`.
"""

import json
from typing import Any

from fleet.engines.api import Api
from fleet.engines.replies import at, excerpt, text_at
from fleet.host.exchange import Step
from fleet.measure.probes.base import (
    Probe,
    ProbeEvidence,
    failed,
    inconclusive,
    passed,
    skipped,
    unanswered,
    worst,
)
from fleet.measure.probes.message import ask, read_message
from fleet.records.probes import ProbeResult, ProbeSetup

_NAME = "get_weather"
_REQUIRED = ("city", "unit")
_TOOL = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": "Get the current weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "The name of the city."},
                "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
            },
            "required": _REQUIRED,
        },
    },
}
_QUESTION = f"Call {_NAME} to find the weather in Paris, in celsius."


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    return (ask("tools", setup, _QUESTION, tools=[_TOOL]),) if api.calls_tools else ()


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    if not api.calls_tools:
        return skipped("this engine has no tool calls")
    message = read_message(seen.replies.get("tools"))
    if message is None:
        return unanswered(seen.replies.get("tools"))
    if message.tool_calls:
        return worst(_judge_call(call) for call in message.tool_calls)
    if message.cut_short and message.reasoning:
        return inconclusive("thinking", "still reasoning when its tokens ran out")
    return failed("no_call", f"no call; it said {excerpt(message.content, 60)!r}")


def _judge_call(call: Any) -> ProbeResult:
    arguments = at(call, "function", "arguments")
    if arguments is None:
        return failed("null", "arguments are null")
    if isinstance(arguments, dict):
        return failed("object", "arguments are an object, where clients expect a string")
    text = text_at(call, "function", "arguments")
    if text is not None and not text.strip():
        return failed("empty", "arguments are empty")
    parsed = _parse(text)
    if not isinstance(parsed, dict):
        return failed("malformed", f"arguments are malformed: {excerpt(ascii(arguments), 60)}")
    if not parsed:
        return failed("empty", "arguments are empty: {}")
    if missing := [key for key in _REQUIRED if parsed.get(key) is None]:
        return failed("missing_keys", f"arguments lack the required {' and '.join(missing)}")
    if (name := text_at(call, "function", "name")) != _NAME:
        return failed("wrong_tool", f"it called {excerpt(repr(name), 40)}, which was not offered")
    return passed()


def _parse(text: str | None) -> Any:
    try:
        return json.loads(text or "")
    except (ValueError, RecursionError):
        return None


PROBE = Probe(
    steps, judge, seconds=lambda work, speed: work.request_s(speed, 100, 70), stands_alone=True
)
