"""What the estimator finds. Reading these does not load the compiler."""

from dataclasses import dataclass

from lofar_spark.metrics import Quality

ESTIMATOR_VERSION = 1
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
    """Counts are on `fit` rows, without the placeholder."""

    coverage: float
    vocabulary: int
    entropy: float
    p99_length: int
    single_row_share: float
    is_constant: bool
    shift: CoverageShift | None


@dataclass(frozen=True)
class LabelScore:
    """`score` is the NE of predicting the base rate, minus the feature's. `ne_se` is its error."""

    score: float
    ne_se: float
    k: int
    quality: Quality


@dataclass(frozen=True)
class FeatureScore:
    profile: Profile
    labels: dict[str, LabelScore]
