"""The first screen: what the plan saves, what it costs, how that was checked, and what changes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from lofar_spark.config.decision import bytes_in
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import chance_level, stands_out
from lofar_spark.decision.units import counted, format_bytes, format_cost, format_share
from lofar_spark.errors import listed
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.report.proposal import verdict
from lofar_spark.report.proposal.findings import how_it_was_read, undecided_sentences
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.plans import TablePlan, training_bytes
from lofar_spark.runs.rankings import MEASURED, MODEL_MEASURED
from lofar_spark.runs.selection import Selection

TERMS = (
    "NE, or normalized entropy, is the model's log loss divided by that of always predicting the "
    "mean. A cost is the share by which NE rises. A range in brackets is a 90% interval, and "
    '"at most" gives the top of one that reaches down to 0.'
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
        if rise := verdict.stated_rise(selection, check, label)[0]:
            yield "Cost", f"{verdict.rise_in_words(rise, f'NE for {label!r}')}."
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
        which = "All" if estimated == len(selection.plan) else f"{estimated:,} of the"
        yield f"{which} sizes {'is' if which == '1 of the' else 'are'} estimated from the log."


def _features(selection: Selection) -> Iterator[str]:
    goal, kept = selection.goal, len(selection.keep)
    yield f"The plan keeps {kept:,} of {kept + len(selection.drop):,}."
    if goal.budget:
        yield f"The budget is {goal.budget:,}."
    if goal.max_loss:
        yield f"It drops tables for as long as the cost is shown to be under {goal.max_loss}."
    if goal.retain_gain:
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
    named = list(measured_harm(check))
    losses = [(x, own) for x, model in check.retrained.items() for own in model.segments]
    if losses and not named:
        label, own = max(losses, key=lambda loss: loss[1].rise.top)
        named.append(
            f"Of the segments in the retrain, {own.name!r} may lose most: its NE for {label!r} "
            f"rises by {format_cost(own.rise)}."
        )
    named += selection.hurt
    yield from named
    if any("'cold " in sentence for sentence in named):
        yield "A cold segment has the rows whose ID occurred at most once in training."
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
                yield (
                    f"In the retrain, the segment {own.name!r} lost at least twice as much as all "
                    f"rows did: its NE for {label!r} rises by {format_cost(own.rise)}."
                )


def _notes(selection: Selection, evidence: Evidence, check: verdict.Check) -> Iterator[str]:
    scores = evidence.scores(selection.method)
    for label, cost in selection.labels.items():
        if label not in check.retrained and scores.has_errors and cost.score_kept is not None:
            what = "what all tables gain over none" if cost.ne_rise else "the sum of the scores"
            yield (
                f"By the {scores.method} ranking for {label!r}, the plan keeps "
                f"{format_share(cost.score_kept)} of {what}."
            )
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
            f"The lists in {listed(histories, _NAMED)} help by holding the item on offer. Their "
            "gain assumes that your model can see such a match, by attention or an input for it."
        )
    narrower = [t for t in selection.plan if t.after and t.after.dim < t.before.dim]
    if narrower and not {MEASURED, MODEL_MEASURED}.isdisjoint(evidence.rankings):
        yield (
            "The cost of each narrower table is that of compressing its trained weights. Training "
            "it that narrow from the start, as a retrain does, can cost more."
        )
