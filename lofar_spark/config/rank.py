"""Settings of `lofar rank`: which rows, which columns, and how to estimate."""

import codecs
import math
import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from lofar_spark.config.columns import Cap, ListFormat, Mark
from lofar_spark.config.file import CommaSeparated, Entries, Section
from lofar_spark.config.names import is_among, matches
from lofar_spark.config.tables import TablesSource
from lofar_spark.errors import listed

MAX_SAMPLE_ROWS = 50_000_000
HELD_OUT_ROWS = 5_000_000
"""At 2% positives, so many rows measure a rise in NE of 0.05% to about a quarter of itself."""
MAX_LABELS = 16
MAX_SEGMENTS = 16
MAX_FOLDS = 20
NO_TIME = "none"
"""As the value of `--time`, it says that no column is to be taken for the time."""
QUERY = "--query"
"""Stands for the input, where a query names all its own tables."""


def count_or(most: int, *words: str) -> PlainValidator:
    def check(value: object) -> int | str:
        text = str(value).strip().lower().replace("_", "")
        if text in words:
            return text
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"should be {listed(words)}, or a whole number from 1 to {most:,}")
        return int(text)

    return PlainValidator(check)


def seconds_in(duration: str) -> float:
    if not (parts := re.fullmatch(r"(\d+\.?\d*) ?(min|h|d|w)", duration.strip().lower())):
        raise ValueError(f"{duration!r} is not a span of time. Write it as 30min, 1h, 1d or 1w.")
    if not float(parts[1]):
        raise ValueError("should be longer than 0.")
    return float(parts[1]) * {"min": 60, "h": 3600, "d": 86_400, "w": 604_800}[parts[2]]


def _checked_duration(duration: str) -> str:
    seconds_in(duration)
    return duration


Duration = Annotated[str, AfterValidator(_checked_duration)]
LearnFrom = Annotated[int | Literal["all", "sample"], count_or(10**15, "all", "sample")]


class Shares(Section):
    """The share of the sample that each role takes."""

    fit: float = Field(0.64, gt=0)
    score: float = Field(0.16, gt=0)
    validation: float = Field(0.10, ge=0)
    test: float = Field(0.10, ge=0)

    @model_validator(mode="after")
    def _add_up_to_one(self) -> Self:
        total = self.fit + self.score + self.validation + self.test
        if not math.isclose(total, 1):
            raise ValueError(f"the four shares add up to {total:g}, not to 1")
        return self


class ListSettings(Section):
    list_separator: Mark | None = None


class InputSettings(ListSettings):
    """Where the logs are and how to read them. What is not given is found from the files."""

    input: str = Field(min_length=1)
    format: Literal["parquet", "delta", "iceberg", "orc", "csv", "json", "tfrecord"] | None = None
    query: str | None = Field(None, min_length=1)
    table_version: NonNegativeInt | None = None
    delimiter: str | None = Field(None, pattern=r"^[\x01-\t\x0e-!#-~]$")
    quote: Literal['"', "'", "none"] = '"'
    escape: Literal["\\"] | None = None
    skip_rows: NonNegativeInt | None = None
    header: bool | None = None
    column_names: Annotated[tuple[str, ...], CommaSeparated] = ()
    encoding: str = "utf-8"
    decimal_mark: Literal[".", ","] | None = None

    @property
    def has_header(self) -> bool:
        return not self.column_names if self.header is None else self.header

    @model_validator(mode="before")
    @classmethod
    def _a_query_needs_no_input(cls, values: dict[str, object]) -> dict[str, object]:
        return {"input": QUERY, **values} if values.get("query") else values

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spell_tab(cls, value: object) -> object:
        return "\t" if value in ("tab", "\\t") else value

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding such as cp1252 or utf-16") from None


class SampleSettings(Section):
    """All that makes the sample. A run folder is bound to these.

    A run records the `learn_from` and the `held_out` that it chose, and a `time`, a `time_format`
    or a `key` that it found in the data. Without `held_out`, only sampled rows validate and test.
    """

    label: Entries = Field(min_length=1)
    segment: Entries = Field((), max_length=MAX_SEGMENTS)
    where: str | None = None
    key: str | tuple[str, ...] | None = None
    weight: str | None = None
    time: str | None = None
    time_format: str | None = None
    """How to read dates such as `01/02/2026`, as in `%d/%m/%Y`."""
    refresh: Duration | None = None
    label_delay: Duration | None = None
    """Under `refresh`, how long a label takes to arrive, as in `2d`."""
    group: str | None = None
    split: str | None = None
    sample: Annotated[int | Literal["all"], count_or(MAX_SAMPLE_ROWS, "all")] = 1_000_000
    sample_by: Literal["row", "row_group"] = "row"
    learn_from: LearnFrom | None = None
    held_out: PositiveInt | None = None
    """The most rows that the source gives to validation, and to test. `joint` sets 5,000,000."""
    seed: NonNegativeInt = Field(0, lt=2**63)
    shares: Shares = Shares()
    """The share of the sample that each role takes."""

    @property
    def time_column(self) -> str | None:
        return None if self.time == NO_TIME else self.time

    @field_validator("label")
    @classmethod
    def _are_few(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if len(labels) > MAX_LABELS:
            raise ValueError(
                f"there are {len(labels)} labels, and the limit is {MAX_LABELS}. Rank the others "
                "into a second folder"
            )
        return labels

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if sum(column is not None for column in (self.time_column, self.group, self.split)) > 1:
            raise ValueError("give only one of time, group and split")
        if self.label_delay and not self.refresh:
            raise ValueError("label_delay needs refresh, such as --refresh 1h")
        return self


class ColumnSettings(ListSettings):
    """Which columns are candidates, and how their values become ID lists."""

    features: Entries = ()
    exclude: Entries = ()
    dense: Entries = ()
    tables: TablesSource | None = None
    list_cap: Cap | None = None
    padding: Mark | None = None
    columns: dict[str, ListFormat] = Field(default_factory=dict)
    """How to read single columns, by name or pattern."""
    trust: Entries = ()
    """Columns to take as they are, even if they seem misread, leaking or changed."""

    @property
    def joins_columns(self) -> bool:
        return any(entry.from_ for entry in self.columns.values())

    def goes_by_type(self, name: str) -> bool:
        """Whether this column would be a feature only because no setting says anything of it."""
        is_named = is_among(name, (*self.exclude, *self.dense, *self.trust))
        return not (self.features or self.tables or is_named)

    def format_of(self, name: str) -> ListFormat:
        """How to read a feature: by the flags, then by the `columns` that match it or its parent.

        Later patterns beat earlier ones, and its own name beats all.
        """
        values = {"separator": self.list_separator, "padding": self.padding, "cap": self.list_cap}
        for entry in sorted(self.columns, key=lambda entry: entry.casefold() == name.casefold()):
            if matches(entry, name) or matches(f"{entry}.*", name):
                values |= self.columns[entry].model_dump(exclude_none=True, exclude={"from_"})
        return ListFormat.model_validate(values)


class EstimatorSettings(Section):
    k: Annotated[int | Literal["auto"], count_or(10**9, "auto")] = "auto"
    neighbors: Literal["frequency", "id"] = "frequency"
    aggregate: Literal["mean", "median", "max"] = "mean"

    @model_validator(mode="after")
    def _neighbors_by_id_need_a_fixed_k(self) -> Self:
        if self.neighbors == "id" and self.k == "auto":
            raise ValueError("'neighbors: id' needs a fixed k, such as 100")
        return self


class RankSettings(SampleSettings, ColumnSettings, EstimatorSettings):
    """What it takes to rank a DataFrame."""

    folds: int | None = Field(None, ge=2, le=MAX_FOLDS)

    @model_validator(mode="after")
    def _folds_would_mix_times(self) -> Self:
        if self.folds and self.time_column:
            raise ValueError("give only one of folds and time: folds would learn from the future")
        return self


class RankConfig(RankSettings, InputSettings):
    """The `rank` section: the settings, and where to read, run and write."""

    out: str = Field(min_length=1)
    methods: Annotated[tuple[str, ...], CommaSeparated] = ()
    base_score: Entries = ()
    feeder: Literal["auto", "direct", "spark"] = "auto"
    master: str | None = None
    history: str | None = None


class InspectConfig(InputSettings):
    write_config: str | None = None
    master: str | None = None


class DemoConfig(Section):
    out: str = "runs/demo"
    rows: int = Field(200_000, ge=10_000, le=MAX_SAMPLE_ROWS)
    features: int = Field(40, ge=8, le=10_000)
    seed: NonNegativeInt = 0
