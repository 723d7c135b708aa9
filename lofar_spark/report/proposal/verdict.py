"""How far a retrain has checked a selection, and what it measured."""

from collections.abc import Iterator
from dataclasses import dataclass

from lofar_spark.decision.blind_spots import unlearned, unseen_matches, with_lost_ids
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_cost, format_rise
from lofar_spark.errors import listed
from lofar_spark.report.proposal.failed_checks import why_no_check
from lofar_spark.runs.plans import resizes_of
from lofar_spark.runs.selection import LEAST_RISE, Rise, Selection
from lofar_spark.runs.training_data import TrainingData

LAST_WORD = (
    "Train your own model with the plan in selection.json before you change production. If it "
    "trains on far more rows than this log has, expect a larger cost."
)
BENEFIT = "the improvement that the full tables bring over having none"


@dataclass(frozen=True)
class Check:
    """`retrained` has each label's model of exactly the plan, and `flaws` why it is no check.

    `needs_tables` means that no retrain can check the plan until `lofar rank` has its tables.
    `failures` are the flaws that make the plan inconclusive.
    """

    retrained: dict[str, RetrainedSet]
    flaws: dict[str, str]
    failures: list[str]
    caveats: list[str]
    needs_tables: bool

    @property
    def is_complete(self) -> bool:
        return not self.flaws


def check(selection: Selection, evidence: Evidence) -> Check:
    """A retrain counts if it had exactly the kept features and their tables, by any method."""
    unlike = TableSizes(selection.tables, selection.estimated_tables).unlike_the_retrains(evidence)
    exact, flaws, failures = {}, {}, []
    blind: dict[str, None] = {}
    unmatched: dict[str, None] = {}
    # A feature that only --tables names has no column here, so no retrain can include it.
    trainable = set(selection.keep) & set(evidence.trainable)
    resizes = resizes_of(selection.plan, trainable)
    for label in evidence.record.labels:
        name = label.name
        if not (retrained := evidence.retrains.exactly(trainable, name, resizes)):
            flaws[name] = ""
            continue
        cut, exact[name] = with_lost_ids(evidence, retrained), retrained
        blind |= dict.fromkeys(too_rare := unlearned(evidence, retrained))
        unmatched |= dict.fromkeys(unseen := unseen_matches(evidence, cut, name))
        estimate = selection.labels[name].score_kept if name in selection.labels else None
        is_gain = evidence.scores(selection.method).provenance.interaction_aware
        if cause := why_no_check(
            evidence, label, retrained, estimate if is_gain else None, selection.goal.max_loss
        ):
            flaws[name] = "failed as a check"
            failures.append(f"The choice is inconclusive: in the retrain for {name!r}, {cause}.")
        elif not retrained.test:
            flaws[name] = "has no model with all tables to compare with"
        elif unlike:
            flaws[name] = "had other tables"
        elif too_rare or unseen:
            flaws[name] = "had too few rows" if too_rare else "had no input for a match"

    caveats = list(_gaps(list(blind), list(unmatched), unlike, evidence.training_data))
    if exact and (leaks := sorted(set(selection.keep).intersection(evidence.record.leaks))):
        caveats.append(f"The retrain left out {listed(leaks)}, which may leak, and which stays.")
    return Check(exact, flaws, failures, caveats, bool(unlike))


def as_checked(selection: Selection, evidence: Evidence) -> Selection:
    """The selection, which is inconclusive if its present retrain is no check."""
    now = check(selection, evidence)
    state = {"checked": now.is_complete, "failed_checks": tuple(now.failures)}
    if state["failed_checks"] != selection.failed_checks:
        state["inconclusive"] = bool(now.failures or selection.doubts)
    return selection.model_copy(update=state)


def rise_in_words(rise: Rise, subject: str = "NE") -> str:
    """A measured rise can be below 0, by chance or because the dropped features were overfitted."""
    if not rise.interval or 0 <= rise.top < LEAST_RISE:
        return f"{subject} rises by {format_cost(rise)}"
    if rise.top < 0:
        fall, low, high = (format_rise(-own) for own in (rise.value, *rise.interval[::-1]))
        return f"{subject} falls by {fall} (90% interval: {low} to {high})"
    value, low, high = map(format_rise, (rise.value, *rise.interval))
    if rise.is_clear:
        return f"{subject} rises by {value} (90% interval: {low} to {high})"
    figures = f"best guess: {value}; 90% interval: {low} to {high}"
    return f"{subject} may rise by up to {high}, or not at all ({figures})"


def stated_rise(selection: Selection, check: Check, label: str) -> tuple[Rise | None, bool]:
    """The plan's cost, and whether a retrain measured it. A flawed one counts if it is worse."""
    estimate = _estimate(selection, label)
    if not ((retrained := check.retrained.get(label)) and retrained.test):
        return estimate, False
    measured = retrained.test.rise
    if label in check.flaws and estimate and estimate.value > measured.value:
        return estimate, False
    return measured, True


def how_it_was_checked(selection: Selection, evidence: Evidence, check: Check, label: str) -> str:
    rise, is_measured = stated_rise(selection, check, label)
    if label not in check.flaws:
        checked = f"Checked by a retrain of our test model, {_extent(evidence, check, label)}."
        estimate = _estimate(selection, label)
        if estimate and rise and rise.interval and rise.interval[0] > estimate.top:
            return (
                f"{checked} We had estimated only {format_cost(estimate)}, so our estimates for "
                "single tables may be too low as well."
            )
        return checked
    flaw = check.flaws[label]
    start = f"Not checked: the retrain {flaw}." if flaw else "Not checked by a retrain yet."
    if not rise:
        return start
    if is_measured:
        return f"{start} The cost above is what that retrain measured."
    if rise.is_validated:
        unsure = "" if rise.interval else ". For shrinking, only a retrain gives an interval"
        return f"{start} The cost is an estimate{unsure}."
    return f"{start} The cost comes from the rows that chose the plan, so it may be too low."


def details(selection: Selection, evidence: Evidence, check: Check) -> Iterator[str]:
    """What else the retrains showed."""
    training_data = evidence.training_data
    for label in evidence.record.label_names:
        if retrained := check.retrained.get(label):
            yield f"In the retrain for {label!r}, the plan {_result(retrained)}."
            full = evidence.retrains.exactly(evidence.trainable, label)
            if retrained.calibration and full and full.calibration:
                yield (
                    f"Calibration, or predicted over actual positives, goes from "
                    f"{full.calibration:.3f} to {retrained.calibration:.3f}. The ideal is 1."
                )
        elif part := _retrained_part(selection, evidence, label):
            yield (
                f"For {label!r}, only {len(part.features):,} of the kept features were retrained "
                f"together, and that model {_result(part)}."
            )
    if any(len(own.gains) == 1 for own in check.retrained.values()):
        yield "One seed cannot show how much training varies, so retrain with --repeats auto."
    if check.retrained and (training_data.can_add_rows or training_data.epochs < 1):
        rows = round(training_data.rows * training_data.epochs)
        yield (
            f"The retrain trained on {rows:,} of the source's {training_data.source_rows:,} "
            "labelled rows."
        )
    yield from check.caveats


def _estimate(selection: Selection, label: str) -> Rise | None:
    return selection.labels[label].ne_rise if label in selection.labels else None


def _gaps(
    blind: list[str], unmatched: list[str], unlike: list[str], training_data: TrainingData
) -> Iterator[str]:
    if blind:
        yield _blind_spot_warning(blind, training_data)
    if unmatched:
        yield (
            f"The retrain's network could not see when {listed(unmatched)} holds the candidate, "
            "so it cannot show what that drop costs. To check it, run lofar prepare again, and "
            "retrain with the network `match`."
        )
    if unlike:
        yield (
            f"Retrains use the tables given to lofar rank, and this selection has other ones: "
            f"{listed(unlike)}. Run lofar rank again with the same --tables, then prepare and "
            "retrain."
        )


def _blind_spot_warning(features: list[str], training_data: TrainingData) -> str:
    steps = ["run lofar prepare RUN --rows all"] if training_data.can_add_rows else []
    if training_data.epochs < 1:
        steps.append("set model.max_epochs to at least 1")
    return (
        f"The retrain saw the IDs of {listed(features)} too seldom to learn them, so it cannot "
        f"show what that drop costs. To check it, {', '.join(steps)}, and retrain."
    )


def _retrained_part(selection: Selection, evidence: Evidence, label: str) -> RetrainedSet | None:
    """The set that `--retain-gain` chose for this label, if the plan has more."""
    if not (share := selection.goal.retain_gain) or selection.resized:
        return None
    parts = evidence.retrains.by(selection.method, label)
    return next((p for p in parts if p.features < set(selection.keep) and p.retains(share)), None)


def _result(retrained: RetrainedSet) -> str:
    loss = retrained.test
    if loss is None or loss.retained is None:
        return f"had an NE {retrained.gain:.2%} below that of a model with no tables"
    margin = loss.margin / loss.full_gain
    interval = f" ({loss.retained - margin:.1%} to {loss.retained + margin:.1%})" * bool(margin)
    return f"kept {loss.retained:.1%}{interval} of {BENEFIT}"


def _extent(evidence: Evidence, check: Check, label: str) -> str:
    data, retrained = evidence.training_data, check.retrained[label]
    (summary,) = (own for own in evidence.record.labels if own.name == label)
    test_rows = data.test_rows.get(label) or summary.rows.get("test", 0)
    training_rows = round(data.label_rows.get(label, 0) * data.epochs)
    seeds = counted(len(retrained.gains), "seed")
    return f"with {seeds}, on {training_rows:,} training rows and {test_rows:,} test rows"
