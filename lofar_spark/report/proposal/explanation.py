"""`lofar explain`: all that a run knows of one feature or table."""

from collections.abc import Iterator

from lofar_spark.config.names import Names
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import format_gain, format_share, format_size
from lofar_spark.errors import listed
from lofar_spark.estimator.joint.results import ROW_SHARES
from lofar_spark.report.proposal.summary import TERMS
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
        lines = [f"{name}: {selection.reasons[name]}", *_figures(evidence, selection, name), ""]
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
    basis = f"That is by the stored selection, {selection.request}."
    if not evidence.selection.current:
        basis = "The run has no current selection, so that is by the report's suggestion."
    return "\n".join([*lines, "", *selection.failed_checks, *selection.doubts, basis, TERMS])


def _figures(evidence: Evidence, selection: Selection, feature: str) -> Iterator[str]:
    scores, segments = evidence.scores(selection.method), evidence.segment_gains(selection.method)
    for label in scores.labels:
        if feature not in scores.scores[label].dropna():
            continue
        score = format_gain(scores.scores[label][feature], scores.errors[label][feature])
        yield ""
        rank = int(scores.ranks[label][feature])
        yield f"For {label!r}: rank {rank:,} by {scores.method}, with a score of {score}."
        for own in segments.get((label, feature), (0, []))[1]:
            gain = format_gain(own.gain, own.error)
            yield f"  In the segment {own.name!r} ({format_share(own.share)} of the rows): {gain}."
        pairs = [i for i in interactions_of(scores.provenance, label) if feature in i.features]
        for found in pairs[:_PAIRS_SHOWN]:
            yield f"  {found.quoted_phrase}, which gains {format_gain(found.score, found.ne_se)}."
        entries = evidence.joint_searches[label].entries if label in evidence.joint_searches else ()
        for entry in entries:
            if entry.feature == feature and entry.row_curve and entry.alone > 0:
                points = zip(ROW_SHARES, entry.row_curve, strict=True)
                left = ", ".join(f"{kept:.0%} with 1/{1 / share:.0f}" for share, kept in points)
                yield f"  Alone it gains {format_gain(entry.alone)}. It keeps {left} of its rows."
    if flags := evidence.flags.get(feature):
        yield f"Flags: {listed(flags)}."
    if error := evidence.failures.get(feature):
        yield f"It failed to score: {error}"
