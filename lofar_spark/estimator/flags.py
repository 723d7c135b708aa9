"""What a reader should know about a feature's score. A flag never changes a rank."""

import math
from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise

from lofar_spark.estimator.results import LabelScore, Profile, has_signal

_STEEP_RISE = 0.2
"""At a million generated rows, Zipf features rise by about 0.1, and an ID with 20 rows by 0.25."""
_MIN_ROW_IDS = 1000
"""So many IDs with no repeat rule out a vocabulary of 100,000, which would give five."""
_SAME_SCORE, _MAX_LEAKS_TOGETHER = 0.01, 2


class Flag(StrEnum):
    EMPTY = "empty"
    CONSTANT = "constant"
    NO_SIGNAL = "no_signal"
    ROW_ID = "row_id"
    LEAK = "leak"
    COVERAGE_SHIFT = "coverage_shift"
    LONG_LISTS = "long_lists"
    UNSEEN_IDS = "unseen_ids"
    STILL_RISING = "still_rising"
    WEIGHT_SIZE = "weight_size"


def outliers(scores: Sequence[float]) -> int:
    """How many of these falling scores stand so far above the rest as to suggest a leak.

    A steep fall after many features is only the end of the useful ones. Copies count as one.
    """
    flagged = distinct = 0
    for place, (score, below) in enumerate(pairwise(scores), start=1):
        distinct += not math.isclose(score, below, rel_tol=_SAME_SCORE)
        if distinct > _MAX_LEAKS_TOGETHER:
            break
        if score > max(0.1, 3 * below):
            flagged, distinct = place, 0
    return flagged


def flags_of(
    profile: Profile, result: LabelScore, is_outlier: bool, rows_unread: bool | None = None
) -> list[Flag]:
    """`is_outlier` says that the feature is among the `outliers`.

    `rows_unread` says whether the source has rows to learn from that were not counted. If that is
    not known, neither `unseen_ids` nor `still_rising` is raised.
    """
    rests_on_heavy_rows = result.weight_error > 0 and result.score <= 2 * result.weight_error
    has_repeats = profile.single_row_share < 1
    may_repeat = has_repeats or profile.vocabulary < _MIN_ROW_IDS
    is_unseen = bool(rows_unread) and result.unseen_share > 0.5 and may_repeat
    raised = {
        Flag.EMPTY: profile.vocabulary == 0,
        Flag.CONSTANT: profile.is_constant,
        Flag.NO_SIGNAL: not has_signal(result.score, result.ne_se),
        Flag.ROW_ID: profile.single_row_share >= 0.99 and not (is_unseen and has_repeats),
        Flag.LEAK: (result.quality.auc >= 0.99 or is_outlier) and not rests_on_heavy_rows,
        Flag.COVERAGE_SHIFT: profile.shift is not None,
        Flag.LONG_LISTS: profile.p99_length >= 5,
        Flag.UNSEEN_IDS: is_unseen,
        Flag.STILL_RISING: rows_unread is False and result.rise_on_doubling >= _STEEP_RISE,
    }
    return [flag for flag, is_raised in raised.items() if is_raised]
