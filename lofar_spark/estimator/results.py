"""What the estimator finds. Reading these does not load the compiler."""

from dataclasses import dataclass

from lofar_spark.estimator.segments import SegmentGain
from lofar_spark.metrics import Quality

ESTIMATOR_VERSION = 4
"""Part of every stored score's key. Raise it with any change that alters a result."""


@dataclass(frozen=True)
class CoverageShift:
    """Coverage in `fit` and in newer rows, and the span of time in which the feature has IDs."""

    before: float
    after: float
    first_time: float | None
    last_time: float | None


@dataclass(frozen=True)
class Profile:
    """Counts are on `fit` rows, without the placeholder.

    `single_row_share` is the share of their IDs that are in one row and in no background row.
    """

    coverage: float
    vocabulary: int
    entropy: float
    p99_length: int
    single_row_share: float
    is_constant: bool
    shift: CoverageShift | None


@dataclass(frozen=True)
class LabelScore:
    """`score` is the NE of predicting the base rate, minus the feature's. `ne_se` is its error.

    `weight_error` is the part of that error which is due to uneven weights. `unseen_share` is the
    share of occurrences whose ID was hardly seen elsewhere, and `rise_on_doubling` the share by
    which twice the rows would raise the score. It is 0 for a feature with no signal.
    """

    score: float
    ne_se: float
    k: int
    quality: Quality
    weight_error: float = 0.0
    unseen_share: float = 0.0
    rise_on_doubling: float = 0.0
    segments: tuple[SegmentGain, ...] = ()


@dataclass(frozen=True)
class FeatureScore:
    """`sample_vocabulary` counts the distinct IDs of the sample's rows in every role."""

    profile: Profile
    labels: dict[str, LabelScore]
    sample_vocabulary: int | None = None


def has_signal(score: float, error: float) -> bool:
    """Whether a score is beyond two standard errors, and beyond rounding."""
    return score > 2 * error + 1e-9
