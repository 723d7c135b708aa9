"""A feature's counts in the background rows: those outside the sample that may be learned from."""

from collections.abc import Mapping
from dataclasses import dataclass

from lofar_spark.estimator.counts import IdCounts
from lofar_spark.metrics import Ints


@dataclass(frozen=True)
class Background:
    """`ids` are the distinct IDs of the `fit` and `score` rows, the placeholder first.

    Each label has one `IdCounts`, or one for each fold under `--group` with `--folds`. Its arrays
    have an entry for each of `ids`, and a last one that pools all other IDs. The weighted counts
    use the user's weights as they are, with no scaling.
    """

    ids: Ints
    counts: Mapping[str, tuple[IdCounts, ...]]
