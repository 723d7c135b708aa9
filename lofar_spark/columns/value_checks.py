"""Checks the values of columns that were named against their type, before any is scored."""

from collections.abc import Iterator, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.types import id_type
from lofar_spark.errors import Problems, listed
from lofar_spark.runs.record import Columns
from lofar_spark.sources.text.typed_text import NOT_A_NUMBER, number_pattern


def check_values(
    frame: DataFrame, fields: Fields, columns: Columns, base_scores: Mapping[str, str]
) -> None:
    """One pass over those columns. Most runs have none, and pay nothing."""
    faults = dict(fault for name in columns.features for fault in _float_faults(fields[name]))
    for field in (fields[name] for name in columns.dense):
        if isinstance(field.type, T.StringType):
            message = f"--dense names {field.name!r}, but not all its values are numbers."
            faults[message] = ~field.column.rlike(f"^$|{number_pattern('.')}|{NOT_A_NUMBER}")
    for field in (fields[name] for name in base_scores.values()):
        message = (
            f"--base-score needs probabilities, but {field.name!r} has values outside 0 to 1.\n"
            "If they are logits or percentages, convert them first."
        )
        faults[message] = ~F.isnan(field.column) & ~field.column.between(0, 1)
    if not faults:
        return
    found = frame.select([F.max(fault) for fault in faults.values()]).collect()[0]
    problems = Problems()
    for message, is_found in zip(faults, found, strict=True):
        if is_found:
            problems.add(message)
    problems.raise_any()


def whole_number_warnings(frame: DataFrame, dense: Sequence[Field]) -> Iterator[str]:
    """In text, only a `.0` makes a column dense, and pandas adds one to IDs beside a null."""
    floats = [field for field in dense if isinstance(field.type, T.DoubleType)]
    if not floats:
        return
    found = frame.select([F.min(f.column == F.rint(f.column)) for f in floats]).collect()[0]
    if whole := [field.name for field, is_whole in zip(floats, found, strict=True) if is_whole]:
        yield (
            f"The whole numbers of {listed(whole)} have a decimal mark, so they are dense inputs. "
            "Name them in --features if they are IDs, and in --dense if not."
        )


def _float_faults(field: Field) -> Iterator[tuple[str, Column]]:
    kind = id_type(field.type)
    if not isinstance(kind, T.FractionalType) or getattr(kind, "scale", None) == 0:
        return
    values = F.array(field.column) if kind is field.type else field.column
    if isinstance(field.type, T.MapType):
        values = F.map_keys(values)
    values = F.filter(values.cast("array<double>"), lambda value: ~F.isnan(value))
    bits = 24 if isinstance(kind, T.FloatType) else 53
    yield (
        f"feature {field.name!r} holds floats of 2^{bits} or more, where different IDs have been "
        "rounded to one.\nSave the column as integers or as text.",
        F.exists(values, lambda value: F.abs(value) >= 2.0**bits),
    )
    yield (
        f"feature {field.name!r} holds fractions, which cannot be IDs.\nLeave it out of the "
        "features, and it is a dense input.",
        F.exists(values, lambda value: value != F.rint(value)),
    )
