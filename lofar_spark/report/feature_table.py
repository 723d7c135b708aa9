"""The long tables, as data. The page's script draws, searches and sorts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.units import (
    format_bytes,
    format_cost,
    format_share,
    weight_of,
    weightiest,
)
from lofar_spark.report.chart import number, numbers
from lofar_spark.runs.selection import ByLabel, Selection


@dataclass(frozen=True)
class Column:
    """An entry for each row. Rows sort by `values`, and show `texts` where there are any."""

    title: str
    kind: Literal["name", "decision", "number", "prose"]
    values: list[Any]
    texts: list[str] | None = None


def decisions(selection: Selection) -> dict[str, str]:
    """A kept feature has the decision of its table."""
    kept = {feature: table.action for table in selection.plan for feature in table.features}
    undecided = dict.fromkeys(selection.undecided, "undecided")
    return {**dict.fromkeys(selection.drop, "drop"), **kept, **undecided}


def feature_columns(evidence: Evidence, selection: Selection) -> list[Column]:
    features = list(selection.reasons)
    costs = [selection.feature_costs.get(feature) for feature in features]
    coverage = [evidence.coverage.get(feature) for feature in features]
    shares = ["" if share is None else format_share(share) for share in coverage]
    return _filled(
        Column("Feature", "name", features),
        Column("Decision", "decision", list(map(decisions(selection).get, features))),
        _costs(selection, "Cost of dropping it", costs),
        Column("Why", "prose", list(selection.reasons.values())),
        Column("IDs in the sample", "number", list(map(evidence.vocabulary.get, features))),
        Column("Rows with an ID", "number", numbers(coverage), shares),
    )


def table_columns(selection: Selection) -> list[Column]:
    plan = selection.plan
    costs = [selection.table_costs.get(table.name) for table in plan]
    sizes = {
        "Now": [table.before.bytes for table in plan],
        "After": [table.bytes_kept for table in plan],
        "Frees": [table.bytes_freed for table in plan],
    }
    return _filled(
        Column("Table", "name", [table.name for table in plan]),
        Column("Decision", "decision", [table.action for table in plan]),
        *(
            Column(title, "number", own, list(map(format_bytes, own)))
            for title, own in sizes.items()
        ),
        _costs(selection, "Cost of the change", costs),
        Column("Why", "prose", [table.why for table in plan]),
    )


def _costs(selection: Selection, title: str, costs: Sequence[ByLabel | None]) -> Column:
    if not any(cost.ne_rise for cost in selection.labels.values()):
        title = f"Gain by {selection.method}"

    def text(own: ByLabel) -> str:
        shown = weightiest(own).items()
        return ", and ".join(
            format_cost(rise) + f" for {x!r}" * (len(own) > 1) for x, rise in shown
        )

    values = [number(max(map(weight_of, own.values()))) if own else None for own in costs]
    return Column(title, "number", values, [text(own) if own else "" for own in costs])


def _filled(*columns: Column) -> list[Column]:
    return [column for column in columns if any(value is not None for value in column.values)]
