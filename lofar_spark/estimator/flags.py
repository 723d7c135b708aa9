"""What a reader should know about a feature's score. A flag never changes a rank."""

from enum import StrEnum


class Flag(StrEnum):
    EMPTY = "empty"
    CONSTANT = "constant"
    NO_SIGNAL = "no_signal"
    ROW_ID = "row_id"
    LEAK = "leak"
    COVERAGE_SHIFT = "coverage_shift"
    LONG_LISTS = "long_lists"
