"""The first screen: what the plan saves, what it costs, how that was checked, and what changes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from lofar_spark.config.decision import bytes_in
from lofar_spark.config.tables import DEFAULT_DIM
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import SegmentLoss
from lofar_spark.decision.scores import chance_level, stands_out
from lofar_spark.decision.units import counted, format_bytes, format_cost, format_share
from lofar_spark.errors import listed
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.report.proposal import verdict
from lofar_spark.report.proposal.findings import (
    how_it_was_read,
    segment_in_words,
    undecided_sentences,
)
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.plans import TablePlan, training_bytes
from lofar_spark.runs.selection import Cause, Selection

TERMS = (
    "NE, or normalized entropy, is the model's log loss divided by that of always predicting the "
    "mean. Costs are relative, so 1% takes an NE of 0.800 to 0.808. A range in brackets is a 90% "
    'interval. "At most X" is no guarantee, but an interval from zero or below up to X.'
)
_LARGEST_CHANGES, _NAMED = 5, 4


@dataclass(frozen=True)
class Proposal:
    """`facts` are the rows of the leading table, and `alarms` say why the plan is inconclusive.

    `changes` are the tables that free the most, and `rest` sums up the others that free any.
    """

    alarms: list[str]
    headline: str
    facts: list[tuple[str, str]]
    changes: list[TablePlan]
    rest: str
    undecided: list[str]
    hurt: list[str]
    notes: list[str]
    check: verdict.Check

    @classmethod
    def of(cls, selection: Selection, evidence: Evidence) -> "Proposal":
        check = verdict.check(selection, evidence)
        changed = [table for table in selection.plan if table.action != "keep"]
        rest = changed[_LARGEST_CHANGES:]
        freed = format_bytes(sum(table.bytes_freed for table in rest))
        return cls(
            alarms=[*check.failures, *selection.doubts],
            headline=headline(selection),
            facts=list(_facts(selection, evidence, check)),
            changes=changed[:_LARGEST_CHANGES],
            rest=f"Changes to {counted(len(rest), 'more table')} free {freed}." if rest else "",
            undecided=list(_undecided(selection, evidence)),
            hurt=list(_hurt(selection, check)),
            notes=[*_notes(selection, evidence, check), verdict.LAST_WORD],
            check=check,
        )

    @property
    def parts(self) -> list[tuple[str, str, list[str]]]:
        """The name, title and sentences of each part that follows the changes."""
        parts = [
            ("undecided", "Kept because the run could not judge them", self.undecided),
            ("hurt", "Who loses most", self.hurt),
            ("notes", "Before you apply it", self.notes),
        ]
        return [part for part in parts if part[2]]


def headline(selection: Selection) -> str:
    actions = Counter(table.action for table in selection.plan)
    total, freed = selection.bytes_total, selection.bytes_total - selection.bytes_kept
    tables = counted(len(selection.plan), "table")
    if steps := [f"{verb} {actions[verb]:,}" for verb in ("drop", "shrink") if actions[verb]]:
        saving = f"{format_bytes(freed)} ({format_share(freed / (total or 1))})"
        advice = f"{' and '.join(steps)} of {tables}, which frees {saving}."
    else:
        shared = " Dropping features frees 0 bytes, since kept ones share their tables."
        advice = "keep every table as it is." + shared * bool(selection.drop)
    if selection.inconclusive:
        return f"Inconclusive, but the best guess is to {advice}"
    return advice[0].upper() + advice[1:]


def _facts(
    selection: Selection, evidence: Evidence, check: verdict.Check
) -> Iterator[tuple[str, str]]:
    yield "Size", " ".join(_size(selection))
    labels = evidence.record.label_names
    checks = [verdict.how_it_was_checked(selection, evidence, check, label) for label in labels]
    is_alike = len(set(checks)) == 1
    for label, how in zip(labels, checks, strict=True):
        rise, is_measured = verdict.stated_rise(selection, check, label)
        known = set(evidence.trainable if is_measured else evidence.judged(selection.method))
        unknown = listed((feature for feature in selection.drop if feature not in known), _NAMED)
        gap = f" That leaves out the unknown cost of dropping {unknown}." * bool(unknown)
        if rise:
            yield "Cost", f"{verdict.rise_in_words(rise, f'NE for {label!r}')}.{gap}"
        else:
            yield "Cost", f"Unknown for {label!r}, as {selection.method} gives no rise in NE."
        if not is_alike or label == labels[-1]:
            yield "Check", how
    yield "Features", " ".join(_features(selection))


def _size(selection: Selection) -> Iterator[str]:
    total, goal = selection.bytes_total, selection.goal
    yield f"{format_bytes(total)} now, and {format_bytes(selection.bytes_kept)} with the plan."
    if goal.max_bytes:
        yield f"The limit is {format_bytes(bytes_in(goal.max_bytes, total))}."
    if selection.serving:
        training = format_bytes(training_bytes(selection.plan))
        yield f"That is as they are served, and training takes {training}."
    if estimated := len(selection.estimated_tables):
        yield (
            f"For {estimated:,} of {counted(len(selection.plan), 'table')}, the size is estimated "
            f"from the log at dimension {DEFAULT_DIM}. Give the real ones with --tables."
        )


def _features(selection: Selection) -> Iterator[str]:
    goal, kept = selection.goal, len(selection.keep)
    yield f"The plan keeps {kept:,} of {kept + len(selection.drop):,}, at full size or smaller."
    if goal.budget:
        yield f"The budget is {goal.budget:,}."
    if goal.max_loss:
        yield f"The cost's interval had to stay under {goal.max_loss}."
    if goal.retain_gain and Cause.PINNED not in map(selection.causes.get, selection.drop):
        share = format_share(goal.retain_gain)
        yield f"That is the least that kept {share} of each label's gain in a retrain."
    if selection.entered is not None and selection.left is not None:
        entered, left = len(selection.entered), len(selection.left)
        yield f"Since the previous plan, {entered:,} entered and {left:,} left."


def _undecided(selection: Selection, evidence: Evidence) -> Iterator[str]:
    doubts = {name: own for name, own in evidence.doubts.items() if name not in selection.drop}
    yield from undecided_sentences(doubts)
    if others := [feature for feature in selection.undecided if feature not in doubts]:
        yield f"The run could not judge {listed(others, _NAMED)}. lofar explain says why."


def _hurt(selection: Selection, check: verdict.Check) -> Iterator[str]:
    yield from (harm := list(measured_harm(check)))
    for label, retrained in check.retrained.items() if not harm else ():
        # A large segment's loss is the surest, and a small one's may be the greatest.
        segments = sorted(retrained.segments, key=lambda own: own.lost - 2 * own.error)
        for own in dict.fromkeys([*segments[-1:], *sorted(segments, key=lambda s: s.lost)[-1:]]):
            yield f"{_loss_in(own, label)}."
    yield from selection.hurt
    for label, share in selection.labels.items():
        if share.gives_up:
            yield (
                f"A plan for {label!r} alone would also keep {listed(share.gives_up, _NAMED)}, "
                "but the other labels need that room."
            )


def measured_harm(check: verdict.Check) -> Iterator[str]:
    """The segments that lost at least twice what all rows did in the retrain, beyond chance."""
    level = chance_level(sum(len(one.segments) for one in check.retrained.values()))
    for label, retrained in check.retrained.items():
        whole = retrained.test.lost if retrained.test else 0.0
        for own in retrained.segments:
            if stands_out(own.lost, whole, level * own.error):
                yield f"{_loss_in(own, label)}, which is at least twice the rise in all rows."


def _loss_in(segment: SegmentLoss, label: str) -> str:
    rows = f"In {segment_in_words(segment.name)} ({format_share(segment.share)} of the test rows)"
    return f"{rows}, NE for {label!r} rises by {format_cost(segment.rise)}"


def _notes(selection: Selection, evidence: Evidence, check: verdict.Check) -> Iterator[str]:
    scores = evidence.scores(selection.method)
    for label, cost in selection.labels.items():
        if label not in check.retrained and scores.has_errors and cost.score_kept is not None:
            what = verdict.BENEFIT if cost.ne_rise else f"the sum of the {scores.method} scores"
            share = format_share(cost.score_kept)
            yield f"For {label!r}, we estimate that the plan keeps {share} of {what}."
    yield from verdict.details(selection, evidence, check)
    yield from how_it_was_read(evidence.record)
    histories = {
        found.features[0]: None
        for label in scores.labels
        for found in interactions_of(scores.provenance, label)
        if found.kind is Kind.MATCH and set(found.features) <= set(selection.keep)
    }
    if histories:
        yield (
            f"The history in {listed(histories, _NAMED)} helps because it may contain the item "
            "being scored. To use that, your model must have an attention layer, or an input "
            "that says whether it does. Our test model has such an input by default."
        )
