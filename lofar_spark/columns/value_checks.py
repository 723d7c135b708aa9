"""Checks the sampled values of columns that were named against their type, before any is scored."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.flattening import flattened
from lofar_spark.columns.types import id_type
from lofar_spark.config.columns import PLAIN
from lofar_spark.runs.record import Columns
from lofar_spark.sources.text.typed_text import NOT_A_NUMBER, number_pattern
from lofar_spark.spark.spread import collect, map_partitions

_FIRST_ROWS = 10_000

Check = Callable[[str, pa.ChunkedArray], Iterator[str]]
"""Yields what is wrong with a column of this name."""


def value_checks(
    fields: Fields, columns: Columns, base_scores: Collection[str]
) -> dict[str, Check]:
    """Most runs have no column that needs one, and pay nothing."""
    checks: dict[str, Check] = dict.fromkeys(base_scores, _not_probabilities)
    for name in columns.features:
        kind = id_type(fields[name].type)
        if isinstance(kind, T.FractionalType) and getattr(kind, "scale", None) != 0:
            checks[name] = _not_ids
    texts = (name for name in columns.dense if isinstance(fields[name].type, T.StringType))
    return checks | dict.fromkeys(texts, _not_numbers)


def faults_in_first_rows(
    frame: DataFrame, fields: Fields, checks: Mapping[str, Check]
) -> list[str]:
    def check(batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
        for batch in batches:
            for name, column in zip(checks, batch.columns, strict=True):
                yield from checks[name](name, pa.chunked_array([column]))

    checks = {name: check for name, check in checks.items() if fields[name].is_stored}
    if not checks:
        return []
    rows = frame.select([fields[name].column.alias(str(i)) for i, name in enumerate(checks)])
    return list(dict.fromkeys(collect(map_partitions(rows.limit(_FIRST_ROWS), check))))


def _not_probabilities(name: str, column: pa.ChunkedArray) -> Iterator[str]:
    values = _numbers(column)
    if ((values < 0) | (values > 1)).any():
        yield (
            f"--base-score needs probabilities, but {name!r} has values outside 0 to 1.\n"
            "If they are logits or percentages, convert them first."
        )


def _not_numbers(name: str, column: pa.ChunkedArray) -> Iterator[str]:
    pattern = f"^$|{number_pattern('.')}|{NOT_A_NUMBER}"
    is_number = pc.match_substring_regex(column.cast(pa.large_string()), pattern)
    if not pc.all(is_number, min_count=0).as_py():
        yield f"--dense names {name!r}, but not all its values are numbers."


def _not_ids(name: str, column: pa.ChunkedArray) -> Iterator[str]:
    column = pa.chunked_array(flattened(chunk, PLAIN).values for chunk in column.chunks)
    bits, values = 24 if pa.types.is_float32(column.type) else 53, _numbers(column)
    if (np.abs(values) >= 2.0**bits).any():
        yield (
            f"feature {name!r} holds floats of 2^{bits} or more, where different IDs have been "
            "rounded to one.\nSave the column as integers or as text."
        )
    if (values != np.rint(values)).any():
        yield (
            f"feature {name!r} holds fractions, which cannot be IDs.\nLeave it out of the "
            "features, and it is a dense input."
        )


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    values = np.asarray(column.cast(pa.float64(), safe=False))
    return values.compress(~np.isnan(values))
