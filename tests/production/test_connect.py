import json
import sys

import pytest

from tests.production.processes import completed, environment
from tests.ranked_runs import small_logs, written

pytestmark = pytest.mark.slow

CLIENT = """
import json, sys
from pyspark.sql import SparkSession
from lofar_spark import InputError, LoFarSelector, rank_features

spark = (
    SparkSession.builder.remote("local[2]")
    .config("spark.connect.grpc.binding.address", "127.0.0.1")
    .config("spark.sql.shuffle.partitions", "2")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
frame = spark.read.parquet(sys.argv[1])
ranking = rank_features(frame, label="click", key="event", sample=2000, where="noise > 1")
found = {
    "session": type(spark).__module__,
    "scores": {row.feature: row.score for row in ranking.collect()},
    "kept": LoFarSelector(labelCol="click", budget=1).fit(frame).transform(frame).columns,
}
try:
    rank_features(frame, label="y=nothing > 0")
except InputError as error:
    found["error"] = str(error)
json.dump(found, open("found.json", "w"))
spark.stop()
"""


def test_spark_connect_gives_the_ranking_of_a_classic_session(ranked, tmp_path):
    logs = written(small_logs(), tmp_path / "logs.parquet")
    env = environment(PYSPARK_PYTHON=sys.executable)
    completed([sys.executable, "-c", CLIENT, logs], tmp_path / "log", env)
    found = json.loads((tmp_path / "found.json").read_text())
    assert "connect" in found["session"]
    classic = ranked(logs, key="event", sample=2000, where="noise > 1")
    assert found["scores"] == classic.scores()
    assert found["kept"] == ["click", "strong", "price"]
    assert "label 'y' cannot be computed" in found["error"]
