"""Ranks the features of a DataFrame, with no run folder."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from lofar_spark.config.file import validated
from lofar_spark.config.rank import RankSettings
from lofar_spark.progress import log
from lofar_spark.ranking import diagnostics
from lofar_spark.ranking.methods import lofar
from lofar_spark.ranking.plan import Plan, make_plan
from lofar_spark.ranking.scoring import score_features
from lofar_spark.runs.rankings import Provenance, Ranking
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sources.inputs import frame_source
from lofar_spark.spark.failures import explained
from lofar_spark.store.feeders import SparkFeeder


def rank_features(df: DataFrame, label: str | Sequence[str], **settings: Any) -> DataFrame:
    """Ranks each ID or ID-list column by how well it alone predicts the label.

    `label` is a column or `NAME=<SQL expression>`, or a list of them. The settings are those of
    `lofar rank`: `features`, `exclude`, `dense`, `tables`, `list_separator`, `list_cap`, `where`,
    `key`, `weight`, `time`, `group`, `split`, `sample`, `seed`, `shares`, `folds`, `k`, `neighbors`
    and `aggregate`.

    The result has a row for each label and feature, as `rankings/lofar.parquet` does. Warnings go
    to the `lofar` logger, and bad input raises `InputError`. `df` is read three times, and must
    give the same rows each time.
    """
    table = rank_frame(df, {"label": label, **settings})[0].table
    rows = [tuple(row.values()) for row in table.to_pylist()]
    return df.sparkSession.createDataFrame(rows, from_arrow_schema(table.schema))


def rank_frame(df: DataFrame, values: dict[str, Any]) -> tuple[Ranking, Plan]:
    settings = validated(RankSettings, values, "rank_features")
    with explained():
        source = frame_source(df, "the input is a DataFrame").where(settings.where)
        plan = make_plan(source, settings)
        sample = plan.checked_sample(settings)
        labels = diagnostics.summarize_labels(sample, plan.keys)
        feeder = SparkFeeder(plan.keys, plan.fields, SampleRef(sample))
        scores = score_features(feeder, feeder.sample, plan.columns.features, settings)

    ranking = lofar(Provenance(method="lofar"), [label.name for label in labels], scores.by_feature)
    for warning in (
        *diagnostics.ranking_warnings(ranking, scores.by_feature, sample, plan.keys),
        *plan.warnings(settings),
        *diagnostics.sample_warnings(sample, labels, settings.folds),
        *(f"Feature {name!r} failed: {error}" for name, error in scores.failed.items()),
    ):
        log.warning("%s", warning)
    return ranking, plan
