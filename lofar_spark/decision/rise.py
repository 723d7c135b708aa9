"""The rise in NE when some features go, from what each added in its turn of the joint search."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from lofar_spark.decision.scores import SIGNIFICANT
from lofar_spark.decision.signals import MIN_NEW_SHARE, Regression, Signals
from lofar_spark.estimator.joint.results import Entry, JointResult
from lofar_spark.runs.selection import Rise

Z_90 = 1.645
"""So many standard errors on either side make a 90% interval."""
_ERROR_OF_AN_INTERACTION = 1 / 3
"""As a share of its gain. The search confirms none that is less sure."""
_LEAST_NE = 0.05


def t_90(inverse_freedom: float) -> float:
    """Student's t for a 90% interval, by one over its degrees of freedom."""
    inverses, quantiles = (
        (0, 1 / 10, 1 / 5, 1 / 3, 1 / 2, 1),
        (Z_90, 1.812, 2.015, 2.353, 2.92, 6.314),
    )
    return float(np.interp(inverse_freedom, inverses, quantiles))


@dataclass(frozen=True)
class Lost:
    """A part of the gain, in units of NE."""

    mean: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Lost") -> "Lost":
        return Lost(self.mean + other.mean, self.variance + other.variance)

    @property
    def margin(self) -> float:
        return Z_90 * math.sqrt(self.variance)

    def as_rise(self, full_ne: float, is_validated: bool) -> Rise:
        low, high = ((self.mean + side * self.margin) / full_ne for side in (-1, 1))
        return Rise(value=self.mean / full_ne, interval=(low, high), is_validated=is_validated)


@dataclass(frozen=True, eq=False)
class Steps:
    """One label's search. The score of one of the `incumbents` counts two errors higher.

    If a plan keeps the first features of the ranking, it loses the sum of the others' steps. For
    any other plan, the regression of `signals` says what share of each step the kept features have.
    """

    search: JointResult
    signals: Signals
    incumbents: Collection[str]

    @cached_property
    def total(self) -> float:
        return sum(map(self.expected, self.search.entries))

    @cached_property
    def full_ne(self) -> float:
        """The NE of a model with the dense inputs and all the features."""
        entries = (*self.search.dense_inputs, *self.search.entries)
        return max(1 - sum(entry.score for entry in entries), _LEAST_NE)

    @cached_property
    def is_validated(self) -> bool:
        return all(entry.validated for entry in self.search.entries)

    def expected(self, entry: Entry) -> float:
        """What is left of a covered feature's gain is noise, unless all rows have judged it."""
        if entry.covered_by and entry.judged_on == "sample":
            return 0.0
        return max(entry.score, 0) + SIGNIFICANT * entry.ne_se * (entry.feature in self.incumbents)

    def lost(
        self, regression: Regression, kept: Collection[str], carried: Mapping[str, float]
    ) -> tuple[float, Lost]:
        """The loss as the rows that choose expect it, and as the validation rows measure it.

        The `regression` holds the `kept` features. `carried` is as `Relations.carried` gives it.
        """
        expected, measured = 0.0, Lost()
        for entry in self.search.entries:
            if entry.feature not in kept:
                own = self.lost_with(entry, self._added(regression, entry.feature), carried)
                expected, measured = expected + own[0], measured + own[1]
        return expected, measured

    def lost_with(
        self, entry: Entry, now: float, carried: Mapping[str, float]
    ) -> tuple[float, Lost]:
        """The same for one feature, which by the regression would `now` add this to the others."""
        feature, in_turn = entry.feature, self._in_turn[entry.feature]
        share = min(now / in_turn, 1) if in_turn else 1.0
        share, of_pairs = max(share, 1 - carried.get(feature, 1)), max(now - in_turn, 0)

        found = entry.validated
        gain, error = (found.gain, found.error) if found else (entry.score, entry.ne_se)
        # A feature that seems to do harm must not pay for the loss of others.
        gain = max(gain, -SIGNIFICANT * error)
        # The regression takes a small remainder for none, which is safe only for a true copy.
        is_guess = carried.get(feature, 0) < 1
        of_guess = is_guess * (1 - share) * gain * MIN_NEW_SHARE / Z_90
        errors = math.hypot(share * error, of_guess, _ERROR_OF_AN_INTERACTION * of_pairs)
        return share * self.expected(entry) + of_pairs, Lost(share * gain + of_pairs, errors**2)

    @cached_property
    def _in_turn(self) -> dict[str, float]:
        """What the regression has for each step. A pair that entered together shares its step."""
        regression, entries = Regression(self.signals), self.search.entries
        added = {entry.feature: self._added(regression, entry.feature) for entry in entries}
        for one, other in pairwise(entries):
            if one.score == other.score and one.feature in other.paired_with:
                mean = (added[one.feature] + added[other.feature]) / 2
                added[one.feature] = added[other.feature] = mean
        return added

    def _added(self, regression: Regression, feature: str) -> float:
        return self.signals.unit * sum(regression.add([feature]).values())
