"""What the estimator needs to know about the sample. It is the same for every feature."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lofar_spark.estimator.segments import Segment
from lofar_spark.metrics import Bools, Floats, Ints, Outcomes


@dataclass(frozen=True)
class Rows:
    """Positions in the sample.

    `later` holds sets of rows that may be newer than `fit`. `fit_weights` are None when all are
    equal, and `times` has an entry for every row of the sample. Under `--time`, `is_late` marks
    those of the `fit` rows that are their last fifth.
    """

    fit: Ints
    score: Ints
    later: tuple[Ints, ...] = ()
    fit_weights: Floats | None = None
    times: Floats | None = None
    is_late: Bools | None = None


@dataclass(frozen=True)
class Fractions:
    """For a label that is not 0 or 1: each row's share of positives, out of so many trials."""

    shares: Floats
    trials: Floats

    def take(self, rows: Ints) -> "Fractions":
        return Fractions(self.shares[rows], self.trials[rows])


@dataclass(frozen=True)
class Target:
    """One label, on the `fit` and `score` rows.

    `fit_labels` are 1, 0, or -1 for a row that is left out. `fit_weights` have mean 1 over the
    others. `scored` marks the `score` rows that have a label, which `outcomes` describes.

    `fit_weights` are in proportion to the `user_weights` times the `sampling_weights`. The user's
    have been divided by `mean_user_weight`. `weight_error` is what uneven weights add to `ne_se`.
    With `fractions`, which cover the `fit` rows, `fit_labels` only say which rows are left out.
    """

    fit_labels: Ints
    fit_weights: Floats | None
    scored: Bools
    outcomes: Outcomes
    reference_losses: Floats
    user_weights: Floats | None = None
    sampling_weights: Floats | None = None
    mean_user_weight: float = 1.0
    weight_error: float = 0.0
    fractions: Fractions | None = None
    segments: tuple[Segment, ...] = ()


@dataclass(frozen=True)
class Folds:
    """The training rows in equal parts, each of which is scored from the counts of the others.

    `rows` runs through the parts in turn, and part i is `rows[bounds[i]:bounds[i + 1]]`. A target
    covers all of `rows`, both as its `fit` and as its `score` rows.
    """

    rows: Ints
    bounds: Ints
    targets: Mapping[str, Target]


UNUSED, TEACHING, VALIDATING, FIRST_BLOCK = range(4)
JUDGING_BLOCKS = 4
"""Judging rows are counted in blocks of time or of groups, so that errors allow for clusters."""


class PooledRows(NamedTuple):
    """One label in some rows, as `pooled_counts` takes it. Each row has one of the slots above.

    `labels` are 1, 0, or -1 for a row that is left out. A row counts for its `sizes`, of which the
    `shares` are positive.
    """

    slots: Ints
    labels: Ints
    sizes: Floats
    shares: Floats


class Lessons(NamedTuple):
    """What some rows teach a model that keeps learning, from each one's `first_period` on."""

    first_periods: Ints
    residuals: Floats
    curvatures: Floats
