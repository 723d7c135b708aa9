"""What a reader should know about a feature's score. A flag never changes a rank."""

from enum import StrEnum

from lofar_spark.estimator.results import LabelScore, Profile


class Flag(StrEnum):
    EMPTY = "empty"
    CONSTANT = "constant"
    NO_SIGNAL = "no_signal"
    ROW_ID = "row_id"
    LEAK = "leak"
    COVERAGE_SHIFT = "coverage_shift"
    LONG_LISTS = "long_lists"
    UNSEEN_IDS = "unseen_ids"


def stands_out(score: float, next_score: float) -> bool:
    """Whether a score is too far above the next to be honest."""
    return score > max(0.1, 3 * next_score)


def flags_of(profile: Profile, result: LabelScore, next_score: float | None) -> list[Flag]:
    """`next_score` is that of the feature ranked just below, if there is one."""
    is_outlier = next_score is not None and stands_out(result.score, next_score)
    raised = {
        Flag.EMPTY: profile.vocabulary == 0,
        Flag.CONSTANT: profile.is_constant,
        Flag.NO_SIGNAL: result.score <= 2 * result.ne_se + 1e-9,
        Flag.ROW_ID: profile.single_row_share >= 0.99,
        Flag.LEAK: result.quality.auc >= 0.99 or is_outlier,
        Flag.COVERAGE_SHIFT: profile.shift is not None,
        Flag.LONG_LISTS: profile.p99_length >= 5,
    }
    return [flag for flag, is_raised in raised.items() if is_raised]
