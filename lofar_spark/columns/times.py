"""Times as people store them: timestamps, numbers in some unit, and text in some format."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format  # type: ignore[attr-defined]
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns.fields import Field
from lofar_spark.errors import InputError
from lofar_spark.metrics import Floats
from lofar_spark.sources.source import quoted, sql_text
from lofar_spark.sources.text.typed_text import number_pattern

DATE_TYPES = (T.DateType, T.TimestampType, T.TimestampNTZType)
DATE_TEXT = (
    r"(?i)^(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[-/ ][a-z]{3,9}[-/ ,]+\d{2,4}"
    r"|[a-z]{3,9} \d\d?,? \d{4})([ ,T:]+\d\d?:.*)?$"
)

_EPOCH_SECONDS = (3e8, 4.2e9)
"""From 1979 to 2103."""
_SPREADSHEET_1970 = 25_569
"""A spreadsheet stores a date as its days since 1900."""
_CALENDAR_DIGITS = {
    8: ("%Y%m%d", "%y%m%d%H"),
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}
_SPARK_PATTERNS = {
    "%Y": "yyyy",
    "%y": "yy",
    "%m": "M",
    "%b": "MMM",
    "%B": "MMMM",
    "%d": "d",
    "%H": "H",
    "%I": "h",
    "%M": "mm",
    "%S": "ss",
    "%f": "SSSSSSSSS",
    "%p": "a",
    "%z": "[XXX][XX]",
    "%Z": "z",
}
_UNIT_GAP = 100
"""Units differ a thousandfold, and no two times since 1979 differ even tenfold."""


def as_number(field: Field) -> Column:
    """Null for a text that is not a number, whether or not the session is in ANSI mode."""
    if not isinstance(field.type, T.StringType):
        return field.column.cast("double")
    text = F.trim(field.column)
    return F.when(text.rlike(number_pattern(".")), text).cast("double")


def time_columns(field: Field, text_format: str | None) -> tuple[Column, Column]:
    """The time as a number and as seconds since 1970. At most the first that is set counts."""
    nothing = F.lit(None).cast("double")
    if isinstance(field.type, T.NumericType):
        return as_number(field), nothing
    is_number = isinstance(field.type, T.StringType) and not text_format
    # A bare name such as `current_date` would call a function.
    sql = timestamp_sql(field, text_format, ".".join(map(quoted, field.path)))
    date = F.expr(sql).cast("timestamp").cast("double")
    return as_number(field) if is_number else nothing, date


def timestamp_sql(field: Field, text_format: str | None, name: str) -> str:
    """Without a format, text must start with the year: 01/02/2024 could be either of two days."""
    if not isinstance(field.type, T.StringType):
        return name
    if text_format:
        return f"try_to_timestamp(trim({name}), {sql_text(_spark_pattern(text_format))})"
    iso = f"regexp_replace(trim({name}), '^([0-9]{{4}})[/.]([0-9]+)[/.]', '$1-$2-')"
    return f"try_to_timestamp(regexp_extract({iso}, '^([0-9]{{4}}-.*)'))"


def text_format_of(name: str, texts: "pd.Series[str]") -> str | None:
    """The strftime format of dates that do not start with their year, and else None."""
    distinct = texts.dropna().str.strip().drop_duplicates()
    if not len(distinct) or not distinct.str.match(r"\d\d?\D|[a-zA-Z]{3}").all():
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = {
            guess_datetime_format(text, dayfirst=is_day_first)
            for text in distinct.head(20)
            for is_day_first in (True, False)
        }
    parsed = {
        guess: pd.to_datetime(distinct, format=guess, errors="coerce", utc=True)
        for guess in sorted(filter(None, guesses))
    }
    readings = {guess: dates for guess, dates in parsed.items() if dates.notna().all()}
    if len({tuple(dates) for dates in readings.values()}) == 1:
        return str(next(iter(readings)))
    cause = "could have the day or the month first" if readings else "are in no format that we know"
    example = " or ".join(map(repr, readings or ["%d/%m/%y %H:%M"]))
    raise InputError(
        f"the dates in {name!r} {cause}.\nSay how they are written with the key rank.time_format, "
        f"such as {example}. To split at random instead, give --time none."
    )


def seconds_of(numbers: Floats) -> Floats | None:
    """Seconds since 1970, if these count from then in some unit, or are dates such as 20260131."""
    if not len(numbers) or not np.isfinite(numbers).all():
        return None
    distinct, places = np.unique(numbers, return_inverse=True)
    for format in _CALENDAR_DIGITS.get(len(f"{distinct[0]:.0f}"), ()):
        if _are_dates(_parsed(distinct[:: len(distinct) // 100 + 1], format)):
            seconds = _parsed(distinct, format)
            return seconds[places] if _are_dates(seconds) else None
    if _are_dates((distinct[[0, -1]] - _SPREADSHEET_1970) * 86_400):
        return (numbers - _SPREADSHEET_1970) * 86_400
    units = (unit for unit in (1, 1e3, 1e6, 1e9) if _are_dates(distinct[[0, -1]] / unit))
    return next((numbers / unit for unit in units), None)


def check_one_unit(name: str, numbers: Floats) -> None:
    known = np.unique(numbers[numbers > _EPOCH_SECONDS[0]])
    if len(gaps := np.flatnonzero(known[1:] > _UNIT_GAP * known[:-1])):
        low, high = known[: gaps[0] + 1], known[gaps[0] + 1 :]
        if seconds_of(low) is None or seconds_of(high[:1]) is None:
            return
        raise InputError(
            f"the time {name!r} mixes two units, such as seconds and milliseconds: some rows run "
            f"from {low[0]:.0f} to {low[-1]:.0f}, and others from {high[0]:.0f} to {high[-1]:.0f}."
            "\nBring them to one unit, or give another column with --time."
        )


def _are_dates(seconds: Floats) -> bool:
    return bool(((_EPOCH_SECONDS[0] < seconds) & (seconds < _EPOCH_SECONDS[1])).all())


def _parsed(numbers: Floats, format: str) -> Floats:
    texts = pd.Series(numbers.astype(np.int64).astype(str))
    dates = pd.to_datetime(texts, format=format, errors="coerce")
    return np.asarray((dates - pd.Timestamp(0)).dt.total_seconds())


def _spark_pattern(text_format: str) -> str:
    def translated(part: re.Match[str]) -> str:
        if part[0].startswith("%") and part[0] not in _SPARK_PATTERNS:
            raise InputError(
                f"rank.time_format has {part[0]}, and may have only {' '.join(_SPARK_PATTERNS)}."
            )
        return _SPARK_PATTERNS.get(part[0], f"'{part[0]}'")

    return re.sub(r"%.?|[a-zA-Z\[\]{}#]+", translated, text_format)
