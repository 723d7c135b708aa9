"""What a feature looks like, whatever the label: coverage, vocabulary and list lengths."""

import math

import numpy as np

from lofar_spark.estimator.lists import PLACEHOLDER_CODE, CodedLists, Exploded, count_codes
from lofar_spark.estimator.results import CoverageShift, Profile
from lofar_spark.estimator.rows import Rows
from lofar_spark.metrics import Bools, Ints

_MIN_SHIFT_Z = 4.0
"""Chance gives a shift of four standard errors to fewer than one feature in 10,000."""


def profile(
    lists: CodedLists, fit: Exploded, rows: Rows, in_background: Bools | None = None
) -> Profile:
    all_lengths = np.diff(lists.offsets_without_placeholder())
    lengths = all_lengths.take(rows.fit, mode="clip")
    rows_up_to = count_codes(lengths, int(lengths.max()) + 1).cumsum()
    plain_coverage = coverage = 1 - int(rows_up_to[0]) / len(lengths)
    if rows.fit_weights is not None:
        coverage = float(np.average(lengths > 0, weights=rows.fit_weights))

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
        p99_length=int(np.searchsorted(100 * rows_up_to, 99 * len(lengths))),
        single_row_share=int(np.count_nonzero(in_one_row)) / max(len(seen), 1),
        is_constant=_is_constant(fit, rows_with_id),
        shift=_coverage_shift(all_lengths, plain_coverage, rows),
    )


def _is_constant(fit: Exploded, rows_with_id: Ints) -> bool:
    row_count, width = len(fit.offsets) - 1, fit.offsets[1]
    if fit.weights is not None or rows_with_id.max() < row_count:
        return False
    if (np.diff(fit.offsets) != width).any():
        return False
    lists = np.sort(fit.codes.reshape(row_count, width), axis=1)
    return bool((lists == lists[0]).all())


def _coverage_shift(lengths: Ints, before: float, rows: Rows) -> CoverageShift | None:
    for later in rows.later:
        after = int(np.count_nonzero(lengths.take(later, mode="clip"))) / len(later)
        overall = (before * len(rows.fit) + after * len(later)) / (len(rows.fit) + len(later))
        error = math.sqrt(max(overall * (1 - overall), 0) * (1 / len(rows.fit) + 1 / len(later)))
        is_twofold = max(before, after) > 2 * min(before, after)
        if is_twofold and abs(after - before) > _MIN_SHIFT_Z * error:
            if rows.times is None:
                return CoverageShift(before, after, None, None)
            logged = rows.times[lengths > 0]
            return CoverageShift(before, after, float(logged.min()), float(logged.max()))
    return None
