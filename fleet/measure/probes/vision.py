"""Does the model see an image? Two colours, so that a guess cannot pass.

It fails with `wrong`, `empty` or `reasoning_only`. It is skipped with no projector, and on ATOM and
apr.
"""

import re
import struct
import zlib
from base64 import b64encode

from fleet.engines.api import Api
from fleet.engines.replies import excerpt, trouble
from fleet.host.exchange import Reply, Step
from fleet.measure.probes.base import (
    Probe,
    ProbeEvidence,
    failed,
    passed,
    skipped,
    worst,
)
from fleet.measure.probes.message import ask, read_answer
from fleet.measure.speed import Speed, Work
from fleet.records.probes import ProbeResult, ProbeSetup

_SIDE = 512
_COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
_COLOUR_WORDS = {*_COLOURS, "green", "yellow", "orange", "purple", "pink", "brown", "black"}
_COLOUR_WORDS |= {"white", "grey", "gray"}
_QUESTION = "What colour is this image? Answer with one word."
_TEXT_ONLY = re.compile(r"image input is not supported|not a multimodal model")


def solid_png(rgb: tuple[int, int, int]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(rgb) * _SIDE) * _SIDE, 9)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def steps(api: Api, setup: ProbeSetup) -> tuple[Step, ...]:
    if not api.accepts_images(setup.settings):
        return ()
    return tuple(ask(f"vision-{colour}", setup, _parts(rgb)) for colour, rgb in _COLOURS.items())


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    if not api.accepts_images(setup.settings):
        return skipped("no projector")
    answers = {colour: seen.replies.get(f"vision-{colour}") for colour in _COLOURS}
    refused = any(_TEXT_ONLY.search(trouble(reply)) for reply in answers.values())
    if refused and setup.settings.projector is None:
        return skipped("the model takes no images")
    return worst(_judge_colour(colour, reply) for colour, reply in answers.items())


def _parts(rgb: tuple[int, int, int]) -> list[object]:
    url = "data:image/png;base64," + b64encode(solid_png(rgb)).decode()
    return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": _QUESTION}]


def _judge_colour(colour: str, reply: Reply | None) -> ProbeResult:
    if isinstance(message := read_answer(reply), ProbeResult):
        return message
    if _COLOUR_WORDS.intersection(re.findall(r"[a-z]+", message.content.lower())) != {colour}:
        return failed("wrong", f"shown {colour}, it said {excerpt(message.content, 60)!r}")
    return passed()


def seconds(work: Work, speed: Speed) -> float:
    return len(_COLOURS) * work.request_s(speed, 300, 4) if work.sees_images else 0


PROBE = Probe(steps, judge, seconds, stands_alone=True)
