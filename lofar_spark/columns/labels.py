"""Labels: a column or a SQL expression, that is yes or no, a share or an amount."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns.fields import Fields
from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.sample import trials_column, value_column
from lofar_spark.sources.source import quoted, refused_as
from lofar_spark.sources.text.typed_text import number_pattern

_NAMED = re.compile(r"\s*([\w.-]+)\s*=(?!=)(.+)", re.DOTALL)
_TEXT_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PART = r"(?:`(?:[^`]|``)+`|\w+)"
_REFERENCE = re.compile(rf"{_TEXT_LITERAL}|\w+\s*\(|({_PART}(?:\.{_PART})*)")
_FRACTIONAL = re.compile(r"(share|amount)\s*\((.+)\)", re.DOTALL | re.IGNORECASE)
_FEW_VALUES = 10
_MAX_TRIALS = 10**9


class Spelling(IntEnum):
    """How a row's label is written. Both 0 and -1 mean no, but not in one column."""

    MISSING = 0
    ZERO = 1
    ONE = 2
    MINUS_ONE = 3
    OTHER = 4


@dataclass(frozen=True)
class Label:
    name: str
    expression: str
    value: Column
    type: T.DataType
    reads: tuple[str, ...]

    @property
    def spelling(self) -> Column:
        if isinstance(self.type, T.StringType):
            text = F.lower(F.trim(self.value))
            value, missing = F.regexp_replace(text, r"\.0*$", ""), text.isNull() | (text == "")
            ways: list[list[object]] = [["0", "false", "no"], ["1", "true", "yes"], ["-1"]]
        else:
            value = self.value.cast("double")
            missing, ways = value.isNull() | F.isnan(value), [[0.0], [1.0], [-1.0]]
        spelling = F.when(missing, Spelling.MISSING.value)
        for kind, values in zip(list(Spelling)[1:], ways, strict=False):
            spelling = spelling.when(value.isin(values), kind.value)
        return spelling.otherwise(Spelling.OTHER.value)

    def columns(self) -> dict[str, Column]:
        """What the sample holds of the label beside its spelling."""
        return {}

    def not_binary(self, frame: DataFrame) -> InputError:
        """Shows the values only if they are few, since a column of many may hold raw IDs."""
        distinct = frame.select(self.value).dropna().distinct().limit(_FEW_VALUES + 1)
        values = sorted(str(row[0]) for row in distinct.collect())
        found = f"{len(values)} values ({', '.join(values)})"
        if len(values) > _FEW_VALUES:
            found = f"more than {_FEW_VALUES} values"
        test = "> 0"
        if not all(re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", value) for value in values):
            test = f'= "{values[-1] if len(values) <= _FEW_VALUES else "a value"}"'
        elif len(values) <= _FEW_VALUES and (least := min(values, key=float))[0] not in "-0":
            test = f"> {least}"
        is_name = re.fullmatch(_PART, self.expression)
        subject = self.expression if is_name else f"({self.expression})"
        others = (
            f"For an amount such as watch time: --label 'NAME=amount({self.expression})'\n"
            f"For a count out of some trials: --label 'NAME=share({self.expression}, TRIALS)'\n"
        )
        return InputError(
            f"label {self.name!r} has {found}, but a plain label must be binary.\n"
            + others * test.startswith(">")
            + f"Say which count as positive: --label 'positive={subject} {test}'"
        )


@dataclass(frozen=True)
class FractionalLabel(Label):
    """An amount or, with `trials`, so many positives out of those. Above 0, it is spelled 1."""

    trials: Column | None = None

    @property
    def spelling(self) -> Column:
        missing, is_valid = self.value.isNull(), F.abs(self.value) < math.inf
        if self.trials is not None:
            is_valid = self.value.between(0, self.trials) & (self.trials <= _MAX_TRIALS)
            missing |= self.trials.isNull() | (is_valid & (self.trials == 0))
        return (
            F.when(missing, Spelling.MISSING.value)
            .when(~is_valid, Spelling.OTHER.value)
            .otherwise(F.when(self.value > 0, Spelling.ONE.value).otherwise(Spelling.ZERO.value))
        )

    def columns(self) -> dict[str, Column]:
        columns = {value_column(self.name): self.value}
        if self.trials is not None:
            share = F.try_divide(self.value, self.trials)
            columns = {value_column(self.name): share, trials_column(self.name): self.trials}
        return {name: F.coalesce(column, F.lit(0.0)) for name, column in columns.items()}

    def out_of_range(self, rows: int) -> str:
        fault = "is not a finite number"
        if self.trials is not None:
            fault = f"is not a share from 0 to 1, of at most {_MAX_TRIALS:,} trials,"
        return (
            f"label {self.name!r} {fault} in {rows:,} rows.\n"
            "Mend them, or leave them out with --where."
        )


def parse_label(text: str, frame: DataFrame, fields: Fields) -> Label:
    named = _NAMED.fullmatch(text)
    if fields.names.find(text) or not named:
        if not fields.names.find(text) and re.search(r"[<>=(]", text):
            raise _needs_a_name(text)
        field = fields.named(text, "--label")
        expression = ".".join(part if part.isidentifier() else quoted(part) for part in field.path)
        label = Label(field.name, expression, field.column, field.type, (field.name,))
    else:
        name, expression = named[1], named[2].strip()
        with refused_as(f"label {name!r} cannot be computed"):
            if call := _FRACTIONAL.fullmatch(expression):
                return _fractional(name, call, frame, fields)
            kind = frame.select(F.expr(expression)).schema[0].dataType
        label = Label(name, expression, F.expr(expression), kind, _columns_read(expression, fields))
        if fields.names.find(name) and not label.reads:
            raise _needs_a_name(text)
    if not isinstance(label.type, T.NumericType | T.BooleanType | T.StringType):
        raise InputError(
            f"label {label.name!r} has type {label.type.simpleString()}, but must be binary.\n"
            "Give an expression that is true or false: --label 'NAME=EXPRESSION'"
        )
    return label


def resolve_base_scores(
    entries: Sequence[str], labels: Sequence[str], fields: Fields
) -> dict[str, str]:
    """The column that holds the probabilities of the user's current model, for each label.

    An entry of `--base-score` is `LABEL=COL` or, if there is one label, just the column.
    """
    columns: dict[str, str] = {}
    for entry in entries:
        label, is_named, column = entry.partition("=")
        if is_named and not fields.names.find(entry):
            label = Names(labels, "label").one(label, "--base-score")
        elif len(labels) == 1:
            label, column = labels[0], entry
        else:
            raise InputError(
                f"--base-score {entry} could be meant for any of {listed(labels)}.\n"
                f"Say which label it predicts: --base-score '{labels[0]}={entry}'"
            )
        field = fields.named(column, "--base-score")
        if not isinstance(field.type, T.FractionalType):
            raise InputError(
                f"--base-score needs probabilities, but {field.name!r} is a "
                f"{field.type.simpleString()}."
            )
        if columns.setdefault(label, field.name) != field.name:
            raise InputError(f"--base-score gives label {label!r} two columns.")
    return columns


def _fractional(name: str, call: re.Match[str], frame: DataFrame, fields: Fields) -> Label:
    """Spark parses the arguments, as the fields of a struct."""
    is_share, arguments = call[1].lower() == "share", F.expr(f"struct({call[2]})")
    struct = frame.select(arguments).schema[0].dataType
    assert isinstance(struct, T.StructType)
    kinds = [field.dataType for field in struct]
    are_numbers = all(isinstance(k, T.NumericType | T.BooleanType | T.StringType) for k in kinds)
    if not (are_numbers and 1 <= len(kinds) <= 1 + is_share):
        raise InputError(
            f"label {name!r} must be amount(VALUE), share(VALUE) or share(POSITIVES, TRIALS), "
            "of numbers."
        )
    named = arguments.cast(T.StructType([T.StructField(f"f{i}", k) for i, k in enumerate(kinds)]))
    value, trials, *_ = *(_number(named[f"f{i}"], k) for i, k in enumerate(kinds)), F.lit(1.0)
    reads = _columns_read(call[2], fields)
    return FractionalLabel(
        name, call[0], value, T.DoubleType(), reads, trials if is_share else None
    )


def _number(column: Column, kind: T.DataType) -> Column:
    """Null for NaN and empty text. Any other text that is no number is infinite, and so refused."""
    if isinstance(kind, T.StringType):
        text = F.trim(column)
        is_number = text.rlike(number_pattern("."))
        return F.when(is_number, text.cast("double")).when(text != "", math.inf)
    return F.when(~F.isnan(column.cast("double")), column.cast("double"))


def _needs_a_name(expression: str) -> InputError:
    return InputError(f"a label that is an expression needs a name: --label 'NAME={expression}'")


def _columns_read(expression: str, fields: Fields) -> tuple[str, ...]:
    """The DataFrame API cannot list an expression's inputs, so its names are read from its text."""
    found = []
    for reference in filter(None, _REFERENCE.findall(expression)):
        parts = [part.strip("`").replace("``", "`") for part in re.findall(_PART, reference)]
        prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
        found.append(next(filter(None, map(fields.names.find, prefixes)), None))
    return tuple(dict.fromkeys(filter(None, found)))
