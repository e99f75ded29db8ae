"""How far are its vectors, or its scores, from production's on the same texts?

It fails under a mean cosine of 0.99, or 0.9 with another model file, since vectors that are already
stored would no longer match.
"""

from dataclasses import replace
from statistics import fmean

from fleet.engines.api import Api
from fleet.engines.encoding import DOCUMENTS, QUERY, Encoded, Vector, cosine
from fleet.host.exchange import Request
from fleet.measure.probes import drift, texts
from fleet.measure.probes.base import (
    Column,
    ProbeEvidence,
    ReportTable,
    failed,
    inconclusive,
    passed,
    skipped,
    unanswered,
)
from fleet.records.probes import ProbeResult, ProbeSetup
from fleet.values import updated

LIMIT = 0.99
"""The mean cosine below which the same model has changed too much to pass."""
UNRELATED = 0.9
"""Below this, another model file is not just another quantization of production's."""

_TEXTS = (
    *DOCUMENTS,
    *(passage[:200] for passage in texts.PASSAGES),
    *map(texts.sentence, range(4)),
)
_QUERIES = (QUERY, "Why was the ferry late?", "How long does the tank take to empty?")


def steps(api: Api, setup: ProbeSetup) -> tuple[Request, ...]:
    if api.task == "embed":
        return (api.embed("drift-0", _TEXTS, setup.model_name),)
    return tuple(
        api.rerank(f"drift-{number}", query, _TEXTS, setup.model_name)
        for number, query in enumerate(_QUERIES)
    )


def judge(api: Api, setup: ProbeSetup, seen: ProbeEvidence) -> ProbeResult:
    replies, reference = seen.replies, seen.reference
    if setup.baseline:
        return skipped("production is the reference")
    pairs: list[tuple[Vector, Vector]] = []
    for step in steps(api, setup):
        ours, theirs = (api.read_encoded(one.get(step.name)) for one in (replies, reference))
        if theirs is None or not _is_whole(theirs):
            return skipped("production gave nothing to compare with")
        if ours is None:
            return unanswered(replies.get(step.name))
        if not _is_whole(ours):
            return failed("garbage", "it did not give finite numbers for every text")
        pairs += zip(_vectors(api, ours), _vectors(api, theirs), strict=True)
    for one, other in pairs:
        if len(one) != len(other):
            sizes = f"{len(one)} dimensions, and production's have {len(other)}"
            return failed("dimensions", f"its vectors have {sizes}")
    same_model = api.served(replies).model_path == api.served(reference).model_path
    result = _summary([cosine(*pair) for pair in pairs], same_model=same_model)
    if api.task == "embed":
        return result
    agreement = fmean(one.index(max(one)) == other.index(max(other)) for one, other in pairs)
    return updated(result, top1_agreement=round(agreement, 4))


def _is_whole(found: Encoded) -> bool:
    return found.finite and len(found.rows) == len(_TEXTS)


def _vectors(api: Api, found: Encoded) -> tuple[Vector, ...]:
    """A query's scores are one vector, less their mean: an offset changes no order."""
    if api.task == "embed":
        return found.rows
    mean = fmean(found.scores)
    return (tuple(score - mean for score in found.scores),)


def _summary(cosines: list[float], *, same_model: bool) -> ProbeResult:
    mean = fmean(cosines)
    result, far = passed(), f"its cosine with production is {mean:.4f}"
    if mean < (LIMIT if same_model else UNRELATED):
        result = failed(
            "drifted", f"{far}, under the limit of {LIMIT if same_model else UNRELATED}"
        )
    elif mean < LIMIT:
        result = inconclusive("other_model", f"{far}, but this is another model file")
    return updated(
        result, cosine=round(mean, 6), cosine_min=round(min(cosines), 6), positions=len(cosines)
    )


_TABLE = ReportTable("Cosine with production")
_COLUMNS = (
    Column(_TABLE, "mean", lambda result: result.cosine, ".4f"),
    Column(_TABLE, "lowest", lambda result: result.cosine_min, ".4f"),
)
PROBE = replace(drift.PROBE, steps=steps, judge=judge, columns=_COLUMNS)
