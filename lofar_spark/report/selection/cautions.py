"""What a reader of a selection must be told: its doubts, whom it hurts, and lesser warnings."""

from collections.abc import Collection, Iterator

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import Scores, chance_level, stands_out
from lofar_spark.decision.selection.candidates import Candidates
from lofar_spark.decision.units import format_gain, format_share
from lofar_spark.errors import listed
from lofar_spark.estimator.segments import SegmentGain
from lofar_spark.report.proposal.findings import where_flag

_NAMED_SEGMENT_COSTS = 3


def doubts_about(evidence: Evidence, scores: Scores, uses_retrains: bool) -> Iterator[str]:
    """What makes any choice from this ranking inconclusive."""
    if evidence.leaks_in_models and (uses_retrains or scores.provenance.interaction_aware):
        yield (
            f"The choice is inconclusive: {listed(evidence.leaks_in_models)} may leak the label, "
            "and the other features were judged beside it. Run lofar rank again."
        )
    for label, where in evidence.record.audit.unripe.items():
        yield (
            f"The choice is inconclusive: {label!r} has far fewer positives in the newest rows, as "
            f"when labels arrive late. Leave those rows out with {where_flag(where)}, in a new "
            "folder."
        )
    if scores.has_errors and not uses_retrains and not _clear_labels(evidence, scores):
        yield (
            f"The choice is inconclusive: no feature's {scores.method} score is clear of chance, "
            "so their order may be noise. Rank with a larger --sample."
        )


def segment_warnings(evidence: Evidence, method: str, lost: Collection[str]) -> Iterator[str]:
    """Names the `lost` features that gain at least twice as much in a segment, beyond chance."""
    gains = {key: found for key, found in evidence.segment_gains(method).items() if key[1] in lost}
    level = chance_level(sum(len(segments) for _, segments in gains.values()))
    costs: dict[tuple[str, str], list[tuple[SegmentGain, float, str]]] = {}
    for (label, feature), (whole, segments) in gains.items():
        for own in segments:
            if stands_out(own.gain, whole, level * own.error):
                costs.setdefault((label, own.name), []).append((own, whole, feature))
    for (label, name), found in costs.items():
        (own, whole, feature), *others = sorted(found, key=lambda cost: -cost[0].gain)
        also = listed((other[2] for other in others), _NAMED_SEGMENT_COSTS)
        yield (
            f"Dropping {feature!r} hurts the segment {name!r} ({format_share(own.share)} of the "
            f"rows) more than the whole: for {label!r} it lowers NE by "
            f"{format_gain(own.gain, own.error)} there, and by {format_gain(whole)} in all rows."
            + f" So does dropping {also}."
            * bool(others)
        )


def lesser_warnings(
    evidence: Evidence, scores: Scores, candidates: Candidates, kept: Collection[str]
) -> Iterator[str]:
    if not kept:
        yield "No feature is kept, so the model would have only its dense inputs."
    if unserved := [label for label in evidence.record.label_names if label not in scores.labels]:
        yield f"{scores.method} has no ranking for {listed(unserved)}, so the selection ignores it."
    clear = _clear_labels(evidence, scores)
    if scores.has_errors and clear and (unclear := [x for x in scores.labels if x not in clear]):
        yield f"No score for {listed(unclear)} is clear of chance, so we cannot tell what it needs."
    if candidates.incumbents and candidates.incumbents.isdisjoint(candidates.sizes.table_of):
        yield "--previous names none of this run's features."
    elif candidates.incumbents and not scores.has_errors:
        yield f"{scores.method} has no standard errors, so --previous only breaks ties."
    yield from _relation_warnings(scores, candidates, kept)


def _clear_labels(evidence: Evidence, scores: Scores) -> list[str]:
    is_clear = scores.beyond_chance().drop(index=list(evidence.constant), errors="ignore").any()
    return [label for label in scores.labels if is_clear[label]]


def _relation_warnings(
    scores: Scores, candidates: Candidates, kept: Collection[str]
) -> Iterator[str]:
    dropped = set(scores.features).difference(candidates.free, candidates.fixed)
    relations = scores.relations.values()
    if covers := sorted(dropped.intersection(c for r in relations for c in r.covered_by.values())):
        yield (
            f"{scores.method} ranked other features lower because of {listed(covers)}, which "
            "--drop removes. For an exact order without, rank again with --exclude."
        )
    pairs = {pair for own in relations for pair in own.pairs}
    split = sorted(
        (a, b) for pair in pairs for a, b in (pair, pair[::-1]) if a in kept and b not in kept
    )
    if split:
        one, other = split[0]
        also = f" In all, {len(split):,} pairs are split." * (len(split) > 1)
        yield f"{one!r} is kept without {other!r}, so what the two gain as a pair is lost.{also}"
