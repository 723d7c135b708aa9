"""Decides which columns are candidates, which are the dense side, and why the rest are neither."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pyspark.sql import types as T

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.types import Kind, has_weights, kind_of
from lofar_spark.config.names import matches
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError, Problems, listed, suggestion
from lofar_spark.runs.record import Columns

_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")
_EXCLUDED = "it is excluded"
_IS_INDEX = "it is the index that pandas saved"

_Reasons = Mapping[str, str]


@dataclass(frozen=True)
class ColumnChoice:
    """`tables` name their features as the input spells them."""

    columns: Columns
    tables: tuple[Table, ...]
    warnings: tuple[str, ...]


def choose_columns(
    fields: Fields, reserved: _Reasons, tables: Sequence[Table], passed_over: _Reasons
) -> ColumnChoice:
    """`reserved` gives the reason for each column that may be no input, such as a label's.

    Those that are `passed_over` are inputs only if they are named.
    """
    tables = [_as_spelled_in(fields, table) for table in tables]
    in_tables = [feature for table in tables for feature in table.features]
    absent = [name for name in in_tables if not fields.names.find(name)]
    requested = _Requested(fields, reserved, in_tables, passed_over)

    chosen: dict[str, list[str]] = {"feature": [], "dense": []}
    skipped = dict.fromkeys(absent, "it is in --tables, but not in the input")
    columns_and_lists = [field.name for field in (*fields.columns, *fields.joined)]
    names = [*fields.with_keys(columns_and_lists), *fields.unreadable]
    skipped |= {n: "its sampled rows have no keys" for n, own in fields.keys.items() if not own}
    problems = Problems()
    _check_entries(fields, problems)
    for name in dict.fromkeys([*names, *(requested.asked or ()), *requested.dense]):
        with problems.collecting():
            if reason := requested.reason_to_skip(name):
                skipped[name] = reason
            else:
                chosen[requested.side(fields[name])].append(name)
    problems.raise_any()

    warnings = [
        f"Column {name!r} is not ranked: {reason}."
        for name, reason in skipped.items()
        if reason == fields.unreadable.get(name) or (name in requested.by_name and name in reserved)
    ]
    if absent:
        hint = suggestion(absent[0], names)
        warnings.append(f"--tables has {listed(absent)}, which the input lacks.{hint}")
    features, format_of = tuple(chosen["feature"]), fields.settings.format_of
    columns = Columns(
        features=features,
        dense=tuple(chosen["dense"]),
        skipped=skipped,
        weighted=tuple(f for f in features if has_weights(fields[f].type, format_of(f))),
    )
    return ColumnChoice(columns, tuple(tables), tuple(warnings))


def _as_spelled_in(fields: Fields, table: Table) -> Table:
    features = fields.with_keys([fields.names.find(name) or name for name in table.features])
    return table.model_copy(update={"features": tuple(features) or table.features})


def _check_entries(fields: Fields, problems: Problems) -> None:
    """A setting for a column that is not there would be a typo with no effect."""
    for entry in fields.settings.columns:
        if "*" not in entry:
            with problems.collecting():
                fields.names.one(entry, "rank.columns")
        elif not any(matches(entry, name) for name in fields.names):
            problems.add(f"rank.columns has the pattern {entry!r}, which no column matches.")


def _passed_over(fields: Fields) -> dict[str, str]:
    names = [column.name for column in fields.columns]
    reasons = dict.fromkeys(filter(_INDEX.fullmatch, names), _IS_INDEX)
    of_hudi = (name for name in names if name.startswith("_hoodie_"))
    reasons |= dict.fromkeys(of_hudi, "Hudi wrote it for its own use")
    # In text, it is a first column with no name, where the others have one.
    if names[:1] == ["_c0"] and "_c1" not in names:
        reasons["_c0"] = _IS_INDEX
    return reasons | {m.name: f"it is part of {f.name!r}" for f in fields.joined for m in f.members}


class _Requested:
    """`asked` is None when the types decide. `by_name` are those asked for without a pattern."""

    def __init__(
        self, fields: Fields, reserved: _Reasons, in_tables: list[str], passed_over: _Reasons
    ) -> None:
        problems, named, settings = Problems(), {}, fields.settings
        for option in ("features", "dense", "exclude"):
            with problems.collecting():
                found = fields.names.many(getattr(settings, option), f"--{option}")
                named[option] = fields.with_keys(found)
        problems.raise_any()
        spelled_out = [part for entry in settings.features for part in [entry, *entry.split(",")]]
        present = [name for name in in_tables if fields.names.find(name)]
        self.fields, self.list_option = fields, "--tables" if in_tables else "--features"
        self.by_name = set(map(fields.names.find, spelled_out) if spelled_out else present)
        asked = dict.fromkeys(named["features"] or present)
        self.asked = asked if settings.features or settings.tables else None
        self.dense = dict.fromkeys(named["dense"])
        self.barred = dict.fromkeys(named["exclude"], _EXCLUDED) | dict(reserved)
        self.passed_over = _passed_over(fields) | dict(passed_over)

    def reason_to_skip(self, name: str) -> str | None:
        is_named = name in self.by_name or name in self.dense
        if name in self.barred:
            return self.barred[name]
        if name in self.fields.unreadable and not is_named:
            return self.fields.unreadable[name]
        field = self.fields[name]
        for depth in range(1, len(field.path) + (field.key is not None)):
            if reason := self.barred.get(".".join(field.path[:depth])):
                return reason
        for member in field.members:
            if (reason := self.barred.get(member.name, _EXCLUDED)) != _EXCLUDED:
                raise InputError(f"{member.name!r} cannot be part of the list {name!r}: {reason}.")
        if name in self.passed_over and not is_named:
            return self.passed_over[name]
        kind = kind_of(field.type)
        if is_named or kind is Kind.NUMBERS:
            return None
        if self.asked is not None and name not in self.asked:
            return f"it is not in {self.list_option}"
        if kind is Kind.UNUSABLE:
            return _why_unusable(field)
        if kind is Kind.IDS_IF_NAMED:
            return f"a {field.type.simpleString()} is ranked only if --features names it"
        return None

    def side(self, field: Field) -> Literal["feature", "dense"]:
        if field.name in self.dense:
            if field.name in self.by_name:
                raise InputError(f"{field.name!r} is named both as a feature and as dense.")
            if not isinstance(field.type, T.NumericType | T.BooleanType | T.StringType):
                kind = field.type.simpleString()
                raise InputError(f"--dense cannot use {field.name!r}, a {kind}.")
            return "dense"
        if kind_of(field.type) is Kind.UNUSABLE:
            raise InputError(f"{field.name!r} cannot be a feature: {_why_unusable(field)}.")
        is_dense = kind_of(field.type) is Kind.NUMBERS and field.name not in self.by_name
        return "dense" if is_dense else "feature"


def _why_unusable(field: Field) -> str:
    inner = field.type.elementType if isinstance(field.type, T.ArrayType) else field.type
    if isinstance(inner, T.StructType):
        return f"it holds structs, whose fields can be named as '{field.name}.*'"
    return f"a {field.type.simpleString()} is neither IDs nor a number"
