"""Decides which columns are candidates, which are the dense side, and why the rest are neither."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import types as T

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.types import Kind, kind_of
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError, Problems, listed, suggestion
from lofar_spark.runs.record import Columns


@dataclass(frozen=True)
class ColumnChoice:
    """`tables` name their features as the input spells them."""

    columns: Columns
    tables: tuple[Table, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Wishes:
    """`asked` is None when the types decide. `by_name` are those asked for without a pattern."""

    asked: Mapping[str, None] | None
    by_name: frozenset[str]
    dense: Mapping[str, None]
    barred: Mapping[str, str]


def choose_columns(
    fields: Fields, reserved: Mapping[str, str], settings: ColumnSettings, tables: Sequence[Table]
) -> ColumnChoice:
    """`reserved` gives the reason for each column that may be no input, such as a label's."""
    tables = [_as_spelled_in(fields, table) for table in tables]
    in_tables = [feature for table in tables for feature in table.features]
    absent = [name for name in in_tables if not fields.names.find(name)]
    wishes = _wishes(fields, reserved, settings, [n for n in in_tables if fields.names.find(n)])

    chosen: dict[str, list[str]] = {"feature": [], "dense": []}
    skipped = dict.fromkeys(absent, "it is in --tables, but not in the input")
    names = [*(column.name for column in fields.columns), *fields.unreadable]
    problems = Problems()
    for name in dict.fromkeys([*names, *(wishes.asked or ()), *wishes.dense]):
        with problems.collecting():
            if reason := _reason_to_skip(name, fields, wishes, bool(tables)):
                skipped[name] = reason
            else:
                chosen[_side(fields[name], wishes)].append(name)
    problems.raise_any()

    warnings = [
        f"Column {name!r} is not ranked: {reason}."
        for name, reason in skipped.items()
        if reason == fields.unreadable.get(name) or (name in wishes.by_name and name in reserved)
    ]
    if absent:
        hint = suggestion(absent[0], names)
        warnings.append(f"--tables has {listed(absent)}, which the input lacks.{hint}")
    columns = Columns(
        features=tuple(chosen["feature"]), dense=tuple(chosen["dense"]), skipped=skipped
    )
    return ColumnChoice(columns, tuple(tables), tuple(warnings))


def _as_spelled_in(fields: Fields, table: Table) -> Table:
    features = tuple(fields.names.find(name) or name for name in table.features)
    return table.model_copy(update={"features": features})


def _wishes(
    fields: Fields, reserved: Mapping[str, str], settings: ColumnSettings, in_tables: list[str]
) -> _Wishes:
    problems, named = Problems(), {}
    for option in ("features", "dense", "exclude"):
        with problems.collecting():
            named[option] = fields.names.many(getattr(settings, option), f"--{option}")
    problems.raise_any()
    spelled_out = (part for entry in settings.features for part in [entry, *entry.split(",")])
    by_name = filter(None, map(fields.names.find, spelled_out)) if settings.features else in_tables
    asked = named["features"] or in_tables
    return _Wishes(
        asked=dict.fromkeys(asked) if settings.features or settings.tables else None,
        by_name=frozenset(by_name),
        dense=dict.fromkeys(named["dense"]),
        barred=dict.fromkeys(named["exclude"], "it is excluded") | dict(reserved),
    )


def _reason_to_skip(name: str, fields: Fields, wishes: _Wishes, has_tables: bool) -> str | None:
    is_named = name in wishes.by_name or name in wishes.dense
    if name in wishes.barred:
        return wishes.barred[name]
    if name in fields.unreadable and not is_named:
        return fields.unreadable[name]
    field = fields[name]
    for depth in range(1, len(field.path)):
        if reason := wishes.barred.get(".".join(field.path[:depth])):
            return reason
    kind = kind_of(field.type)
    if is_named or kind is Kind.NUMBERS:
        return None
    if wishes.asked is not None and name not in wishes.asked:
        return "it is not in --tables" if has_tables else "it is not in --features"
    if kind is Kind.UNUSABLE:
        return _why_unusable(field)
    if kind is Kind.IDS_IF_NAMED:
        return f"a {field.type.simpleString()} is ranked only if --features names it"
    return None


def _side(field: Field, wishes: _Wishes) -> Literal["feature", "dense"]:
    if field.name in wishes.dense:
        if field.name in wishes.by_name:
            raise InputError(f"{field.name!r} is named both as a feature and as dense.")
        if not isinstance(field.type, T.NumericType | T.BooleanType | T.StringType):
            raise InputError(f"--dense cannot use {field.name!r}, a {field.type.simpleString()}.")
        return "dense"
    if kind_of(field.type) is Kind.UNUSABLE:
        raise InputError(f"{field.name!r} cannot be a feature: {_why_unusable(field)}.")
    is_dense = kind_of(field.type) is Kind.NUMBERS and field.name not in wishes.by_name
    return "dense" if is_dense else "feature"


def _why_unusable(field: Field) -> str:
    inner = field.type.elementType if isinstance(field.type, T.ArrayType) else field.type
    if isinstance(inner, T.StructType):
        return f"it holds structs, whose fields can be named as '{field.name}.*'"
    if isinstance(inner, T.ArrayType | T.MapType):
        return "it holds lists within lists"
    return f"a {field.type.simpleString()} is neither IDs nor a number"
