"""The few columns from which the sample is drawn, and by which a reader finds its rows again."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cached_property

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.labels import Label, Spelling, parse_label
from lofar_spark.columns.times import DATE_TYPES, as_number, time_columns
from lofar_spark.config.rank import SampleSettings
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.runs.sample import SPLIT_NAMES, UNLABELLED, segment_column
from lofar_spark.sampling.strata import Strata
from lofar_spark.sources.source import FILE, POSITION, Source, content_hash, refused_as

CHECKS = "checks"
"""The key that holds a row's `Mark`s and, above those, each label's `Spelling` as a digit."""

CONTENT = "content"

_SEGMENT = re.compile(r"\s*([\w-]+)\s*=(?!=)(.+)", re.DOTALL)
_OPTIONS = ("key", "weight", "time", "group", "split")
_VALUES = dict.fromkeys(Spelling, UNLABELLED) | {
    Spelling.ZERO: 0,
    Spelling.MINUS_ONE: 0,
    Spelling.ONE: 1,
}


class Mark(IntFlag):
    """What a row shows about its weight, time and split. All but the last two are faults."""

    BAD_WEIGHT = auto()
    BAD_TIME = auto()
    BAD_SPLIT = auto()
    NO_KEY = auto()
    TIME_IS_NUMBER = auto()
    TIME_IS_DATE = auto()


@dataclass(frozen=True)
class RowKeys:
    """`labels` are in name order, and `named` holds the column given for each option.

    The `key` is the user's one column, or several that were found to tell repeated rows apart.
    """

    source: Source
    seed: int
    labels: tuple[Label, ...]
    named: Mapping[str, Field]
    segments: Mapping[str, Column]
    key: tuple[Field, ...] = ()
    time_format: str | None = None

    @classmethod
    def resolve(cls, source: Source, fields: Fields, settings: SampleSettings) -> "RowKeys":
        problems, labels, named = Problems(), [], {}
        for text in settings.label:
            with problems.collecting():
                labels.append(parse_label(text, source.frame, fields))
        if repeated := [n for n, count in Counter(x.name for x in labels).items() if count > 1]:
            problems.add(f"two labels are called {listed(repeated)}.")
        for option in _OPTIONS:
            if isinstance(name := getattr(settings, option), str):
                with problems.collecting():
                    named[option] = _scalar(fields.named(name, f"--{option}"), option)
        with problems.collecting():
            segments = _segments(settings.segment, source.frame)
        problems.raise_any()
        labels.sort(key=lambda label: label.name)
        found = settings.key if isinstance(settings.key, tuple) else ()
        key = (named["key"],) if "key" in named else tuple(fields.named(n, "--key") for n in found)
        return cls(source, settings.seed, tuple(labels), named, segments, key, settings.time_format)

    @property
    def strata(self) -> Strata:
        return Strata([label.name for label in self.labels])

    @cached_property
    def _columns(self) -> dict[str, Column]:
        checks = self._spellings() * 2 ** len(Mark) + self._marks()
        columns = self.sample_columns() | {CHECKS: checks, "fingerprint": self._fingerprint()}
        return columns | {name: F.col(name) for name in (FILE, POSITION) if self.source.is_located}

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def columns(self, names: Collection[str]) -> dict[str, Column]:
        """Those of the keys that are named. `CONTENT` differs between rows that differ at all."""
        chosen = {name: column for name, column in self._columns.items() if name in names}
        return chosen | ({CONTENT: content_hash(self.source)} if CONTENT in names else {})

    def hashes_of_files(self) -> dict[str, Column]:
        """For the keys that hash a row's place, what they are before its position is added."""
        identity = {} if self.key else {"identity": self._hash(F.col(FILE))}
        return identity | {"fingerprint": F.xxhash64(FILE)}

    def of_all_rows(self) -> dict[str, Column]:
        """`identity` and `stratum`, then what labels and options call for."""
        columns = {"identity": self._identity(), "stratum": self.stratum}
        for label in self.labels:
            columns |= label.columns()
        if "weight" in self.named:
            columns["weight"] = self._weight()
        if "time" in self.named:
            columns["time"] = F.coalesce(*self._time())
        if "group" in self.named:
            group = self.named["group"].column.cast("string")
            # Rows with no group have nothing in common, so each is a group of its own.
            columns["group"] = F.when(group.isNull(), self._identity()).otherwise(self._hash(group))
        return columns

    def sample_columns(self) -> dict[str, Column]:
        """All that the sample holds. Other rows need no segments, since they are not evaluated."""
        return self.of_all_rows() | {segment_column(n): c for n, c in self.segments.items()}

    def _fingerprint(self) -> Column:
        if self.source.is_located:
            return F.xxhash64(FILE, POSITION)
        return F.xxhash64(*self.sample_columns().values())

    def counted(self) -> Column:
        """A row of weight 0 counts for nothing, so it is left out like one that --where rejects."""
        return ~self._weight().eqNullSafe(0) if "weight" in self.named else F.lit(True)

    def usable(self) -> Column:
        """Whether a row counts, and has a value for some label."""
        return self.counted() & (self.strata.label_part(self.stratum) != 0)

    def within(self, cutoffs: Mapping[int, int]) -> Column:
        """Whether a row is in the sample, given the cutoffs of `SampleFacts`."""
        if not cutoffs:
            return self.usable()
        by_stratum = F.expr("map(" + ", ".join(f"{s}L, {c}L" for s, c in cutoffs.items()) + ")")
        return self.counted() & (self._identity() <= F.try_element_at(by_stratum, self.stratum))

    def _spellings(self) -> Column:
        """Each label's `Spelling`, as the digits of one number."""
        digits = [label.spelling.cast("long") for label in self.labels]
        return sum((digit * len(Spelling) ** i for i, digit in enumerate(digits)), F.lit(0))

    def _marks(self) -> Column:
        raised = {}
        if "weight" in self.named:
            raised[Mark.BAD_WEIGHT] = ~F.coalesce(self._weight().between(0, 1e300), F.lit(False))
        if "time" in self.named:
            number, date = self._time()
            raised[Mark.BAD_TIME] = self._lacks_time()
            raised[Mark.TIME_IS_NUMBER] = number.isNotNull()
            raised[Mark.TIME_IS_DATE] = number.isNull() & date.isNotNull()
        if "split" in self.named:
            raised[Mark.BAD_SPLIT] = self._split() < 0
        if "key" in self.named:
            raised[Mark.NO_KEY] = self.named["key"].column.isNull()
        return sum((c.cast("int") * mark.value for mark, c in raised.items()), F.lit(0))

    def _hash(self, *columns: Column) -> Column:
        return F.xxhash64(F.lit(self.seed).cast("long"), *columns)

    def _identity(self) -> Column:
        if "key" in self.named:
            # As text, since Spark hashes an int and a long of one value differently.
            return self._hash(self.named["key"].column.cast("string"))
        if self.key:
            return self._hash(F.struct(*(field.column for field in self.key)).cast("string"))
        if self.source.is_located:
            return self._hash(F.col(FILE), F.col(POSITION))
        return self._hash(content_hash(self.source))

    @cached_property
    def stratum(self) -> Column:
        value_of = F.array(*(F.lit(_VALUES[spelling]).cast("long") for spelling in Spelling))
        values = [value_of[label.spelling] for label in self.labels]
        split = self._split().cast("long") if "split" in self.named else None
        stratum = self.strata.encode(values, split)
        # A row with no time has no place in the split, and is left out like one with no label.
        return F.when(self._lacks_time(), 0).otherwise(stratum) if "time" in self.named else stratum

    def _split(self) -> Column:
        name = F.lower(F.trim(self.named["split"].column.cast("string")))
        index = F.lit(-1)
        for place, known in enumerate(SPLIT_NAMES):
            index = F.when(name == known, place).otherwise(index)
        return index

    def _weight(self) -> Column:
        return as_number(self.named["weight"])

    def _lacks_time(self) -> Column:
        return F.isnan(F.coalesce(*self._time(), F.lit(float("nan"))))

    def _time(self) -> tuple[Column, Column]:
        return time_columns(self.named["time"], self.time_format)


def _segments(texts: Sequence[str], frame: DataFrame) -> dict[str, Column]:
    """Each segment's condition, in name order. A row for which it is null is outside."""
    conditions = {}
    for text in texts:
        if not (named := _SEGMENT.fullmatch(text)):
            raise InputError(f"a segment needs a name: --segment 'NAME={text}'")
        name = named[1]
        with refused_as(f"segment {name!r} cannot be computed"):
            condition = F.expr(named[2])
            kind = frame.select(condition).schema[0].dataType
        if not isinstance(kind, T.BooleanType):
            raise InputError(
                f"segment {name!r} has type {kind.simpleString()}, but must be true or false.\n"
                "Give a name and then a condition: --segment 'new=register_days < 60'"
            )
        if name in conditions:
            raise InputError(f"two segments are called {name!r}.")
        conditions[name] = F.coalesce(condition, F.lit(False))
    return dict(sorted(conditions.items()))


def _scalar(field: Field, option: str) -> Field:
    allowed: tuple[type[T.DataType], ...] = (T.NumericType, T.StringType)
    if option == "time":
        allowed += DATE_TYPES
    elif option in ("key", "group"):
        allowed = (T.AtomicType, T.StructType)
    if not isinstance(field.type, allowed):
        raise InputError(f"--{option} cannot use {field.name!r}, a {field.type.simpleString()}.")
    return field
