"""A selection in plain sentences: what to do, and how far that has been checked."""

from dataclasses import dataclass

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.decision.selection.blind_spots import blind_spots, unseen_matches
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_bytes, format_share
from lofar_spark.errors import listed
from lofar_spark.runs.exposure import Exposure
from lofar_spark.runs.record import LabelSummary
from lofar_spark.runs.selection import Selection

LAST_WORD = "Your own model has the last word: retrain it on this selection first."


@dataclass(frozen=True)
class Check:
    """`is_complete` means that exactly the kept features were retrained, for every label.

    `needs_tables` means that no retrain can check them until `lofar rank` has their tables.
    """

    is_complete: bool
    sentences: list[str]
    needs_tables: bool = False


def recommendation(selection: Selection) -> str:
    kept, dropped = len(selection.keep), len(selection.drop)
    total, saved = selection.bytes_total, selection.bytes_total - selection.bytes_kept
    about = "an estimated " if selection.estimated_tables else ""
    opening = "Inconclusive, but the best guess is to keep" if selection.inconclusive else "Keep"
    if not dropped:
        which = "the one feature" if kept == 1 else f"all {kept:,} features"
        return f"{opening} {which}, with {about}{format_bytes(total)} of embedding tables."
    saving = (
        f"frees {about}{format_bytes(saved)}, {format_share(saved / total)} of the embedding bytes"
        if saved
        else "frees 0 bytes, since kept features share every table"
    )
    return (
        f"{opening} {kept:,} of {counted(kept + dropped, 'feature')} "
        f"({format_bytes(selection.bytes_kept)}) and drop {dropped:,}, which {saving}."
    )


def basis(selection: Selection, evidence: Evidence) -> str:
    """What the selection was asked for."""
    goal, method = selection.goal, selection.method
    if goal.budget is not None:
        return f"The best by {method}, within a budget of {counted(goal.budget, 'feature')}."
    if goal.max_bytes is not None and evidence.scores(method).relations:
        return f"The most {method} gain that fits in {goal.max_bytes}, each signal paid for once."
    if goal.max_bytes is not None:
        return f"The most {method} score that fits in a limit of {goal.max_bytes}."
    if goal.retain_gain is not None:
        return (
            f"Each label's smallest retrained {method} set that keeps "
            f"{format_share(goal.retain_gain)} of the full model's NE gain on validation rows."
        )
    if not evidence.scores(method).has_errors:
        return f"Every feature with a positive {method} score, which cannot tell signal from noise."
    return (
        f"Every feature whose {method} score is above the noise floor for some label. Weak signals "
        "can hide below that floor and add up, and more rows lower it."
    )


def check(selection: Selection, evidence: Evidence) -> Check:
    """A retrain counts if it had exactly the kept features and their tables, by any method."""
    unlike = TableSizes(selection.tables, selection.estimated_tables).unlike_the_retrains(evidence)
    sentences, unchecked, exposure = [], [], evidence.exposure
    blind: dict[str, None] = {}
    unmatched: dict[str, None] = {}
    # A feature that only --tables names has no column here, so no retrain can include it.
    trainable = set(selection.keep) & set(evidence.features)
    for label in evidence.record.labels:
        retrained = evidence.retrains.exactly(trainable, label.name)
        unlearned = blind_spots(evidence, selection.drop, label.name) if retrained else []
        blind |= dict.fromkeys(unlearned)
        unseen = unseen_matches(evidence, selection.drop, label.name) if retrained else []
        unmatched |= dict.fromkeys(unseen)
        if retrained and not (unlike or unlearned or unseen):
            result = _result(retrained, label, exposure)
            sentences.append(f"Checked by a retrain for {label.name!r}: {result}")
            continue
        unchecked.append(label.name)
        if retrained:
            how = "on too few rows" if unlearned else "with no input for a match"
            how = "with other tables" if unlike else how
            sentences.append(
                f"For {label.name!r}, the kept features were retrained {how}: "
                + _result(retrained, label, exposure)
            )
        elif part := _retrained_part(selection, evidence, label.name):
            sentences.append(
                f"For {label.name!r}, only {len(part.features):,} of the kept features were "
                f"retrained together: {_result(part, label, exposure)}"
            )
    if sentences:
        sentences.append(_rows_trained_on(exposure))
    if blind:
        sentences.append(_blind_spot_warning(list(blind), exposure))
    if unmatched:
        sentences.append(
            f"It was not shown the matches of {listed(unmatched)}, so it cannot show what that "
            "drop costs. To check it, run lofar prepare again, and retrain the match network."
        )
    if unchecked:
        which = f" for {listed(unchecked)}" if len(unchecked) < len(evidence.record.labels) else ""
        rows = evidence.record.sample_rows
        support = "." if sentences else f": it rests on a ranking of {rows:,} rows."
        sentences.insert(0, f"Not checked by a retrain{which}{support}")
    if unlike:
        sentences.append(
            f"Retrains use the tables given to lofar rank, and this selection has other ones: "
            f"{listed(unlike)}. Run lofar rank again with the same --tables, then prepare and "
            "retrain."
        )
    return Check(not unchecked, [*sentences, LAST_WORD], bool(unlike))


def _rows_trained_on(exposure: Exposure) -> str:
    rows = round(exposure.rows * exposure.epochs)
    start = (
        f"The retrain trained on {rows:,} of the source's {exposure.source_rows:,} labelled rows"
    )
    if exposure.can_add_rows or exposure.epochs < 1:
        return f"{start}."
    return f"{start}, which is all that the split allows."


def _blind_spot_warning(features: list[str], exposure: Exposure) -> str:
    steps = ["run lofar prepare RUN --rows all"] if exposure.can_add_rows else []
    if exposure.epochs < 1:
        steps.append("set model.max_epochs to at least 1")
    return (
        f"It saw the IDs of {listed(features)} too seldom to learn them, so it cannot show what "
        f"that drop costs. To check it, {', '.join(steps)}, and retrain."
    )


def _retrained_part(selection: Selection, evidence: Evidence, label: str) -> RetrainedSet | None:
    """The set that `--retain-gain` chose for this label, or else the largest within the kept."""
    candidates = evidence.retrains.by(selection.method, label)
    parts = [part for part in candidates if part.features < set(selection.keep)]
    if share := selection.goal.retain_gain:
        return next((part for part in parts if part.retains(share)), None)
    return parts[-1] if parts else None


def _result(retrained: RetrainedSet, label: LabelSummary, exposure: Exposure) -> str:
    result, loss = f"an NE gain of {retrained.gain:.2%}", retrained.test
    if loss is not None and loss.retained is not None:
        error = f" ± {loss.retained_error:.1%}" if loss.error else ""
        result += f", which is {loss.retained:.1%}{error} of the gain with all features,"
    training_rows = round(exposure.label_rows.get(label.name, 0) * exposure.epochs)
    seeds = len(retrained.gains)
    caveat = " One seed cannot show how much training varies." if seeds == 1 else ""
    return (
        f"{result} on {label.rows.get('test', 0):,} test rows "
        f"({training_rows:,} training rows, {counted(seeds, 'seed')}).{caveat}"
    )
