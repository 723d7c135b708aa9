"""What a feature looks like, whatever the label: coverage, vocabulary and list lengths."""

import math
from bisect import bisect_left

import numpy as np

from lofar_spark.estimator.lists import PLACEHOLDER_CODE, CodedLists, Exploded
from lofar_spark.estimator.results import CoverageShift, Profile
from lofar_spark.estimator.rows import Rows
from lofar_spark.metrics import Bools, Ints

_MIN_SHIFT_Z = 4.0
"""Chance gives a shift of four standard errors to fewer than one feature in 10,000."""


def profile(
    lists: CodedLists, fit: Exploded, rows: Rows, in_background: Bools | None = None
) -> Profile:
    lengths, empty_rows = _lengths(lists, fit, rows)
    plain_coverage = coverage = 1 - empty_rows / len(rows.fit)
    if rows.fit_weights is not None:
        coverage = float(np.average(_all_lengths(lists)[rows.fit] > 0, weights=rows.fit_weights))

    occurrences, rows_with_id = fit.tally.occurrences.copy(), fit.tally.occurrences.copy()
    np.subtract.at(rows_with_id, fit.tally.repeat_codes, fit.tally.repeat_counts - 1)
    occurrences[PLACEHOLDER_CODE] = rows_with_id[PLACEHOLDER_CODE] = 0
    # Sorted, so that the sum does not depend on which ID came first.
    seen = np.sort(occurrences[occurrences > 0])
    shares = seen / max(seen.sum(), 1)
    in_one_row = rows_with_id == 1
    if in_background is not None:
        in_one_row &= ~in_background
    return Profile(
        coverage=coverage,
        vocabulary=len(seen),
        entropy=abs(float((shares * np.log(shares)).sum())),
        p99_length=0 if 100 * empty_rows >= 99 * len(lengths) else _percentile_99(lengths),
        single_row_share=int(np.count_nonzero(in_one_row)) / max(len(seen), 1),
        is_constant=_is_constant(fit, rows_with_id),
        shift=_coverage_shift(_all_lengths(lists), plain_coverage, rows) if rows.later else None,
    )


def _is_constant(fit: Exploded, rows_with_id: Ints) -> bool:
    row_count, width = len(fit.offsets) - 1, fit.offsets[1]
    if fit.weights is not None:
        return False
    if rows_with_id.max() < row_count or (np.diff(fit.offsets) != width).any():
        return False
    lists = np.sort(fit.codes.reshape(row_count, width), axis=1)
    return bool((lists == lists[0]).all())


def _coverage_shift(lengths: Ints, before: float, rows: Rows) -> CoverageShift | None:
    for later in rows.later:
        after = 1 - int(np.count_nonzero(lengths[later] == 0)) / len(later)
        overall = (before * len(rows.fit) + after * len(later)) / (len(rows.fit) + len(later))
        error = math.sqrt(max(overall * (1 - overall), 0) * (1 / len(rows.fit) + 1 / len(later)))
        is_twofold = max(before, after) > 2 * min(before, after)
        if is_twofold and abs(after - before) > _MIN_SHIFT_Z * error:
            if rows.times is None:
                return CoverageShift(before, after, None, None)
            logged = rows.times[lengths > 0]
            return CoverageShift(before, after, float(logged.min()), float(logged.max()))
    return None


def _all_lengths(lists: CodedLists) -> Ints:
    return np.diff(lists.offsets_without_placeholder())


def _lengths(lists: CodedLists, fit: Exploded, rows: Rows) -> tuple[Ints, int]:
    """The length of each `fit` row's list, where an empty one may count 1, and how many those are.

    Unless the log itself holds the placeholder, the explosion has both already.
    """
    if lists.codes.all():
        return np.diff(fit.offsets), int(fit.tally.occurrences[PLACEHOLDER_CODE])
    lengths = _all_lengths(lists)[rows.fit]
    return lengths, int(np.count_nonzero(lengths == 0))


def _percentile_99(lengths: Ints) -> int:
    """By bisection, since a few comparisons of all rows are quicker than a histogram."""

    def holds_enough(length: int) -> bool:
        return 100 * int(np.count_nonzero(lengths <= length)) >= 99 * len(lengths)

    return bisect_left(range(int(lengths.max())), True, key=holds_enough)
