"""Ranks the features of a DataFrame, by the same job as `lofar rank`."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from tempfile import mkdtemp
from typing import Any, Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from typing_extensions import TypedDict, Unpack

from lofar_spark.config.file import validated
from lofar_spark.config.rank import RankConfig
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.ranking.job import Outcome, ranked_frame
from lofar_spark.ranking.methods import METHODS
from lofar_spark.runs.rankings import Ranking
from lofar_spark.sources.listing import DATAFRAME
from lofar_spark.spark.folders import shared_scratch, shares_our_disk
from lofar_spark.storage import Location

Names = str | Sequence[str]
Folder = str | os.PathLike[str]

_NAME_A_FOLDER = "Name one with out=, or give Spark a checkpoint directory on shared storage."


class RankOptions(TypedDict, total=False):
    """The flags of `lofar rank` that apply to a DataFrame."""

    features: Names
    exclude: Names
    dense: Names
    tables: Folder | Sequence[Table] | None
    list_separator: str | None
    list_cap: int | None
    padding: int | str | None
    columns: Mapping[str, Mapping[str, object]]
    trust: Names
    segment: Names
    where: str | None
    key: str | None
    weight: str | None
    time: str | None
    time_format: str | None
    refresh: str | None
    label_delay: str | None
    group: str | None
    split: str | None
    sample: int | Literal["all"]
    sample_by: Literal["row", "row_group"]
    learn_from: int | Literal["all", "sample"] | None
    held_out: int | None
    seed: int
    shares: Mapping[str, float]
    folds: int | None
    k: int | Literal["auto"]
    neighbors: Literal["frequency", "id"]
    aggregate: Literal["mean", "median", "max"]
    base_score: Names


def rank_features(
    df: DataFrame,
    label: Names,
    *,
    method: str = "lofar",
    out: Folder | None = None,
    **settings: Unpack[RankOptions],
) -> DataFrame:
    """Ranks each ID or ID-list column by `lofar`, `joint`, `coverage` or `incremental`.

    `label` is a column or `NAME=<SQL expression>`, or a list of them. The result has a row for each
    label and feature, as `rankings/<method>.parquet` does. Warnings go to the `lofar` logger, and
    bad input raises `InputError`. `df` is read several times, and must always give the same rows.

    `out` keeps the run in that folder, which the executors must share.
    """
    with ranked_by(df, method, out, {"label": label, **settings}) as (ranking, _):
        rows = [tuple(row.values()) for row in ranking.table.to_pylist()]
    return df.sparkSession.createDataFrame(rows, from_arrow_schema(ranking.table.schema))


@dataclass(frozen=True)
class Workplace:
    """The folder of a run on a DataFrame. One that is not kept has to be deleted by its user."""

    folder: Location
    is_kept: bool
    is_shared: bool

    @classmethod
    def of(cls, spark: SparkSession | None, out: Folder | None) -> "Workplace":
        if out is not None:
            return cls(Location.parse(out), is_kept=True, is_shared=True)
        is_shared = spark is None or shares_our_disk(spark)
        if spark and not is_shared and (scratch := shared_scratch(spark)):
            return cls(scratch, is_kept=False, is_shared=True)
        return cls(Location.parse(mkdtemp(prefix="lofar-")), is_kept=False, is_shared=is_shared)

    def clear(self) -> None:
        if not self.is_kept:
            self.folder.delete()


@contextmanager
def ranked_by(
    df: DataFrame, method: str | None, out: Folder | None, values: Mapping[str, Any]
) -> Iterator[tuple[Ranking, Outcome]]:
    """The ranking, for as long as its folder lasts. If the method failed, its error is raised."""
    place = Workplace.of(df.sparkSession, out)
    given = {"input": DATAFRAME, "out": str(place.folder), "methods": [method] if method else []}
    try:
        with ranked_at(
            df, place, validated(RankConfig, {**values, **given}, "rank_features")
        ) as outcome:
            method = method or outcome.record.config.methods[0]
            if method in outcome.failed_methods:
                raise outcome.failed_methods[method]
            log_warnings(outcome)
            yield outcome.context.run.read_ranking(method), outcome
    finally:
        place.clear()


def ranked_at(
    df: DataFrame, place: Workplace, config: RankConfig
) -> AbstractContextManager[Outcome]:
    """A search leaves arrays for its tasks, so with no folder that they share, `lofar` ranks."""
    if not place.is_shared:
        searches = any(METHODS[name].is_search for name in config.methods if name in METHODS)
        if searches or config.base_score:
            raise InputError(
                f"a joint ranking needs a folder that the executors share.\n{_NAME_A_FOLDER}"
            )
        if not config.methods:
            log.warning(
                "The executors share no folder with the driver, so the features are ranked by "
                "lofar, each alone. That underrates histories, and overrates copies. %s",
                _NAME_A_FOLDER,
            )
        config = config.model_copy(update={"methods": config.methods or ("lofar", "coverage")})
    return ranked_frame(df, config, place.is_kept, place.is_shared)


def log_warnings(outcome: Outcome, but: Container[str] = ()) -> None:
    for warning in outcome.record.warnings:
        if warning not in but:
            log.warning("%s", warning)
    for name, error in outcome.scores.failed.items():
        log.warning("Feature %r failed, and is tried again on a rerun: %s", name, error)
