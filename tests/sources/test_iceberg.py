"""A real Iceberg table, with an overwrite and deletes, on a Spark that has Iceberg's jar."""

import sys

import pytest

from lofar_spark.spark.session import iceberg_package
from tests.production.processes import BIN, completed, environment
from tests.ranked_runs import Run, assert_same_ranking, small_logs, written

pytestmark = pytest.mark.skipif(
    not iceberg_package(), reason="Iceberg has no jar for this Spark: `make test-oldest` runs it"
)

WRITER = """
from pyspark.sql import SparkSession
from lofar_spark import Run

spark = SparkSession.builder.getOrCreate()
spark.sql('''CREATE TABLE lake.ads.logs USING iceberg
    TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')
    AS SELECT * FROM parquet.`{0}/old.parquet`''')
spark.sql("INSERT OVERWRITE lake.ads.logs SELECT * FROM parquet.`{0}/new.parquet`")
spark.sql("DELETE FROM lake.ads.logs WHERE noise < 10")
assert spark.table("lake.ads.logs.delete_files").count()

settings = dict(label="click", key="event", out="{0}/by-name")
Run.rank("lake.ads.logs", features="strong", **settings)
spark.sql("DELETE FROM lake.ads.logs WHERE noise < 20")
Run.rank("lake.ads.logs", **settings)
"""


def test_a_table_is_read_at_one_snapshot_by_its_name_and_by_its_path(ranked, tmp_path):
    written(small_logs(seed=1), tmp_path / "old.parquet")
    new = written(small_logs(), tmp_path / "new.parquet")
    settings = {
        "spark.jars.packages": iceberg_package(),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": tmp_path / "lake",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
    }
    arguments = "".join(f"--conf {key}={value} " for key, value in settings.items())
    env = environment(
        PYSPARK_SUBMIT_ARGS=f"{arguments}pyspark-shell", PYSPARK_PYTHON=sys.executable
    )
    completed([sys.executable, "-c", WRITER.format(tmp_path)], tmp_path / "log", env)
    by_name, clean = Run(tmp_path / "by-name"), ranked(new, key="event", where="noise >= 10")
    assert_same_ranking(by_name, clean)

    rank = [BIN / "lofar", "rank", tmp_path / "lake/ads/logs", "--label=click", "--key=event"]
    snapshot = by_name.record["input"]["version"]
    completed([*rank, "--table-version", snapshot, "--out", tmp_path / "then"], tmp_path / "log")
    assert_same_ranking(Run(tmp_path / "then"), clean)

    latest = max((tmp_path / "lake/ads/logs/metadata").glob("v*.metadata.json"))
    rows = sum(value >= 20 for value in small_logs()["noise"].to_pylist())
    assert f"first {rows:,} rows" in completed([BIN / "lofar", "inspect", latest], tmp_path / "log")
