"""Spark SQL that builds a match or a cross as a feature of its own."""

from pyspark.sql import types as T

from lofar_spark.columns.fields import Field
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.sources.source import quoted


def interaction_sql(kind: Kind, one: Field, other: Field, settings: ColumnSettings) -> str | None:
    """None for an affinity, which takes learned vectors. Texts like `[1, 2]` are not parsed."""
    sides = sorted((_ids(field, settings) for field in (one, other)), key=lambda side: not side[1])
    (first, first_is_list), (second, second_is_list) = sides
    if kind is Kind.MATCH:
        if second_is_list:
            return f"arrays_overlap({first}, {second})"
        return f"array_contains({first}, {second})" if first_is_list else f"{first} = {second}"
    if kind is Kind.CROSS:
        if second_is_list:
            return f"flatten(transform({first}, a_ -> transform({second}, b_ -> xxhash64(a_, b_))))"
        if first_is_list:
            return f"transform({first}, a_ -> xxhash64(a_, {second}))"
        return f"xxhash64({first}, {second})"
    return None


def _ids(field: Field, settings: ColumnSettings) -> tuple[str, bool]:
    """An expression for the field's IDs, and whether it is a list."""
    ids = ".".join(
        part if part.isascii() and part.isidentifier() else quoted(part) for part in field.path
    )
    if isinstance(field.type, T.MapType):
        ids = f"map_keys({ids})"
    elif isinstance(field.type, T.StringType) and settings.list_separator:
        pattern = "".join(rf"\\x{{{ord(mark):x}}}" for mark in settings.list_separator)
        ids = f"split({ids}, '{pattern}')"
    elif not isinstance(field.type, T.ArrayType):
        return ids, False
    if (cap := settings.list_cap) is None:
        return ids, True
    return (f"slice({ids}, 1, {cap})" if cap > 0 else f"slice(reverse({ids}), 1, {-cap})"), True
