"""What a reader should know about a feature's score. No flag changes a rank in `lofar`."""

from lofar_spark.enums import StrEnum
from lofar_spark.estimator.results import LabelScore, Profile, has_signal

_STEEP_RISE = 0.2
"""At a million generated rows, Zipf features rise by about 0.1, and an ID with 20 rows by 0.25."""

_MIN_ROW_IDS = 1000
"""So many IDs with no repeat rule out a vocabulary of 100,000, which would give five."""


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
    MISREAD = "misread"
    IDS_CHANGED = "ids_changed"
    SHORT_LIVED = "short_lived"


SPOILING = (Flag.LEAK, Flag.MISREAD, Flag.IDS_CHANGED, Flag.COVERAGE_SHIFT)
"""Such a feature would distort what the others seem to add, so they are judged without it."""

UNDECIDED = (*SPOILING, Flag.UNSEEN_IDS, Flag.WEIGHT_SIZE, Flag.SHORT_LIVED)
"""The flags of a feature whose score cannot be trusted, the gravest first."""


def flags_of(profile: Profile, result: LabelScore, rows_unread: bool | None = None) -> list[Flag]:
    """The flags that a score raises by itself. The audit raises the others.

    `rows_unread` says whether the source has rows to learn from that were not counted. If that is
    not known, neither `unseen_ids` nor `still_rising` is raised.
    """
    has_repeats = profile.single_row_share < 1
    may_repeat = has_repeats or profile.vocabulary < _MIN_ROW_IDS
    is_unseen = bool(rows_unread) and result.unseen_share > 0.5 and may_repeat
    raised = {
        Flag.EMPTY: profile.vocabulary == 0,
        Flag.CONSTANT: profile.is_constant,
        Flag.NO_SIGNAL: not has_signal(result.score, result.ne_se),
        Flag.ROW_ID: profile.single_row_share >= 0.99 and not (is_unseen and has_repeats),
        Flag.LONG_LISTS: profile.p99_length >= 5,
        Flag.UNSEEN_IDS: is_unseen,
        Flag.STILL_RISING: rows_unread is False and result.rise_on_doubling >= _STEEP_RISE,
    }
    return [flag for flag, is_raised in raised.items() if is_raised]
