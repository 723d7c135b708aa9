"""What can be read from a source, by the names that users give.

That is its columns, the struct fields below them, the keys of its maps of features, and the lists
that `rank.columns` joins from several columns.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns.recipes import Recipe
from lofar_spark.columns.types import Kind, kind_of
from lofar_spark.config.names import Names
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.errors import InputError
from lofar_spark.sources.parquet_files import FieldPath
from lofar_spark.sources.source import Source, column_at


@dataclass(frozen=True)
class Field:
    """A stored field, or else a `key` of the map at `path`, or a list of the `members`."""

    name: str
    path: FieldPath
    type: T.DataType
    key: str | None = None
    members: tuple["Field", ...] = ()

    @property
    def recipe(self) -> Recipe:
        paths = tuple(field.path for field in self.members or [self])
        return Recipe(paths, self.key, bool(self.members))

    @property
    def is_stored(self) -> bool:
        return self.key is None and not self.members

    @property
    def column(self) -> Column:
        """The stored field. Spark ML's vectors come as the structs that they are stored in."""
        column = column_at(self.path)
        return F.unwrap_udt(column) if isinstance(self.type, T.UserDefinedType) else column


class Fields:
    """`a.b` is a column of that name if there is one, and else the field or the key `b` of `a`.

    Any key of a map can be looked up, but only the `keys` that are given have a place in `names`.
    """

    def __init__(
        self,
        source: Source,
        settings: ColumnSettings | None = None,
        keys: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.settings = settings or ColumnSettings()
        self.columns = [Field(c.name, (c.name,), c.dataType) for c in source.schema]
        nested = [field for column in self.columns for field in _below(column)]
        self.stored = {field.path: field for field in (*nested, *self.columns)}
        self._by_name = {field.name: field for field in self.stored.values()}
        self.unreadable = dict(source.unreadable)
        self.names = Names([*self._by_name, *self.unreadable])
        self.joined = [
            self._joined(name, own.from_)
            for name, own in self.settings.columns.items()
            if own.from_
        ]
        self.keys = {
            name: [_key(self._by_name[name], key) for key in own]
            for name, own in (keys or {}).items()
        }
        made = [*self.joined, *(field for own in self.keys.values() for field in own)]
        self._by_name |= {field.name: field for field in made if field.name not in self._by_name}
        self.names = Names([*self._by_name, *self.unreadable])

    def __getitem__(self, name: str) -> Field:
        if name in self.unreadable:
            raise InputError(f"column {name!r} cannot be used: {self.unreadable[name]}.")
        if name not in self._by_name:
            for dot in re.finditer(r"\.", name):
                parent = self._by_name.get(name[: dot.start()])
                if parent and isinstance(parent.type, T.MapType):
                    return _key(parent, name[dot.end() :])
        return self._by_name[name]

    def named(self, name: str, option: str) -> Field:
        """For an option that Spark evaluates, which takes a stored field."""
        field = self[self.names.one(name, option)]
        if not field.is_stored:
            raise InputError(f"{option} needs a stored column. Make {name!r} one with --query.")
        return field

    def with_keys(self, names: Sequence[str]) -> list[str]:
        """These names, with each map of features replaced by its keys."""
        own = ([f.name for f in self.keys[n]] if n in self.keys else [n] for n in names)
        return list(dict.fromkeys(name for names in own for name in names))

    def holds_features(self, field: Field) -> bool:
        """Whether it is a map whose keys name features. Keys beside single values are IDs."""
        kind, said = field.type, self.settings.format_of(field.name).values
        if not (isinstance(kind, T.MapType) and field.is_stored):
            return False
        can_name = isinstance(kind.keyType, T.IntegralType | T.StringType)
        has_lists = isinstance(kind.valueType, T.ArrayType | T.MapType)
        is_usable = kind_of(kind.valueType) in (Kind.IDS, Kind.NUMBERS)
        return can_name and (said == "features" or (has_lists and is_usable and said != "ignored"))

    def _joined(self, name: str, entries: Sequence[str]) -> Field:
        option = f"columns.{name}.from"
        if self.names.find(name):
            raise InputError(f"{option} makes a list with the name of a column. Give it another.")
        found = (_by_number(self.names.many([entry], option), entry) for entry in entries)
        members = tuple(self[member] for names in found for member in names)
        for member in members:
            if not isinstance(member.type, T.NumericType | T.StringType | T.NullType):
                kind = member.type.simpleString()
                raise InputError(f"{option} joins single IDs, but {member.name!r} is a {kind}.")
        has_text = any(isinstance(member.type, T.StringType) for member in members)
        element = T.StringType() if has_text else T.LongType()
        return Field(name, (name,), T.ArrayType(element), members=members)


def _by_number(names: list[str], entry: str) -> list[str]:
    """Puts `slot2` before `slot10`, if one pattern found both."""
    if "*" not in entry or "," in entry:
        return names
    return sorted(names, key=lambda name: list(map(int, re.findall(r"\d+", name))))


def _key(parent: Field, key: str) -> Field:
    assert isinstance(parent.type, T.MapType)
    return Field(f"{parent.name}.{key}", parent.path, parent.type.valueType, key)


def _below(parent: Field) -> Iterator[Field]:
    struct = parent.type.elementType if isinstance(parent.type, T.ArrayType) else parent.type
    if not isinstance(struct, T.StructType):
        return
    for child in struct.fields:
        kind = child.dataType if struct is parent.type else T.ArrayType(child.dataType)
        field = Field(f"{parent.name}.{child.name}", (*parent.path, child.name), kind)
        yield field
        yield from _below(field)
