"""The rankings that follow from the features' scores, and from joint searches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from lofar_spark.estimator.flags import flags_of
from lofar_spark.estimator.joint.results import JointResult
from lofar_spark.ranking.score_task import Scored
from lofar_spark.runs.rankings import Provenance, Ranking
from lofar_spark.runs.searches import SEARCH_NOTE
from lofar_spark.timing import Timing

Method = Callable[[Provenance, Sequence[str], Mapping[str, Scored]], Ranking]

_LOFAR_COLUMNS = {
    **dict.fromkeys(["log_loss", "ne", "ne_se", "auc", "average_precision"], pa.float64()),
    "k": pa.int64(),
    "coverage": pa.float64(),
    "vocabulary": pa.int64(),
    "p99_length": pa.int64(),
    "flags": pa.list_(pa.string()),
    "seconds": pa.float64(),
}
_COVERAGE_COLUMNS = {"coverage": pa.float64(), "entropy": pa.float64(), "vocabulary": pa.int64()}
_JOINT_COLUMNS = {
    "ne_se": pa.float64(),
    "alone": pa.float64(),
    "covered_by": pa.string(),
    "paired_with": pa.list_(pa.string()),
}


def lofar(provenance: Provenance, labels: Sequence[str], scores: Mapping[str, Scored]) -> Ranking:
    """By held-out log loss (the paper's stage 6)."""
    results = {name: scored.result for name, scored in scores.items() if scored.result}

    def rows_of(label: str) -> list[dict[str, Any]]:
        names = sorted(results, key=lambda name: (-results[name].labels[label].score, name))
        ranked = [results[name].labels[label] for name in names]
        next_scores = [*(result.score for result in ranked[1:]), None]
        return [
            {
                "feature": name,
                **vars(result),
                **vars(result.quality),
                **vars(results[name].profile),
                "flags": list(map(str, flags_of(results[name].profile, result, next_score))),
                "seconds": scores[name].seconds,
            }
            for name, result, next_score in zip(names, ranked, next_scores, strict=False)
        ] + _failed(scores)

    return Ranking.in_order(provenance, {label: rows_of(label) for label in labels}, _LOFAR_COLUMNS)


def coverage(
    provenance: Provenance, labels: Sequence[str], scores: Mapping[str, Scored]
) -> Ranking:
    """By the share of rows that have an ID (the paper's "Naive"). It is the same for all labels."""
    rows = [
        {"feature": name, "score": scored.result.profile.coverage, **asdict(scored.result.profile)}
        for name, scored in scores.items()
        if scored.result
    ]
    rows.sort(key=lambda row: (-row["score"], -row["entropy"], row["feature"]))
    rows += _failed(scores)
    return Ranking.in_order(provenance, dict.fromkeys(labels, rows), _COVERAGE_COLUMNS)


def joint(
    method: str,
    timing: Timing,
    keys: Mapping[str, str],
    results: Mapping[str, JointResult],
    scores: Mapping[str, Scored],
) -> Ranking:
    """By what each feature adds to those above it. Each label's result is stored under its key."""
    notes = {
        label: {
            SEARCH_NOTE: keys[label],
            "rounds": result.rounds,
            "screened_features": result.screened.features,
            "screened_rows": result.screened.rows,
        }
        for label, result in results.items()
    }
    provenance = Provenance(method=method, timing=timing, interaction_aware=True, notes=notes)
    rows = {label: [*map(vars, r.entries), *_failed(scores)] for label, r in results.items()}
    return Ranking.in_order(provenance, rows, _JOINT_COLUMNS)


def _failed(scores: Mapping[str, Scored]) -> list[dict[str, Any]]:
    return [
        {"feature": name, "error": scored.error, "flags": [], "seconds": scored.seconds}
        for name, scored in sorted(scores.items())
        if scored.error
    ]


METHODS: dict[str, Method] = {"lofar": lofar, "coverage": coverage}
