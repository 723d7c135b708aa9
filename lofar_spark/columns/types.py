"""What a column's type allows it to be."""

from enum import Enum, auto

from pyspark.sql import types as T

from lofar_spark.config.columns import ListFormat

VECTOR_FIELDS = ("type", "size", "indices", "values")
"""How Spark ML stores a vector."""


class Kind(Enum):
    IDS = auto()
    """A candidate, unless the user says otherwise."""
    NUMBERS = auto()
    """The dense side, unless it is named as a feature."""
    IDS_IF_NAMED = auto()
    UNUSABLE = auto()


def kind_of(column: T.DataType) -> Kind:
    value = id_type(column)
    is_scalar = value is column
    if isinstance(value, T.IntegralType | T.StringType | T.BinaryType | T.NullType):
        return Kind.IDS
    if isinstance(value, T.DecimalType) and value.scale == 0:
        return Kind.IDS
    if isinstance(value, T.FractionalType | T.BooleanType):
        return Kind.NUMBERS if is_scalar else Kind.IDS_IF_NAMED
    return Kind.IDS_IF_NAMED if isinstance(value, T.DateType) else Kind.UNUSABLE


def id_type(column: T.DataType) -> T.DataType:
    """The type of the values that would be IDs."""
    if isinstance(column, T.ArrayType):
        return id_type(column.elementType)
    if is_vector(column):
        return T.IntegerType()
    return column.keyType if isinstance(column, T.MapType) else column


def is_vector(column: T.DataType) -> bool:
    stored = column.sqlType() if isinstance(column, T.UserDefinedType) else column
    return isinstance(stored, T.StructType) and tuple(stored.names) == VECTOR_FIELDS


def is_list_of_lists(column: T.DataType) -> bool:
    element = column.elementType if isinstance(column, T.ArrayType) else None
    return isinstance(element, T.ArrayType | T.MapType)


def has_weights(column: T.DataType, format: ListFormat) -> bool:
    if isinstance(column, T.ArrayType):
        return has_weights(column.elementType, format)
    if isinstance(column, T.MapType):
        is_float = isinstance(column.valueType, T.FloatType | T.DoubleType)
        is_said = format.values == "weights" and isinstance(column.valueType, T.NumericType)
        return is_said or (is_float and format.values != "ignored")
    return is_vector(column) or bool(format.weight_separator)
