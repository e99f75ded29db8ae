"""The fixed texts that probes send. Changing one makes stored runs incomparable with new ones."""

from functools import cache
from itertools import count
from zlib import crc32

FILLER_YIELD = 0.79
"""The share of the tokens asked for that a filler really has."""

PASSAGES = (
    "The ferry left the harbour an hour late, because the fog had not lifted and the captain "
    "refused to sail until she could see the far side of the bay. Most of the passengers stayed "
    "below, drinking tea and reading, while a few stood at the rail and watched the town "
    "disappear behind them.",
    "def merge(left, right):\n    result = []\n    while left and right:\n"
    "        if left[0] <= right[0]:\n            result.append(left.pop(0))\n        else:\n"
    "            result.append(right.pop(0))\n    return result + left + right",
    "A tank holds 240 litres and is three quarters full, so it contains 180 litres. If a pump "
    "removes 12 litres a minute, the tank will be empty after 15 minutes. Doubling the speed of "
    "the pump would halve the time, but it would not change the amount of water that is moved.",
)
"""Prose, code and arithmetic."""

DEEP_OPENING = (
    "This is the diary of the island of Skerrow. Its doctor is called Marta Quill, its only boat "
    "is the Grey Heron, and its people sell wool, salt and smoked fish to the mainland. "
)
DEEP_ENDING = (
    "\n\nAs the first page of this diary says, the name of the island is Skerrow, and anyone who "
    "falls ill there is taken to the doctor, Marta Quill, or is carried over the water on the "
    "Grey Heron with the wool and the smoked fish."
)
"""It leans on the opening, so predicting it needs the far end of the cache."""

TOKENIZER_SAMPLE = " ".join(PASSAGES) + " Größe, 東京, привет, 3.14159 🙂"

SHORT_WORDS = tuple(
    """
    able also area away back ball bank base bear best bill blue boat body book both call card care
    case city club cold come cost dark data date deal deep door down draw drop each east easy edge
    even face fact fall farm fast feel file film find fine fire fish five food foot form four free
    full game girl give gold good grow hair half hand hard head hear heat help high hill hold home
    hope hour idea iron join keep kind king lake land last late lead left life line list long look
    main make mind moon move name near news next note open page park part path plan play rain read
    rest road rock room salt ship side snow song star time tree wall wind
    """.split()  # noqa: SIM905
)
"""128 words of four letters, each one token in the common tokenizers."""

_WHEN = ("At dawn", "Before noon", "After the rain", "Late in the day", "That night", "In spring")
_WHO = ("the baker", "a young teacher", "the old farmer", "a visitor", "the nurse", "two children")
_DID = ("carried", "found", "repaired", "painted", "counted", "sold", "borrowed", "cleaned")
_WHAT = ("the wooden boxes", "a broken clock", "some empty jars", "the long ropes", "a small table")
_WHERE = ("near the bridge", "behind the school", "at the market", "by the river", "on the hill")
_WHY = (
    "and then went home",
    "while the others were asleep",
    "because nobody else had the time",
    "and wrote a letter about it",
    "before the wind grew too strong",
)
_CHARACTERS_PER_TOKEN = 4
"""Fewer than these common words take, so that an estimate of tokens errs on the high side."""


@cache
def sentence(number: int) -> str:
    """One of many thousands, always the same for a number. It needs no escaping in JSON."""
    when, *rest = (
        choices[crc32(f"{part}:{number * 7919}".encode()) % len(choices)]
        for part, choices in enumerate((_WHEN, _WHO, _DID, _WHAT, _WHERE, _WHY))
    )
    return f"{when} {' '.join(rest)}. "


def filler(tokens: int) -> str:
    """Plain prose of somewhat fewer tokens than this."""
    sentences, room = [], tokens * _CHARACTERS_PER_TOKEN
    for number in count():
        room -= len(sentence(number))
        if room < 0:
            break
        sentences.append(sentence(number))
    return "".join(sentences)
