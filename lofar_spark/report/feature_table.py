"""The long tables, as data. The page's script draws, searches and sorts them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import ROUNDING, SIGNIFICANT, Scores
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import format_bytes, format_gain, format_share, format_size
from lofar_spark.estimator.segments import SegmentGain
from lofar_spark.report.chart import number, numbers
from lofar_spark.report.ranking_charts import decisions
from lofar_spark.runs.selection import Selection

_FEATURES_IN_A_SEGMENT = 8


@dataclass(frozen=True)
class Column:
    """An entry for each feature. Rows sort by `values`, and show `texts` where there are any."""

    title: str
    kind: Literal["name", "decision", "number", "flags", "prose"]
    values: list[Any]
    texts: list[str] | None = None
    group: str = ""


def feature_columns(evidence: Evidence, selection: Selection, sizes: TableSizes) -> list[Column]:
    features = list(selection.reasons)

    def each(values: Mapping[Any, Any]) -> list[Any]:
        return [values.get(feature) for feature in features]

    scores = evidence.scores(selection.method)
    tables = [sizes.table_of[feature] for feature in features]
    coverage, failures = each(evidence.coverage), each(evidence.failures)
    shared = [table.name if len(table.features) > 1 else None for table in tables]
    columns = [
        Column("Feature", "name", features),
        Column("Decision", "decision", each(decisions(selection))),
        Column("Reason", "flags", [cause and [str(cause)] for cause in each(selection.causes)]),
        Column("Why", "prose", each(selection.reasons)),
        *(column for label in scores.labels for column in _scored(scores, label, features)),
        Column(
            "Table size",
            "number",
            [t.bytes for t in tables],
            [format_bytes(t.bytes) for t in tables],
        ),
        Column("Shared table", "name", shared),
        Column("IDs seen", "number", each(evidence.vocabulary)),
        Column(
            "Coverage",
            "number",
            [number(share) for share in coverage],
            ["" if share is None else format_share(share) for share in coverage],
        ),
        Column("Flags", "flags", [flags or None for flags in each(evidence.flags)]),
        Column("Error", "name", [error and error[:300] for error in failures]),
        *(
            Column(method, "number", each(_places(other)), group="Place by")
            for method, other in evidence.all_scores.items()
            if method != selection.method
        ),
    ]
    return [column for column in columns if any(value is not None for value in column.values)]


def table_columns(selection: Selection) -> list[Column]:
    plan = selection.plan
    before, after = [table.before for table in plan], [table.after for table in plan]
    freed = [table.bytes_freed for table in plan]
    return [
        Column("Table", "name", [table.name for table in plan]),
        Column("Decision", "decision", [table.action for table in plan]),
        Column("Why", "prose", [table.why for table in plan]),
        Column("Freed", "number", freed, list(map(format_bytes, freed))),
        Column("Before", "number", [size.bytes for size in before], list(map(format_size, before))),
        Column("After", "number", [t.bytes_kept for t in plan], list(map(format_size, after))),
    ]


def segment_rows(
    evidence: Evidence, selection: Selection
) -> list[tuple[str, str, float, SegmentGain]]:
    """For each label and segment, the features that gain the most there, with their whole gain."""
    by_segment: dict[tuple[str, str], list[tuple[str, str, float, SegmentGain]]] = {}
    for (label, feature), (whole, segments) in evidence.segment_gains(selection.method).items():
        for own in segments:
            if own.gain > SIGNIFICANT * own.error + ROUNDING:
                by_segment.setdefault((label, own.name), []).append((label, feature, whole, own))
    best = (sorted(rows, key=lambda row: -row[3].gain) for _, rows in sorted(by_segment.items()))
    return [row for rows in best for row in rows[:_FEATURES_IN_A_SEGMENT]]


def _scored(scores: Scores, label: str, features: list[str]) -> list[Column]:
    ranks, values, errors = (
        [None if math.isnan(value) else value for value in frame[label].reindex(features)]
        for frame in (scores.ranks, scores.scores, scores.errors)
    )
    texts = [
        "" if value is None else format_gain(value, error)
        for value, error in zip(values, errors, strict=True)
    ]
    covered_by = scores.relations[label].covered_by if scores.relations else {}
    return [
        Column("Rank", "number", ranks, group=label),
        Column("Score", "number", numbers(values), texts, group=label),
        Column("Covered by", "name", [covered_by.get(f) for f in features], group=label),
    ]


def _places(scores: Scores) -> dict[str, int]:
    return {feature: place for place, feature in enumerate(scores.order(), start=1)}
