"""What could make a sample mislead: refused if it must be, and else a warning."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal

import numpy as np

from lofar_spark.columns.labels import Label
from lofar_spark.columns.times import check_one_unit
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.estimator.segments import MIN_ROWS, segments_of
from lofar_spark.runs.record import LabelSummary, lack_for_retrain
from lofar_spark.runs.sample import UNLABELLED, Role, Sample
from lofar_spark.runs.targets import effective_training_rows
from lofar_spark.sampling.keys import RowKeys

_FEW_POSITIVES = 1000
_FEW_EFFECTIVE_ROWS = 0.1
_MANY_REPEATS = 0.2
_BEYOND_CHANCE = 3.0


def summarize_labels(sample: Sample, keys: RowKeys) -> tuple[LabelSummary, ...]:
    """Refuses a sample on which a label cannot be both fitted and scored."""
    summaries, problems = tuple(_summary(sample, label) for label in keys.labels), Problems()
    for label in summaries:
        with problems.collecting():
            for role in (Role.FIT, Role.SCORE):
                _check_varies(sample, label, role)
    if sample.times is not None and sample.times.min() == sample.times.max():
        problems.add(f"--time {keys.named['time'].name!r} has one value, so it orders nothing.")
    if sample.times is not None and not sample.facts.times_are_dates:
        check_one_unit(keys.named["time"].name, sample.times)
    problems.raise_any()
    return summaries


def _summary(sample: Sample, label: Label) -> LabelSummary:
    def by_role(counts: np.ndarray) -> dict[str, int]:
        sums = np.bincount(sample.roles, counts, len(Role)).round().astype(int).tolist()
        return dict(zip(map(str, Role), sums, strict=True))

    name, labels = label.name, sample.labels[label.name]
    kind: Literal["binary", "share", "amount"] = "amount" if name in sample.values else "binary"
    positives = (labels == 1) & (kind == "binary")
    if name in sample.trials:
        kind, positives = "share", (labels == 1) * sample.values[name] * sample.trials[name]
    return LabelSummary(
        name=name,
        expression=label.expression,
        rows=by_role(labels != UNLABELLED),
        positives=by_role(positives),
        unlabelled=sample.facts.unlabelled[name],
        kind=kind,
    )


def _check_varies(sample: Sample, label: LabelSummary, role: Role) -> None:
    truth = sample.truth(label.name, sample.rows(role, label.name))
    if len(truth) and truth.min() < truth.max():
        return
    fault = f"has the same value in all its {len(truth):,} {str(role)!r} rows"
    if label.kind == "binary":
        fault = (
            f"is too rare to split: {label.positives[str(role)]:,} of the {len(truth):,} "
            f"{str(role)!r} rows are positive, and they need both kinds"
        )
    raise InputError(
        f"label {label.name!r} {fault}.\nTake more rows, or split them another way: `shares` in "
        f"the config can give {str(role)!r} more."
    )


def sample_warnings(
    sample: Sample, labels: Sequence[LabelSummary], folds: int | None, has_found_key: bool = False
) -> Iterator[str]:
    scored = (Role.FIT, Role.SCORE) if folds else (Role.SCORE,)
    advice = "" if folds or sample.times is not None else " --folds 5 scores more of the rows."
    for label in labels:
        counts = label.rows if label.kind == "amount" else label.positives
        what = {"binary": "positive rows", "share": "positives", "amount": "rows"}[label.kind]
        if (positives := sum(counts[str(role)] for role in scored)) < _FEW_POSITIVES:
            yield (
                f"Label {label.name!r} has only {positives:,} {what} to score on, so small "
                f"differences between features are noise.{advice}"
            )
        if sample.weights is not None:
            effective, actual = effective_training_rows(sample, label.name)
            if effective < _FEW_EFFECTIVE_ROWS * actual:
                yield (
                    f"The weights are so uneven that the {actual:,} training rows of "
                    f"{label.name!r} count as only {effective:,.0f}. The errors allow for that, "
                    "but the order of the features may mean little. Cap the weights."
                )
        if label.kind == "binary" and (rates := _differing_rates(label)):
            yield f"The positive rate of {label.name!r} differs between roles: {rates}."
    for label in labels if sample.segments else ():
        rows = np.concatenate([sample.rows(role, label.name) for role in scored])
        found = segments_of(sample.outcomes(label.name, rows), sample.members(rows))
        if small := sorted(sample.segments.keys() - {segment.name for segment in found}):
            yield (
                f"The segment {listed(small)} has under {MIN_ROWS} positive or negative rows of "
                f"{label.name!r} to score on, so its gains are not given."
            )
    if lack := lack_for_retrain(labels):
        yield lack
    if timeless := sample.facts.timeless_rows:
        yield f"The time is missing or cannot be read in {timeless:,} rows, which are left out."
    if groups := sample.facts.row_groups:
        yield (
            f"The sample comes from {groups.count:,} of {groups.of:,} row groups, and the counts "
            "of input rows are theirs. If the logs are stored in order of time or user, it is "
            "narrower than they are: see whether another --seed gives the same ranking."
        )
    if sample.facts.repeated_share > _MANY_REPEATS and not has_found_key:
        yield (
            f"{sample.facts.repeated_share:.0%} of the rows repeat another's identity, and share "
            "its role. If they are separate events, give a key that tells them apart."
        )


def _differing_rates(label: LabelSummary) -> str | None:
    rates = {role: label.positives[role] / rows for role, rows in label.rows.items() if rows}
    overall = sum(label.positives.values()) / sum(label.rows.values())
    for a, b in combinations(rates, 2):
        chance = math.sqrt(overall * (1 - overall) * (1 / label.rows[a] + 1 / label.rows[b]))
        low, high = sorted((rates[a], rates[b]))
        if high > 1.2 * low and high - low > _BEYOND_CHANCE * chance:
            return ", ".join(f"{role} {rate:.2%}" for role, rate in rates.items())
    return None
