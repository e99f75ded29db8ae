"""Telling corrupt output from text that is merely wrong."""

import re
import unicodedata
from itertools import pairwise

from fleet.engines.replies import excerpt

_EXAMINED = 4000
_STUCK = re.compile(r"(.{1,12}?)\1{7,}", re.DOTALL)
_RULES = set("-=_*#.|:~ \t\n─")
_STRAY_COMMA = re.compile(r"(?<![^\s,]),")
_STUTTER = re.compile(r"\b([^\W\d_]{2,})(?:\s+\1\b){2,}")
_SPECIAL_TOKEN = re.compile(r"<unk>|<unused\d+>|<pad>|\[PAD\d*\]|<\|reserved_special")


def find_garbage(text: str) -> str | None:
    """Why this cannot be a healthy model's continuation of English text, or None if it can."""
    text = text[:_EXAMINED]
    if not text.strip():
        return "the text is empty"
    # The limit on tokens can cut the last character in half.
    broken = sum(map(_is_broken, text.rstrip("\ufffd") or text))
    if broken > len(text) / 50:
        return "it has invalid or control characters"
    if len(_SPECIAL_TOKEN.findall(text)) > 1:
        return "it has reserved tokens"
    for match in _STUCK.finditer(text):
        is_layout = set(match[1]) <= _RULES and len(match[0]) < 0.8 * len(text)
        if len(match[0]) >= min(16, len(text.strip())) and not is_layout:
            return f"it is stuck on {match[1]!r}"
    visible = "".join(text.split())
    if len(visible) >= 16 and sum(map(str.isalnum, visible)) < len(visible) / 4:
        return "it is mostly symbols"
    if len(_STRAY_COMMA.findall(text)) > max(3, len(text) / 40):
        return "it is strewn with commas"
    if not text.isascii() and _changes_of_script(text) > max(3, len(text) / 40):
        return "it jumps between writing systems"
    return None


def find_loop(text: str) -> str | None:
    """The phrase that the text ends by repeating, at least four times and for half its length.

    A small healthy model loops too if it is decoded greedily for long: keep the text short.
    """
    words = text[-_EXAMINED:].split()[:-1]  # The last word may be cut short.
    for period in range(1, len(words) // 4 + 1):
        run = period
        while run < len(words) and words[-run - 1] == words[-run - 1 + period]:
            run += 1
        if run >= max(4 * period, 6, len(words) / 2):
            return f"it repeats {excerpt(' '.join(words[-run:][:period]), 40)!r}"
    return None


def find_nonsense(text: str, answer: str) -> str | None:
    """Why this is no prose, after a prompt whose plain sequel has `answer`.

    A healthy model may miss the answer, as a base model does that makes a quiz of the prompt, or
    one that speaks another language. But it still writes words.
    """
    if answer.casefold() in text.casefold():
        return None
    visible = re.sub(r"[\s_]", "", text[:_EXAMINED])
    # Many scripts write their vowels as marks.
    letters = sum(unicodedata.category(character)[0] in "LM" for character in visible)
    if len(visible) >= 8 and letters < len(visible) / 4:
        return "it has hardly a word"
    if stutter := _STUTTER.search(text[:_EXAMINED]):
        return f"it stutters on {stutter[1]!r}"
    return None


def _is_broken(character: str) -> bool:
    unprintable = unicodedata.category(character) in ("Cc", "Co", "Cn", "Cs")
    return character == "\ufffd" or (unprintable and character not in "\n\r\t")


def _changes_of_script(text: str) -> int:
    scripts = [unicodedata.name(c, "").partition(" ")[0] for c in text if c.isalpha()]
    merged = ["CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name for name in scripts]
    return sum(before != after for before, after in pairwise(merged))
