"""Progressive validation: what each ID's older rows teach, at each period in which it is sampled.

An array of all IDs by all periods would be too large. So a row's lesson is added to its ID's next
sampled period, and a running sum carries it to the later ones.
"""

from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, Exploded
from lofar_spark.estimator.rows import Lessons
from lofar_spark.metrics import Floats, Ints, Singles

_STEPS = 2.0**24
"""Amounts are rounded to so many steps in a row, so that their sums are exact in any order."""


@dataclass(frozen=True)
class Cells:
    """The distinct pairs of a code and a period. Those of code c are `starts[c]:starts[c + 1]`."""

    codes: Ints
    periods: Ints
    starts: Ints

    @classmethod
    def of(cls, lists: Exploded, periods: Ints) -> tuple["Cells", Exploded]:
        """`periods` are those of the rows. With the cells come the same lists, coded by cell."""
        pairs, places = np.unique(
            lists.codes.astype(np.int64) << 32 | periods[lists.rows], return_inverse=True
        )
        codes = pairs >> 32
        cells = cls(
            codes, pairs.astype(np.int32), np.searchsorted(codes, np.arange(lists.code_count + 2))
        )
        return cells, replace(lists, codes=places.astype(np.int32), code_count=len(pairs))

    def no_sums(self) -> Floats:
        """[cell, gradient or curvature]."""
        return np.zeros((len(self.codes), 2))

    def add(
        self, sums: Floats, offsets: Ints, codes: Ints, weights: Singles | None, rows: Lessons
    ) -> None:
        _add(sums, self.periods, self.starts, offsets, codes, weights, *rows)

    def running(self, sums: Floats, half_life: float = np.inf) -> Floats:
        """Each cell with the earlier ones of its code, which fade over so many periods."""
        return _running(sums, self.codes, self.periods, half_life)


@compiled
def _running(sums: Floats, codes: Ints, periods: Ints, half_life: float) -> Floats:
    totals = sums.copy()
    for cell in range(1, len(codes)):
        if codes[cell] == codes[cell - 1]:
            left = 0.5 ** ((periods[cell] - periods[cell - 1]) / half_life)
            totals[cell, 0] += left * totals[cell - 1, 0]
            totals[cell, 1] += left * totals[cell - 1, 1]
    return totals


@compiled
def _add(
    sums: Floats,
    periods: Ints,
    starts: Ints,
    offsets: Ints,
    codes: Ints,
    weights: Singles | None,
    first_periods: Ints,
    residuals: Floats,
    curvatures: Floats,
) -> None:
    for row in range(len(residuals)):
        start, stop = offsets[row], offsets[row + 1]
        whole = float(max(stop - start, 1))
        if weights is not None and stop > start:
            whole = weights[start:stop].sum()
        for at in range(start, max(stop, start + 1)):
            code, share = np.int64(PLACEHOLDER_CODE), 1 / whole
            if at < stop:
                code = np.int64(codes[at])
                share *= 1.0 if weights is None else weights[at]
            first, end = starts[code], starts[code + 1]
            cell = first + np.searchsorted(periods[first:end], first_periods[row])
            if cell < end:
                sums[cell, 0] += np.rint(_STEPS * share * residuals[row]) / _STEPS
                sums[cell, 1] += np.rint(_STEPS * share**2 * curvatures[row]) / _STEPS
