"""Settings of `lofar rank`: which rows, which columns, and how to estimate."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PlainValidator, model_validator

from lofar_spark.config.file import CommaSeparated, Entries, Section

MAX_SAMPLE_ROWS = 50_000_000


def _count_or(word: str, most: int) -> PlainValidator:
    def check(value: object) -> int | str:
        text = str(value).strip().lower().replace("_", "")
        if text == word:
            return word
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ValueError(f"should be {word!r}, or a whole number from 1 to {most:,}")
        return int(text)

    return PlainValidator(check)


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


class SampleSettings(Section):
    """All that makes the sample. A run folder is bound to these."""

    label: Entries = Field(min_length=1)
    where: str | None = None
    key: str | None = None
    weight: str | None = None
    time: str | None = None
    group: str | None = None
    split: str | None = None
    sample: Annotated[int | Literal["all"], _count_or("all", MAX_SAMPLE_ROWS)] = 1_000_000
    seed: NonNegativeInt = Field(0, lt=2**63)
    shares: Shares = Shares()

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if sum(column is not None for column in (self.time, self.group, self.split)) > 1:
            raise ValueError("give only one of time, group and split")
        return self


class ColumnSettings(Section):
    """Which columns are candidates, and how their values become ID lists."""

    features: Entries = ()
    exclude: Entries = ()
    dense: Entries = ()
    tables: str | None = None
    list_separator: str | None = Field(None, min_length=1)


class EstimatorSettings(Section):
    k: Annotated[int | Literal["auto"], _count_or("auto", 10**9)] = "auto"
    neighbors: Literal["frequency", "id"] = "frequency"
    aggregate: Literal["mean", "median", "max"] = "mean"

    @model_validator(mode="after")
    def _neighbors_by_id_need_a_fixed_k(self) -> Self:
        if self.neighbors == "id" and self.k == "auto":
            raise ValueError("'neighbors: id' needs a fixed k, such as 100")
        return self


class RankSettings(SampleSettings, ColumnSettings, EstimatorSettings):
    """What it takes to rank a DataFrame."""


class RankConfig(RankSettings):
    """The `rank` section: the settings, and where to read, run and write."""

    input: str = Field(min_length=1)
    out: str = Field(min_length=1)
    methods: Annotated[tuple[Literal["lofar", "coverage"], ...], CommaSeparated] = Field(
        ("lofar", "coverage"), min_length=1
    )
    feeder: Literal["auto", "direct", "spark"] = "auto"
    master: str | None = None
