"""The columns of a source, and the struct fields below them, by the names that users give."""

from collections.abc import Iterator
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import types as T

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError
from lofar_spark.sources.parquet_files import FieldPath
from lofar_spark.sources.source import Source, column_at


@dataclass(frozen=True)
class Field:
    name: str
    path: FieldPath
    type: T.DataType

    @property
    def column(self) -> Column:
        return column_at(self.path)


class Fields:
    """`a.b` is a column of that name if there is one, and else the field `b` of the struct `a`."""

    def __init__(self, source: Source) -> None:
        self.columns = [Field(c.name, (c.name,), c.dataType) for c in source.schema]
        nested = [field for column in self.columns for field in _below(column)]
        self._by_name = {field.name: field for field in (*nested, *self.columns)}
        self.unreadable = dict(source.unreadable)
        self.names = Names([*self._by_name, *self.unreadable])

    def __getitem__(self, name: str) -> Field:
        if name in self.unreadable:
            raise InputError(f"column {name!r} cannot be used: {self.unreadable[name]}.")
        return self._by_name[name]

    def named(self, name: str, option: str) -> Field:
        return self[self.names.one(name, option)]


def _below(parent: Field) -> Iterator[Field]:
    struct = parent.type.elementType if isinstance(parent.type, T.ArrayType) else parent.type
    if not isinstance(struct, T.StructType):
        return
    for child in struct.fields:
        kind = child.dataType if struct is parent.type else T.ArrayType(child.dataType)
        field = Field(f"{parent.name}.{child.name}", (*parent.path, child.name), kind)
        yield field
        yield from _below(field)
