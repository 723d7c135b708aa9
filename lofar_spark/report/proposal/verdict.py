"""How far a retrain has checked a selection, and what it measured."""

from collections.abc import Iterator
from dataclasses import dataclass

from lofar_spark.decision.blind_spots import unlearned, unseen_matches, with_lost_ids
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_rise
from lofar_spark.errors import listed
from lofar_spark.report.proposal.failed_checks import why_no_check
from lofar_spark.runs.plans import resizes_of
from lofar_spark.runs.record import LabelSummary
from lofar_spark.runs.selection import Rise, Selection
from lofar_spark.runs.training_data import TrainingData

LAST_WORD = "Your own model has the last word: retrain it on this selection first."


@dataclass(frozen=True)
class Check:
    """`is_complete` means that exactly the plan was retrained, for every label.

    `results` has what a retrain measured for each label, and `retrained` the models of exactly the
    plan. `needs_tables` means that no retrain can check it until `lofar rank` has its tables.
    `failures` say why the retrain of the plan is no check.
    """

    is_complete: bool
    results: dict[str, str]
    caveats: list[str]
    retrained: dict[str, RetrainedSet]
    needs_tables: bool
    failures: list[str]

    @property
    def sentences(self) -> list[str]:
        return [*self.results.values(), *self.caveats]


def check(selection: Selection, evidence: Evidence) -> Check:
    """A retrain counts if it had exactly the kept features and their tables, by any method."""
    unlike = TableSizes(selection.tables, selection.estimated_tables).unlike_the_retrains(evidence)
    results, exact, unchecked, training_data = {}, {}, [], evidence.training_data
    failures: list[str] = []
    blind: dict[str, None] = {}
    unmatched: dict[str, None] = {}
    # A feature that only --tables names has no column here, so no retrain can include it.
    trainable = set(selection.keep) & set(evidence.trainable)
    resizes = resizes_of(selection.plan, trainable)
    for label in evidence.record.labels:
        name = label.name
        if not (retrained := evidence.retrains.exactly(trainable, name, resizes)):
            unchecked.append(name)
            if part := _retrained_part(selection, evidence, name):
                results[name] = (
                    f"For {name!r}, only {len(part.features):,} of the kept features were "
                    f"retrained together: {_result(part, label, training_data)}"
                )
            continue
        cut, exact[name] = with_lost_ids(evidence, retrained), retrained
        blind |= dict.fromkeys(too_rare := unlearned(evidence, retrained))
        unmatched |= dict.fromkeys(unseen := unseen_matches(evidence, cut, name))
        start = f"Checked by a retrain for {name!r}"
        if leaks := sorted(set(selection.keep).intersection(evidence.record.leaks)):
            start += f", without {listed(leaks)}, which may leak and which the plan still holds"
        estimate = selection.labels[name].score_kept if name in selection.labels else None
        is_gain = evidence.scores(selection.method).provenance.interaction_aware
        if cause := why_no_check(
            evidence, label, retrained, estimate if is_gain else None, selection.goal.max_loss
        ):
            unchecked.append(name)
            failures.append(f"The choice is inconclusive: in the retrain for {name!r}, {cause}.")
            start = f"For {name!r}, in the retrain that failed as a check"
        elif unlike or too_rare or unseen:
            unchecked.append(name)
            how = "on too few rows" if too_rare else "with no input for a match"
            how = "with other tables" if unlike else how
            start = f"For {name!r}, the kept features were retrained {how}"
        results[name] = f"{start}: {_result(retrained, label, training_data)}"

    caveats = []
    if unchecked:
        which = f" for {listed(unchecked)}" if len(unchecked) < len(evidence.record.labels) else ""
        rows = evidence.record.sample_rows
        support = "." if results else f": it rests on a ranking of {rows:,} rows."
        caveats.append(f"Not checked by a retrain{which}{support}")
    caveats += [_rows_trained_on(training_data)] * bool(results)
    caveats += _gaps(list(blind), list(unmatched), unlike, training_data)
    return Check(not unchecked, results, [*caveats, LAST_WORD], exact, bool(unlike), failures)


def as_checked(selection: Selection, evidence: Evidence) -> Selection:
    """The selection, which is inconclusive if its present retrain is no check."""
    failures = tuple(check(selection, evidence).failures)
    if failures == selection.failed_checks:
        return selection
    is_inconclusive = bool(failures or selection.doubts)
    return selection.model_copy(update={"failed_checks": failures, "inconclusive": is_inconclusive})


def rise_in_words(rise: Rise, subject: str = "NE") -> str:
    """A measured rise can be below 0, by chance or because the dropped features were overfitted."""
    change, size = f"{subject} {'rises' if rise.value >= 0 else 'falls'} by", abs(rise.value)
    if not rise.interval:
        return f"{change} an estimated {format_rise(size)}"
    low, high = map(format_rise, rise.interval)
    return f"{change} {format_rise(size)} (90% interval of the rise: {low} to {high})"


def _gaps(
    blind: list[str], unmatched: list[str], unlike: list[str], training_data: TrainingData
) -> Iterator[str]:
    if blind:
        yield _blind_spot_warning(blind, training_data)
    if unmatched:
        yield (
            f"It was not shown the matches of {listed(unmatched)}, so it cannot show what that "
            "drop costs. To check it, run lofar prepare again, and retrain the match network."
        )
    if unlike:
        yield (
            f"Retrains use the tables given to lofar rank, and this selection has other ones: "
            f"{listed(unlike)}. Run lofar rank again with the same --tables, then prepare and "
            "retrain."
        )


def _rows_trained_on(training_data: TrainingData) -> str:
    rows = round(training_data.rows * training_data.epochs)
    labelled = training_data.source_rows
    start = f"The retrain trained on {rows:,} of the source's {labelled:,} labelled rows"
    if training_data.can_add_rows or training_data.epochs < 1:
        return f"{start}."
    return f"{start}, which is all that the split allows."


def _blind_spot_warning(features: list[str], training_data: TrainingData) -> str:
    steps = ["run lofar prepare RUN --rows all"] if training_data.can_add_rows else []
    if training_data.epochs < 1:
        steps.append("set model.max_epochs to at least 1")
    return (
        f"It saw the IDs of {listed(features)} too seldom to learn them, so it cannot show what "
        f"that drop costs. To check it, {', '.join(steps)}, and retrain."
    )


def _retrained_part(selection: Selection, evidence: Evidence, label: str) -> RetrainedSet | None:
    """The set that `--retain-gain` chose for this label, or else the largest within the kept."""
    candidates = evidence.retrains.by(selection.method, label)
    parts = [p for p in candidates if p.features < set(selection.keep) and not selection.resized]
    if share := selection.goal.retain_gain:
        return next((part for part in parts if part.retains(share)), None)
    return parts[-1] if parts else None


def _result(retrained: RetrainedSet, label: LabelSummary, training_data: TrainingData) -> str:
    result, loss = f"an NE gain of {retrained.gain:.2%}", retrained.test
    if loss is not None:
        result = rise_in_words(loss.rise)
    if loss is not None and loss.retained is not None:
        error = f" ± {loss.retained_error:.1%}" if loss.error else ""
        result += f", and {loss.retained:.1%}{error} of the gain is kept,"
    test_rows = training_data.test_rows.get(label.name) or label.rows.get("test", 0)
    training_rows = round(training_data.label_rows.get(label.name, 0) * training_data.epochs)
    seeds = len(retrained.gains)
    caveat = " One seed cannot show how much training varies." if seeds == 1 else ""
    return (
        f"{result} on {test_rows:,} test rows "
        f"({training_rows:,} training rows, {counted(seeds, 'seed')}).{caveat}"
    )
