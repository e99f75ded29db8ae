"""What embedding and reranking servers reply, and what makes a reply sound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleet.engines.replies import count_at, list_at, number_at

Vector = tuple[float, ...]

QUERY = "What is the capital of France?"
DOCUMENTS = (
    "Paris is the capital of France.",
    "Knead the dough and leave it to rise overnight.",
    "A bicycle chain needs oil after a wet ride.",
)
"""The first alone answers the query."""

# Both are POSIX extended patterns. JSON has no NaN, which servers send as null.
FINITE_VECTOR = r'"embeddings?": ?\[+[-+0.eE, ]*[1-9][-+0-9.eE, ]*]'
SANE_ORDER = r'"results": ?\[ ?\{ ?"index": ?0,.*"relevance_score": ?-?[0-9]'
"""Servers list the best document first."""


@dataclass(frozen=True)
class Encoded:
    """For each input in its order, its vector or its one score. What is no number is NaN."""

    rows: tuple[Vector, ...]
    tokens: int | None = None

    @property
    def finite(self) -> bool:
        return all(math.isfinite(number) for row in self.rows for number in row)

    @property
    def scores(self) -> Vector:
        return tuple(row[0] for row in self.rows)


def read_vectors(body: Any) -> Encoded | None:
    """OpenAI's form, or Ollama's own."""
    listed = [list_at(entry, "embedding") for entry in _in_order(list_at(body, "data"))]
    listed = listed or [list_at(row) for row in list_at(body, "embeddings")]
    if not listed or not all(listed):
        return None
    return Encoded(tuple(tuple(map(_number, row)) for row in listed), _tokens(body))


def read_scores(body: Any) -> Encoded | None:
    results = _in_order(list_at(body, "results"))
    rows = tuple((_number(result, "relevance_score"),) for result in results)
    return Encoded(rows, _tokens(body)) if rows else None


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    """0 where either has no direction."""
    lengths = math.hypot(*one) * math.hypot(*other)
    dot = math.fsum(a * b for a, b in zip(one, other, strict=True))
    return max(-1.0, min(1.0, dot / lengths)) if lengths else 0.0


def vector_fault(found: Encoded, texts: int) -> str | None:
    """What is wrong with the vectors of this many different texts."""
    if len(found.rows) != texts:
        return f"{len(found.rows)} vectors came for {texts} texts"
    if not found.finite:
        return "a vector holds something other than finite numbers"
    if len({len(row) for row in found.rows}) > 1:
        return "its vectors differ in length"
    if not all(map(any, found.rows)):
        return "a vector is all zeros"
    return "different texts got the same vector" if len(set(found.rows)) < texts else None


def order_fault(found: Encoded) -> str | None:
    """What is wrong with the scores of DOCUMENTS."""
    if len(found.rows) != len(DOCUMENTS):
        return f"{len(found.rows)} scores came for {len(DOCUMENTS)} documents"
    if not found.finite:
        return "a score is no finite number"
    answer, *others = found.scores
    return None if answer > max(others) else "the one document that answers the query is not first"


def _in_order(entries: list[Any]) -> list[Any]:
    return sorted(entries, key=lambda entry: count_at(entry, "index") or 0)


def _number(data: Any, *path: str) -> float:
    number = number_at(data, *path)
    return math.nan if number is None else number


def _tokens(body: Any) -> int | None:
    places = (("usage", "prompt_tokens"), ("usage", "total_tokens"), ("prompt_eval_count",))
    return next(filter(None, (count_at(body, *place) for place in places)), None)
