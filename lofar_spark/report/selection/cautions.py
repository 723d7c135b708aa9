"""What a reader of a selection must be told: its doubts, whom it hurts, and lesser warnings."""

from collections.abc import Collection, Iterator

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import Scores, chance_level, stands_out
from lofar_spark.decision.selection.candidates import Candidates
from lofar_spark.errors import listed
from lofar_spark.report.proposal.findings import segment_in_words, where_flag

_NAMED = 4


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
            f"The choice is inconclusive: every feature's {scores.method} score could be chance, "
            "so their order may be noise. Rank with a larger --sample."
        )


def segments_that_need(evidence: Evidence, method: str) -> Iterator[tuple[str, str, str]]:
    """Each label, feature and segment where the gain is twice that in all rows, beyond chance."""
    gains = evidence.segment_gains(method)
    level = chance_level(sum(len(segments) for _, segments in gains.values()))
    found = (
        (own.gain, label, feature, own.name)
        for (label, feature), (whole, segments) in gains.items()
        for own in segments
        if stands_out(own.gain, whole, level * own.error)
    )
    return (own[1:] for own in sorted(found, reverse=True))


def segment_warnings(evidence: Evidence, method: str, lost: Collection[str]) -> Iterator[str]:
    features: dict[tuple[str, str], list[str]] = {}
    for label, feature, segment in segments_that_need(evidence, method):
        if feature in lost:
            features.setdefault((label, segment), []).append(feature)
    for (label, segment), own in features.items():
        yield (
            f"Dropping {listed(own, _NAMED)} hurts {segment_in_words(segment)}: for {label!r}, it "
            "costs at least twice as much there as in all rows."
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
        yield f"Every score for {listed(unclear)} could be chance, so we cannot tell what it needs."
    if candidates.incumbents and candidates.incumbents.isdisjoint(candidates.sizes.table_of):
        yield "--previous names none of this run's features."
    elif candidates.incumbents and not scores.has_errors:
        yield f"{scores.method} has no standard errors, so --previous only breaks ties."
    dropped = set(scores.features).difference(candidates.free, candidates.fixed)
    covers = (cover for own in scores.relations.values() for cover in own.covered_by.values())
    if gone := sorted(dropped.intersection(covers)):
        yield (
            f"{scores.method} ranked other features lower because of {listed(gone)}, which "
            "--drop removes. For an exact order without, rank again with --exclude."
        )


def _clear_labels(evidence: Evidence, scores: Scores) -> list[str]:
    is_clear = scores.beyond_chance().drop(index=list(evidence.constant), errors="ignore").any()
    return [label for label in scores.labels if is_clear[label]]
