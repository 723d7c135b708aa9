"""The table of features, as data. The page's script draws, searches and sorts it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import format_bytes, format_share
from lofar_spark.report.chart import number
from lofar_spark.report.ranking_charts import decisions
from lofar_spark.runs.selection import Selection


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
        Column("Flags", "flags", [" ".join(flags or ()) or None for flags in each(evidence.flags)]),
        Column("Why", "prose", each(selection.reasons)),
        Column("Error", "prose", [error and error[:300] for error in failures]),
        *(
            Column(method, "number", each(_places(other)), group="Place by")
            for method, other in evidence.all_scores.items()
            if method != selection.method
        ),
    ]
    return [column for column in columns if any(value is not None for value in column.values)]


def _scored(scores: Scores, label: str, features: list[str]) -> list[Column]:
    ranks, values, errors = (
        [number(value) for value in frame[label].reindex(features)]
        for frame in (scores.ranks, scores.scores, scores.errors)
    )
    texts = [
        "" if value is None else f"{value:.5f}" + f" ± {error:.5f}" * scores.has_errors
        for value, error in zip(values, errors, strict=True)
    ]
    covered_by = scores.relations[label].covered_by if scores.relations else {}
    return [
        Column("Rank", "number", ranks, group=label),
        Column("Score", "number", values, texts, group=label),
        Column("Covered by", "name", [covered_by.get(f) for f in features], group=label),
    ]


def _places(scores: Scores) -> dict[str, int]:
    return {feature: place for place, feature in enumerate(scores.order(), start=1)}
