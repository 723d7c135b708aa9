"""Describes a column from its first rows, and guesses what it is for."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.columns.advice import missing_settings
from lofar_spark.columns.id_lists import dense_values, id_lists
from lofar_spark.columns.name_words import is_outcome, may_be_time
from lofar_spark.config.columns import ListFormat
from lofar_spark.errors import InputError
from lofar_spark.estimator.lists import encode
from lofar_spark.runs.sample import SPLIT_NAMES
from lofar_spark.sources.text.typed_text import looks_like_amounts

Guess = Literal["outcome", "binary", "time", "split", "row ID", "constant", "amounts"]

_TIME_VALUE = re.compile(r"\d{8,19}|\d{4}[-/.]\d\d?[-/.]\d.*")
_BINARY_VALUES = ({"0", "1"}, {"-1", "1"}, {"true", "false"}, {"yes", "no"})
_ENOUGH_ROWS = 100


@dataclass(frozen=True)
class ColumnPreview:
    """The counts are None for a column that holds no IDs."""

    coverage: float
    distinct: int | None = None
    mean_length: float | None = None
    longest: int | None = None
    guess: Guess | None = None
    missing_settings: dict[str, str] = field(default_factory=dict)


def preview_column(
    name: str, column: pa.ChunkedArray, is_ids: bool, format: ListFormat
) -> ColumnPreview:
    guess = None if pa.types.is_nested(column.type) else _guess(name, column)
    if not is_ids:
        present = len(column) - column.null_count
        if pa.types.is_floating(column.type):
            present = np.count_nonzero(~np.isnan(dense_values(column)))
        return ColumnPreview(int(present) / len(column), guess=guess)
    try:
        missing = missing_settings(column, raw := id_lists(column, format), format)
        lists = encode(raw)
    except InputError:
        return ColumnPreview(1 - column.null_count / len(column), guess=guess)
    lengths = np.diff(lists.offsets_without_placeholder())
    covered, distinct = int(np.count_nonzero(lengths)), len(lists.ids) - 1
    is_unique = covered >= _ENOUGH_ROWS and distinct >= 0.99 * lengths.sum()
    if is_unique and not guess and not missing:
        guess = "row ID"
    return ColumnPreview(
        coverage=covered / len(column),
        distinct=distinct,
        mean_length=int(lengths.sum()) / max(covered, 1),
        longest=int(lengths.max()),
        guess=guess,
        missing_settings=missing,
    )


def _guess(name: str, column: pa.ChunkedArray) -> Guess | None:
    if pa.types.is_null(column.type):
        return None
    distinct = pc.unique(column.drop_null())
    if len(distinct) <= 1:
        return "constant" if len(distinct) else None
    if pa.types.is_temporal(column.type):
        return "time"
    values = {str(value).strip().lower().removesuffix(".0") for value in distinct[:50].to_pylist()}
    if values in _BINARY_VALUES:
        return "outcome" if is_outcome(name) else "binary"
    if values <= set(SPLIT_NAMES):
        return "split"
    if may_be_time(name) and all(map(_TIME_VALUE.fullmatch, values)):
        return "time"
    return "amounts" if looks_like_amounts(column) else None
