"""Finds the column that is plainly the time of the event, and the columns that only restate it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns import name_words
from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.times import (
    DATE_TEXT,
    DATE_TYPES,
    check_one_unit,
    seconds_of,
    text_format_of,
    time_columns,
)
from lofar_spark.config.rank import SampleSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.metrics import Floats
from lofar_spark.sampling.row_groups import file_name
from lofar_spark.sources.source import FILE, POSITION, Source

_ROWS, _FILES, _ROWS_OF_TEXT = 20_000, 16, 100
_PRESENT = 0.9
"""A time that more rows lack is that of something else, such as a conversion."""
_AGREEMENT = 0.95
"""The share of pairs of rows that two clocks must order alike. Skew and late rows take a little."""
_MANY_TIMES = 100


@dataclass(frozen=True)
class EventTime:
    """`passed_over` names columns that hold times, if none is plainly that of the event."""

    column: str | None = None
    format: str | None = None
    restating: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Clock:
    """A column in some rows, as numbers that keep its order, and NaN where it has no value.

    `error` says why dates in text could not be read. It matters only if no other time is found.
    """

    order: np.ndarray
    is_time: bool
    format: str | None = None
    error: InputError | None = None

    @property
    def distinct(self) -> int:
        return len(np.unique(self.order))

    def agrees_with(self, other: Floats) -> bool:
        """By Goodman and Kruskal's share of concordant pairs. The rows are in random order."""
        signs = np.sign(np.diff(self.order) * np.diff(other))
        return bool((signs > 0).sum() > _AGREEMENT * (np.abs(signs) > 0).sum())


def find_event_time(
    source: Source, fields: Fields, settings: SampleSettings, is_taken: Callable[[str], bool]
) -> EventTime:
    """Looks only at columns that no setting has taken, and at the time that `settings` name."""
    given = fields.named(settings.time, "--time") if settings.time else None
    candidates = [f for f in _candidates(source, fields) if not is_taken(f.name) and f != given]
    if not candidates and not (given and isinstance(given.type, T.StringType)):
        return EventTime(settings.time, settings.time_format)
    looked_at = [*candidates, *filter(None, [given])]
    rows = _some_rows(source, looked_at, settings.where is None)
    if rows.empty:
        return EventTime(settings.time, settings.time_format)
    clocks = {f.name: _clock(f.name, rows, settings.time_format) for f in looked_at}
    times = {name: own for name, own in clocks.items() if own.is_time}
    if not (chosen := given.name if given else _finest(times, rows[POSITION].to_numpy())):
        for unread in (own.error for own in times.values() if own.error):
            raise unread
        return EventTime(passed_over=tuple(n for n, own in times.items() if own.distinct > 1))
    if (clock := clocks.pop(chosen)).error:
        raise clock.error
    restating = (name for name, other in clocks.items() if other.agrees_with(clock.order))
    return EventTime(settings.time or chosen, clock.format, tuple(restating))


def _candidates(source: Source, fields: Fields) -> list[Field]:
    """The columns whose type, name, first values or place in the folders suggests a time."""
    partitions = {key for file in (source.files or {}).values() for key in file.partition}
    scalars = [
        field
        for field in fields.stored.values()
        if isinstance(field.type, (T.NumericType, T.StringType, *DATE_TYPES))
        and not name_words.is_attribute(field.name)
    ]
    dated = _with_date_text(source.frame, [f for f in scalars if f.type == T.StringType()])
    return [
        field
        for field in scalars
        if isinstance(field.type, DATE_TYPES)
        or name_words.may_be_time(field.name)
        or field.name in (*partitions, *dated)
    ]


def _with_date_text(frame: DataFrame, texts: list[Field]) -> list[str]:
    if not texts:
        return []
    matches = F.array(*(F.trim(field.column).rlike(DATE_TEXT) for field in texts))
    try:
        rows = [row[0] for row in frame.select(matches).take(_ROWS_OF_TEXT)]
    except (PySparkException, Py4JJavaError):
        # A feature that cannot be read fails alone, when it is scored.
        return []
    return [f.name for f, *own in zip(texts, *rows, strict=True) if any(own) and False not in own]


def _some_rows(source: Source, fields: list[Field], can_skip_files: bool) -> pd.DataFrame:
    """Rows from all over the source, in random order. `POSITION` has their order in storage."""
    frame, files = source.frame, sorted(source.files or ())
    if can_skip_files and len(files) > _FILES:
        frame = frame.where(file_name().isin(files[:: len(files) // _FILES] + files[-1:]))
    place = (
        [F.col(FILE), F.col(POSITION)] if source.is_located else [F.monotonically_increasing_id()]
    )
    columns = {f"place{index}": column for index, column in enumerate(place)}
    places = list(columns)
    for field in fields:
        number, date = time_columns(field, None)
        text = field.column if field.type == T.StringType() else F.lit(None).cast("string")
        columns |= {f"number:{field.name}": number, f"date:{field.name}": date}
        columns[f"text:{field.name}"] = text
    rows = frame.select([column.alias(name) for name, column in columns.items()])
    found = rows.orderBy(F.xxhash64(*places)).limit(_ROWS).toPandas()
    return found.assign(**{POSITION: found.groupby(places).ngroup()})


def _clock(name: str, rows: pd.DataFrame, format: str | None) -> _Clock:
    numbers, dates = (rows[f"{kind}:{name}"].to_numpy(float) for kind in ("number", "date"))
    texts = rows[f"text:{name}"].astype("string").str.strip()
    if np.isfinite(numbers).mean() >= _PRESENT:
        known = numbers[np.isfinite(numbers) & (numbers != 0)]
        check_one_unit(name, known)
        is_count = name_words.is_timestamp(name) and len(np.unique(known)) > _MANY_TIMES
        is_set = len(known) >= _PRESENT * len(numbers)
        return _Clock(numbers, is_set and (is_count or seconds_of(known) is not None))
    if np.isfinite(dates).mean() >= _PRESENT:
        return _Clock(dates, True)
    if not format and texts.str.match(DATE_TEXT).sum() < _PRESENT * len(texts):
        return _Clock(texts.rank().to_numpy(float, na_value=np.nan), False)
    try:
        format = format or text_format_of(name, texts)
    except InputError as error:
        return _Clock(dates, True, error=error)
    parsed = pd.to_datetime(texts, format=format, errors="coerce", utc=True)
    return _Clock(parsed.rank().to_numpy(float), parsed.notna().mean() >= _PRESENT, format)


def _finest(times: Mapping[str, _Clock], storage_order: Floats) -> str | None:
    """Where no name says which is the event's time, all may be, if the rows are in one's order."""
    times = {name: own for name, own in times.items() if own.distinct > 1}
    plain = [name for name in times if name_words.is_event_time(name)]
    if not plain and any(own.agrees_with(storage_order) for own in times.values()):
        plain = list(times)
    if not plain:
        return None
    first = times[max(plain, key=lambda name: times[name].distinct)]
    agreeing = [name for name in times if times[name].agrees_with(first.order)]
    if not set(plain) <= set(agreeing):
        raise InputError(
            f"{listed(plain)} each look like the time of the event, but they put the rows in "
            "different orders.\nName the right one with --time, or give --time none."
        )
    return max(agreeing, key=lambda name: times[name].distinct * (1 + (name in plain)))
