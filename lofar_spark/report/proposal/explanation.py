"""`lofar explain`: all that a run knows of one feature or table."""

from collections.abc import Iterator

from lofar_spark.config.names import Names
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import format_cost, format_size
from lofar_spark.estimator.joint.results import ROW_SHARES
from lofar_spark.report.proposal.findings import segment_in_words
from lofar_spark.report.proposal.summary import TERMS
from lofar_spark.report.selection.cautions import segments_that_need
from lofar_spark.report.selection.explained import stored_or_suggested
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.selection import Selection

_PAIRS_SHOWN = 5


def explanation(evidence: Evidence, name: str) -> str:
    """A name that is both a feature's and a table's stands for the feature."""
    selection = stored_or_suggested(evidence)
    tables = {table.name: table for table in selection.tables}
    name = Names([*(tables.keys() | selection.reasons.keys())], "feature or table").one(
        name, "explain"
    )
    if name in selection.reasons:
        table = TableSizes(selection.tables).table_of[name]
        lines = [f"{name}: {selection.reasons[name]}", *_evidence(evidence, selection, name), ""]
    else:
        table, lines = tables[name], []
    plan = next(plan for plan in selection.plan if plan.name == table.name)
    lines += [
        f"Table {table.name}: {plan.action}. {plan.why}",
        f"  before: {format_size(plan.before)}",
    ]
    if plan.action == "shrink":
        lines.append(f"  after:  {format_size(plan.after)}")
    lines += [f"  {f}: {selection.reasons[f]}" for f in table.features if f != name]
    basis = f"This explains the stored plan, which was made with {selection.request}."
    if not evidence.selection.current:
        basis = "The run has no current plan, so this explains the one that its report suggests."
    return "\n".join([*lines, "", *selection.failed_checks, *selection.doubts, basis, TERMS])


def _evidence(evidence: Evidence, selection: Selection, feature: str) -> Iterator[str]:
    scores, costs = evidence.scores(selection.method), selection.feature_costs.get(feature, {})
    needs = list(segments_that_need(evidence, selection.method))
    for label in scores.labels:
        if feature not in scores.scores[label].dropna():
            continue
        yield ""
        rank = int(scores.ranks[label][feature])
        yield f"For {label!r}, it is number {rank:,} in the {scores.method} ranking."
        if label in costs and len(costs) > 1:
            yield f"  Its figure for this label is {format_cost(costs[label])}."
        for *own, segment in needs:
            if own == [label, feature]:
                yield f"  In {segment_in_words(segment)}, it matters twice as much or more."
        pairs = [i for i in interactions_of(scores.provenance, label) if feature in i.features]
        for found in pairs[:_PAIRS_SHOWN]:
            yield f"  It is part of a pair: {found.phrase}."
        helps = label in costs and costs[label].is_clear and not pairs
        entries = evidence.joint_searches[label].entries if label in evidence.joint_searches else ()
        for entry in entries:
            if entry.feature == feature and entry.row_curve and helps:
                points = zip(ROW_SHARES, entry.row_curve, strict=True)
                for share, kept in points:
                    ids = f"the most frequent 1/{1 / share:.0f} of its IDs"
                    yield f"  With embeddings for only {ids}, it keeps {kept:.0%} of its benefit."
