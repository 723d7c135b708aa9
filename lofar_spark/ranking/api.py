"""Ranks the features of a DataFrame, by the same job as `lofar rank`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypedDict, Unpack

from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from lofar_spark.config.file import validated
from lofar_spark.config.rank import RankConfig
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.ranking.job import Outcome, rank_frame
from lofar_spark.ranking.methods import METHODS
from lofar_spark.runs.rankings import Ranking
from lofar_spark.sources.listing import DATAFRAME
from lofar_spark.spark.session import shares_our_disk

Names = str | Sequence[str]
Folder = str | os.PathLike[str]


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
    segment: Names
    where: str | None
    key: str | None
    weight: str | None
    time: str | None
    group: str | None
    split: str | None
    sample: int | Literal["all"]
    sample_by: Literal["row", "row_group"]
    learn_from: int | Literal["all", "sample"] | None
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

    `out` keeps the run in that folder. On a cluster, `joint` and learning from every row need it,
    on storage that the executors share.
    """
    with ranked_by(df, method, out, {"label": label, **settings}) as (ranking, _):
        rows = [tuple(row.values()) for row in ranking.table.to_pylist()]
    return df.sparkSession.createDataFrame(rows, from_arrow_schema(ranking.table.schema))


@contextmanager
def ranked_by(
    df: DataFrame, method: str, out: Folder | None, values: Mapping[str, Any]
) -> Iterator[tuple[Ranking, Outcome]]:
    """The ranking, for as long as its folder lasts. If the method failed, its error is raised."""
    with ExitStack() as stack:
        folder = out or stack.enter_context(TemporaryDirectory(prefix="lofar-"))
        outcome = rank_into(df, folder, out is not None, {**values, "methods": [method]})
        if method in outcome.failed_methods:
            raise outcome.failed_methods[method]
        yield outcome.context.run.read_ranking(method), outcome


def rank_into(df: DataFrame, folder: Folder, is_kept: bool, values: Mapping[str, Any]) -> Outcome:
    """A folder that is not kept is a temporary one, which only a local Spark's workers can see."""
    place = {"input": DATAFRAME, "out": os.fspath(folder)}
    config = validated(RankConfig, {**values, **place}, "rank_features")
    is_shared = is_kept or shares_our_disk(df.sparkSession)
    if not is_shared:
        searches = any(METHODS[name].is_search for name in config.methods if name in METHODS)
        if searches or config.base_score or config.learn_from not in (None, "sample"):
            raise InputError(
                "a joint ranking, and learning from every row, need a folder that the executors "
                "share.\nName one with out=, on a shared disk or in an object store."
            )
    settled = config if is_shared else config.model_copy(update={"learn_from": "sample"})
    outcome = rank_frame(df, settled, is_kept, is_shared)
    log_warnings(outcome)
    if not is_shared and config.learn_from is None and outcome.record.unread_rows:
        log.warning(
            "Only the sample was learned from, which underrates features with many IDs. To learn "
            "from every row, name a folder that the executors share with out=."
        )
    return outcome


def log_warnings(outcome: Outcome) -> None:
    for warning in outcome.record.warnings:
        log.warning("%s", warning)
    for name, error in outcome.scores.failed.items():
        log.warning("Feature %r failed, and is tried again on a rerun: %s", name, error)
