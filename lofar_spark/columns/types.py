"""What a column's type allows it to be."""

from enum import Enum, auto

from pyspark.sql import types as T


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
        return column.elementType
    return column.keyType if isinstance(column, T.MapType) else column
