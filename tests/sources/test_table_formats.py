"""A table's folder holds old and uncommitted files, which are never ranked."""

import json
import shutil

import pytest

from lofar_spark.config.rank import InputSettings
from lofar_spark.errors import InputError, LofarError
from lofar_spark.sources.hadoop_files import marker_through_spark, read_through_spark
from lofar_spark.sources.listing import Listing, list_input
from lofar_spark.sources.tables.markers import refuse_part_of_table
from lofar_spark.spark.session import iceberg_package
from lofar_spark.storage import Location
from tests.ranked_runs import assert_same_ranking, in_files, small_logs, with_columns, written

MARKERS = {
    "Delta table": "_delta_log/00000000000000000000.json",
    "Iceberg table": "metadata/00001-a.metadata.json",
    "Hudi table": ".hoodie/hoodie.properties",
    "Paimon table": "schema/schema-0",
    "streaming sink": "_spark_metadata/0",
}


def table_of(kind, folder):
    marker = folder / MARKERS[kind]
    marker.parent.mkdir(parents=True)
    marker.write_text("v1")
    return written(small_logs(), folder / "day=1" / "part.parquet")


@pytest.mark.parametrize("kind", MARKERS)
def test_a_part_of_a_table_or_a_folder_of_tables_is_refused_by_name(spark, ranked, tmp_path, kind):
    table = tmp_path / "tables" / "ads"
    file = table_of(kind, table)
    for part in (file, file.parent, table / "day=*", table.parent):
        with pytest.raises(InputError, match=f"files of the {kind}"):
            ranked(part)
    for part in (file.parent, table.parent):
        with pytest.raises(InputError, match=f"files of the {kind}"):
            marker_through_spark(spark, Location.parse(part))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("Hudi table", "(?s)Hudi table.*Register it in the catalog"),
        ("Iceberg table", "only its catalog knows"),
    ],
)
def test_a_table_whose_live_files_are_unknown_is_refused(ranked, tmp_path, kind, message):
    table_of(kind, tmp_path / "ads")
    with pytest.raises(InputError, match=message):
        ranked(tmp_path / "ads")


def test_a_spark_without_iceberg_says_what_it_needs(ranked, tmp_path):
    table_of("Iceberg table", tmp_path / "ads")
    with pytest.raises(LofarError, match=iceberg_package() or r"exists for Spark 3\.5"):
        ranked(tmp_path / "ads" / MARKERS["Iceberg table"])


@pytest.mark.slow
def test_a_streaming_sink_gives_its_committed_rows(spark, ranked, tmp_path):
    table = with_columns(small_logs(), day=["a b", "é"] * 1500)
    arrivals, sink = in_files(table, tmp_path / "arrivals", 4), tmp_path / "sink"
    schema = spark.read.parquet(str(arrivals)).schema
    stream = spark.readStream.load(str(arrivals), "parquet", schema, maxFilesPerTrigger=1)
    interval = "spark.sql.streaming.fileSink.log.compactInterval"
    spark.conf.set(interval, 3)
    writer = stream.writeStream.partitionBy("day").trigger(availableNow=True)
    writer.start(
        str(sink), "parquet", checkpointLocation=str(tmp_path / "state")
    ).awaitTermination()
    spark.conf.unset(interval)
    assert (sink / "_spark_metadata" / "2.compact").exists()
    (sink / "_spark_metadata" / "0").unlink()
    written(small_logs(seed=1), sink / "day=é" / "part-00000-orphan.parquet")

    run = ranked(shutil.move(sink, tmp_path / "moved"), key="event")
    assert run.record["input_rows"] == 3000
    assert_same_ranking(run, ranked(arrivals, key="event"))


@pytest.mark.parametrize(
    ("url", "above"),
    [
        ("/logs/day=1/x.parquet", ["/logs/day=1", "/logs"]),
        ("hdfs:///logs/x.parquet", ["hdfs:///logs"]),
        ("dbfs:/logs/x.parquet", ["dbfs:///logs"]),
        ("hdfs://host:8020/logs/x.parquet", ["hdfs://host:8020/logs", "hdfs://host:8020"]),
        ("s3://bucket/x.parquet", ["s3://bucket"]),
        ("s3://bucket", []),
    ],
)
def test_the_search_for_a_table_stays_in_the_file_system(url, above):
    location, searched = Location.parse(url), {}
    refuse_part_of_table(location, location, lambda _, folder: searched.setdefault(folder.url))
    assert list(searched) == above


def test_the_columns_that_hudi_adds_are_no_features(ranked, tmp_path):
    logs = small_logs()
    logs = with_columns(logs, _hoodie_commit_time=[f"2026{row % 3}" for row in range(len(logs))])
    columns = ranked(written(logs, tmp_path / "logs.parquet")).record["columns"]
    assert "Hudi" in columns["skipped"]["_hoodie_commit_time"]


def databricks_folder(folder):
    """The rows of one committed write, among a task's second attempt and two other writes."""
    names = {
        "part-0-tid-11-a-0-c000.parquet": 1,  # Overwritten by write 22.
        "part-0-tid-22-b-0-c000.parquet": 0,
        "part-0-tid-22-b-1-c000.parquet": 0,  # The task ran twice.
        "part-0-tid-33-c-0-c000.parquet": 2,  # Its job is still running, or has failed.
    }
    for name, seed in names.items():
        written(small_logs(seed=seed), folder / "day=1" / name)
    old, live, *_ = names
    commits = {11: {"added": [old], "removed": []}, 22: {"added": [live], "removed": [old]}}
    for write, commit in commits.items():
        (folder / "day=1" / f"_committed_{write}").write_text(json.dumps(commit))
    for write in (11, 22, 33):
        (folder / "day=1" / f"_started_{write}").touch()
    return f"day=1/{live}"


def test_only_the_files_that_databricks_committed_are_read(tmp_path):
    live = databricks_folder(tmp_path)
    for input in (tmp_path, tmp_path / "*" / "*.parquet"):
        assert list(list_input(InputSettings(input=str(input))).files) == [live]
    # Once a write's markers have been vacuumed, all its files count.
    (tmp_path / "day=1" / "_started_33").unlink()
    assert len(list_input(InputSettings(input=str(tmp_path))).files) == 2


def test_only_databricks_own_spark_is_left_to_read_such_a_folder(spark, tmp_path, monkeypatch):
    databricks_folder(tmp_path / "a b")
    root = Location.parse(tmp_path / "a b")
    listing = Listing(root.url, "parquet", root, spark_only=True)
    assert read_through_spark(spark, listing, False) is None
    with monkeypatch.context() as patch:
        patch.setattr(Location, "is_reachable", False)
        with pytest.raises(InputError, match="only its own Spark knows"):
            read_through_spark(spark, listing, False)
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    assert read_through_spark(spark, listing, False) is not None
