"""The first screen: which tables go or shrink, what that costs, who is hurt, and how sure it is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import chance_level, stands_out
from lofar_spark.decision.units import counted, format_bytes, format_gain, format_share
from lofar_spark.errors import listed
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.report.proposal import verdict
from lofar_spark.report.proposal.findings import how_it_was_read, undecided_sentences
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.plans import HASHED_ROWS, TablePlan, training_bytes
from lofar_spark.runs.rankings import MEASURED, MODEL_MEASURED
from lofar_spark.runs.selection import Cost, Selection

TERMS = (
    "NE, or normalized entropy, is a model's log loss over that of always predicting the mean. "
    "A gain is a fall in NE, and ± is one standard error."
)
_LARGEST_CHANGES, _NAMED = 5, 4


@dataclass(frozen=True)
class Proposal:
    """`changes` are the tables that free the most, and `rest` sums up the others that free any.

    `alarms` say why it is inconclusive, and `undecided` why some features stay unjudged.
    """

    alarms: list[str]
    undecided: list[str]
    headline: str
    basis: str
    changes: list[TablePlan]
    rest: str
    cost: list[str]
    hurt: list[str]
    certainty: list[str]
    check: verdict.Check

    @classmethod
    def of(cls, selection: Selection, evidence: Evidence) -> "Proposal":
        check = verdict.check(selection, evidence)
        changed = [table for table in selection.plan if table.action != "keep"]
        rest = changed[_LARGEST_CHANGES:]
        freed = format_bytes(sum(table.bytes_freed for table in rest))
        return cls(
            alarms=[*check.failures, *selection.doubts],
            undecided=list(_undecided(selection, evidence)),
            headline=headline(selection),
            basis=f"{_features(selection)} {_goal(selection, evidence)}",
            changes=changed[:_LARGEST_CHANGES],
            rest=f"{counted(len(rest), 'more table')}, for another {freed}." if rest else "",
            cost=list(_cost(selection, evidence, check)),
            hurt=list(_hurt(selection, evidence, check)),
            certainty=[*_doubts(selection, evidence, check), *check.caveats],
            check=check,
        )


def headline(selection: Selection) -> str:
    actions = Counter(table.action for table in selection.plan)
    total, freed = selection.bytes_total, selection.bytes_total - selection.bytes_kept
    size = "an estimated " * bool(selection.estimated_tables) + format_bytes(total)
    tables = counted(len(selection.plan), "table")
    if steps := [f"{verb} {actions[verb]:,}" for verb in ("drop", "shrink") if actions[verb]]:
        saving = f"{format_bytes(freed)} of {size} ({format_share(freed / (total or 1))})"
        advice = f"{' and '.join(steps)} of {tables}, which frees {saving}."
    else:
        shared = " Dropping features frees 0 bytes, since kept ones share their tables."
        advice = f"keep every table: {size} in {tables}." + shared * bool(selection.drop)
    if selection.inconclusive:
        return f"Inconclusive, but the best guess is to {advice}"
    return advice[0].upper() + advice[1:]


def _features(selection: Selection) -> str:
    kept, dropped = len(selection.keep), len(selection.drop)
    sentence = (
        f"That keeps {kept:,} of {counted(kept + dropped, 'feature')}, "
        f"in {format_bytes(selection.bytes_kept)}."
    )
    if selection.serving:
        training = format_bytes(training_bytes(selection.plan))
        sentence += f" Those are the bytes that are served. Training takes {training}."
    if selection.entered is not None and selection.left is not None:
        sentence += (
            f" Since the previous selection, {counted(len(selection.entered), 'feature')} entered "
            f"and {len(selection.left):,} left."
        )
    return sentence


def _goal(selection: Selection, evidence: Evidence) -> str:
    goal, method = selection.goal, selection.method
    if goal.budget is not None:
        return f"They are the best by {method}, within a budget of {goal.budget:,}."
    if goal.max_bytes is not None:
        return f"By the {method} ranking, that is the most gain within {goal.max_bytes}."
    if goal.max_loss is not None:
        return f"That is the least for which NE is shown to rise by under {goal.max_loss}."
    if goal.retain_gain is not None:
        which = "the smallest retrained plan" if selection.shrink else "the smallest retrained sets"
        share = format_share(goal.retain_gain)
        return f"They come from {which} with {share} of each label's gain on validation rows."
    if not evidence.scores(method).has_errors:
        return f"They have a positive {method} score, which cannot tell signal from noise."
    return "They are all that may help: the others are copies, or are shown to add next to nothing."


def _cost(selection: Selection, evidence: Evidence, check: verdict.Check) -> Iterator[str]:
    """What was measured comes first. Scores with no errors are no gains, and estimate none."""
    is_gain = evidence.scores(selection.method).has_errors
    for label in dict.fromkeys([*check.results, *selection.labels]):
        cost = selection.labels.get(label) if is_gain else None
        estimate = _estimate(cost) if cost else None
        if result := check.results.get(label):
            yield f"{result} By the ranking, {estimate}" if estimate else result
        elif estimate:
            yield f"For {label!r}, {estimate}"
        else:
            yield f"For {label!r}, the {selection.method} ranking gives no estimate of the cost."
        retrained, full = (
            check.retrained.get(label),
            evidence.retrains.exactly(evidence.trainable, label),
        )
        if retrained and retrained.calibration and full and full.calibration:
            yield (
                f"Its calibration, or predicted over actual positives, is "
                f"{retrained.calibration:.3f}, against {full.calibration:.3f} with all features."
            )


def _estimate(cost: Cost) -> str | None:
    kept = cost.score_kept is not None and f"{format_share(cost.score_kept)} of the gain is kept."
    if not (rise := cost.ne_rise):
        return f"an estimated {kept}" if kept else None
    sentence = verdict.rise_in_words(rise) + (f", and {kept}" if kept else ".")
    return sentence + " That comes from the rows that chose the plan, so it may be too low." * (
        not rise.is_validated
    )


def _hurt(selection: Selection, evidence: Evidence, check: verdict.Check) -> Iterator[str]:
    named = [*measured_harm(check), *selection.hurt]
    yield from named
    if selection.resized and not check.retrained:
        yield "Only a retrain can tell what shrinking costs each segment of the rows."
    elif not named:
        gains = evidence.segment_gains(selection.method).values()
        segments = {own.name for _, found in gains for own in found}
        segments |= {own.name for one in check.retrained.values() for own in one.segments}
        yield (
            f"No segment is known to lose clearly more than the whole: {listed(sorted(segments))}."
            if segments
            else "No segment of the rows was looked at. Name some with --segment of lofar rank."
        )
    if cut := [table.name for table in selection.plan if 0 < table.hot_share < 1]:
        yield (f"The rarer IDs of {listed(cut, _NAMED)} are hashed into {HASHED_ROWS} shared rows.")
    for label, share in selection.labels.items():
        if share.gives_up:
            yield f"{label!r} gives up {listed(share.gives_up, _NAMED)} for the other labels."


def measured_harm(check: verdict.Check) -> Iterator[str]:
    """The segments that lost at least twice what all rows did in the retrain, beyond chance."""
    level = chance_level(sum(len(one.segments) for one in check.retrained.values()))
    for label, retrained in check.retrained.items():
        whole = retrained.test.lost if retrained.test else 0.0
        for own in retrained.segments:
            if stands_out(own.lost, whole, level * own.error):
                yield (
                    f"In the retrain, the segment {own.name!r} ({format_share(own.share)} of the "
                    f"rows) lost more than the whole: its NE for {label!r} rose by "
                    f"{format_gain(own.lost, own.error)}, and that of all by {format_gain(whole)}."
                )


def _undecided(selection: Selection, evidence: Evidence) -> Iterator[str]:
    doubts = {name: own for name, own in evidence.doubts.items() if name not in selection.drop}
    yield from undecided_sentences(doubts)
    if others := [feature for feature in selection.undecided if feature not in doubts]:
        yield f"The run could not judge {listed(others, _NAMED)}. lofar explain says why."


def _doubts(selection: Selection, evidence: Evidence, check: verdict.Check) -> Iterator[str]:
    yield from how_it_was_read(evidence.record)
    scores = evidence.scores(selection.method)
    histories = {
        found.features[0]: None
        for label in scores.labels
        for found in interactions_of(scores.provenance, label)
        if found.kind is Kind.MATCH and set(found.features) <= set(selection.keep)
    }
    if histories:
        yield (
            f"The gain of {listed(histories, _NAMED)} assumes that your model can tell when a list "
            "holds the candidate, by a match input or attention."
        )
    narrower = [t for t in selection.plan if t.after and t.after.dim < t.before.dim]
    if narrower and not {MEASURED, MODEL_MEASURED}.isdisjoint(evidence.rankings):
        yield (
            "The ranking's cost of a measured width is that of compressing trained weights. A "
            "retrain's is that of training at that width from the start, and can be higher."
        )
    elif narrower and not check.is_complete:
        yield "What a narrower table costs is an assumption, until a retrain has checked it."
