"""The paper's stages, word for word: explode in Spark, shuffle by feature, estimate in pandas."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks.peers.assignment import CORES, FIT, PLACEHOLDER, SCORE, Assignment
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lofar.neighbors import pooled_by_frequency
from lofar_spark.estimator.lofar.rates import backed_off_rates
from lofar_spark.metrics import Outcomes
from lofar_spark.spark.session import Needs, spark_session


def scored(ks: list[int], base_rate: float, group: pd.DataFrame) -> pd.DataFrame:
    feature = group["feature"].iloc[0]
    codes, ids = pd.factorize(group["id"])
    group = group.assign(code=codes)
    fit, held_out = (group[group["role"] == role] for role in (FIT, SCORE))
    n, p = (np.bincount(rows["code"], minlength=len(ids)) for rows in (fit, fit[fit["y"] == 1]))
    counts, k = IdCounts.plain(n, p), ks[feature]
    rates = backed_off_rates(counts, pooled_by_frequency(counts, k), k, counts.prior)
    rows = (
        held_out[["row", "y"]].assign(q=rates[held_out["code"]]).groupby("row", sort=False).mean()
    )

    outcomes = Outcomes(rows["y"].to_numpy() == 1, np.ones(len(rows)))
    gains = outcomes.losses(base_rate) - outcomes.losses(rows["q"].to_numpy())
    return pd.DataFrame({"feature": [feature], "score": [gains.mean() / outcomes.entropy]})


def scores(rows: DataFrame, ks: dict[str, int], base_rate: float) -> dict[str, float]:
    names = list(ks)
    lists = rows.select("row", "role", "y", F.posexplode(F.array(*names)).alias("feature", "ids"))
    occurrences = lists.select("feature", "row", "role", "y", F.explode_outer("ids").alias("id"))
    groups = occurrences.fillna(PLACEHOLDER).groupBy("feature")
    estimate = partial(scored, list(ks.values()), base_rate)
    found = groups.applyInPandas(lambda group: estimate(group), "feature int, score double")
    return {names[feature]: score for feature, score in found.collect()}


def main(assignment: Assignment) -> None:
    with spark_session(f"local[{CORES}]", Needs()) as spark:
        split = spark.read.parquet(assignment.split).where(F.col("role") <= SCORE)
        base_rate = split.where(F.col("role") == FIT).agg(F.avg("y")).collect()[0][0]
        names = F.array(*(F.lit(Path(file).name) for file in assignment.files))
        file = F.array_position(names, F.col("_metadata.file_name")) - 1
        row = F.shiftleft(F.col("file").cast("long"), 32) + F.col("position")
        rows = (
            spark.read.parquet(*assignment.files)
            .select("*", file.alias("file"), F.col("_metadata.row_index").alias("position"))
            .withColumn("row", row)
            .join(split.select(row.alias("row"), "role", "y").hint("broadcast"), "row")
        )
        # Only a warm Spark's time may be multiplied up to more features.
        scores(rows, dict(list(assignment.ks.items())[:CORES]), base_rate)
        assignment.answer_with(lambda: scores(rows, assignment.ks, base_rate))


if __name__ == "__main__":
    main(Assignment.from_arguments())
