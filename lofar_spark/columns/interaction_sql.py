"""Spark SQL that builds a match or a cross as a feature of its own."""

from pyspark.sql import types as T

from lofar_spark.columns.fields import Field
from lofar_spark.columns.types import is_vector
from lofar_spark.config.columns import ListFormat
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.sources.source import sql_name, sql_text


def interaction_sql(kind: Kind, one: Field, other: Field, settings: ColumnSettings) -> str | None:
    """None for an affinity, which takes learned vectors, and for vectors and weighted text.

    Texts like `[1, 2]` are not parsed.
    """
    formats = [(field, settings.format_of(field.name)) for field in (one, other)]
    if any(is_vector(field.type) or format.weight_separator for field, format in formats):
        return None
    sides = sorted((_ids(*side) for side in formats), key=lambda side: not side[1])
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


def _ids(field: Field, format: ListFormat) -> tuple[str, bool]:
    """An expression for the field's IDs, and whether it is a list."""
    ids, kind = _value(field), field.type
    while isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.ArrayType):
        ids, kind = f"flatten({ids})", kind.elementType
    if isinstance(kind, T.MapType):
        ids = f"map_keys({ids})"
    elif isinstance(kind, T.StringType) and format.separator:
        pattern = "".join(rf"\\x{{{ord(mark):x}}}" for mark in format.separator)
        ids = f"split({ids}, '{pattern}')"
    elif not isinstance(kind, T.ArrayType):
        return ids, False
    if format.padding is not None:
        ids = f"filter({ids}, a_ -> string(a_) != {sql_text(format.padding)})"
    if (cap := format.cap) is None:
        return ids, True
    return (f"slice({ids}, 1, {cap})" if cap > 0 else f"slice(reverse({ids}), 1, {-cap})"), True


def _value(field: Field) -> str:
    if field.members:
        assert isinstance(field.type, T.ArrayType)
        cast = field.type.elementType.simpleString()
        return f"array_compact(array({', '.join(f'{cast}({_value(m)})' for m in field.members)}))"
    stored = sql_name(field.path)
    return stored if field.key is None else f"{stored}[{sql_text(field.key)}]"
