from contextlib import ExitStack

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from lofar_spark.config.rank import InspectConfig
from lofar_spark.errors import InputError
from lofar_spark.ranking.inspection import inspect_input
from tests.production.processes import BIN, started
from tests.ranked_runs import assert_same_ranking, small_logs, with_columns, written

pytestmark = [pytest.mark.slow, pytest.mark.delta]

LIVE_ROWS = {
    "table-with-dv-small": 8,
    "with-short-dv": 7,
    "dv-partitioned-with-checkpoint": 35,
    "dv-with-columnmapping": 35,
    "table-with-columnmapping-mode-name": 6,
    "table-with-columnmapping-mode-id": 6,
    "data-reader-array-primitives": 10,
    "basic-with-inserts-deletes-checkpoint": 41,
}


@pytest.fixture
def logs(tmp_path):
    table = small_logs()
    days = [f"day {event % 3}/é" for event in range(len(table))]
    return written(with_columns(table, day=days), tmp_path / "logs.parquet")


@pytest.fixture
def delta_table(spark, logs, tmp_path):
    def make(**properties):
        writer = spark.read.parquet(str(logs)).write.format("delta").partitionBy("day")
        writer.options(**properties).save(str(tmp_path / "my table"))
        return tmp_path / "my table"

    return make


@pytest.mark.parametrize(("name", "rows"), LIVE_ROWS.items())
def test_every_kind_of_delta_table_gives_its_live_rows(spark, shared_data, name, rows):
    table = shared_data / "formats" / "delta" / name
    assert inspect_input(InspectConfig(input=str(table))).rows_seen == rows


@pytest.mark.parametrize(
    ("properties", "feeder"),
    [
        ({}, "direct"),
        ({"delta.enableDeletionVectors": "true"}, "spark"),
        ({"delta.columnMapping.mode": "name"}, "spark"),
    ],
)
def test_deleted_rows_are_not_ranked(spark, ranked, logs, delta_table, properties, feeder):
    table = delta_table(**properties)
    spark.sql(f"DELETE FROM delta.`{table}` WHERE noise < 10")
    run = ranked(table, key="event")
    assert run.record["feeder"]["name"] == feeder
    assert_same_ranking(run, ranked(logs, key="event", where="noise >= 10"))


def test_a_plain_table_is_sampled_by_row_group_and_another_is_refused(spark, ranked, delta_table):
    table, settings = delta_table(), {"sample_by": "row_group", "sample": 1500}
    run = ranked(table, **settings)
    assert (len(run.sample), len(run.sample.facts.files)) == (1500, 2)
    assert_same_ranking(run, ranked(table, feeder="spark", **settings))
    spark.sql(f"ALTER TABLE delta.`{table}` SET TBLPROPERTIES (delta.enableDeletionVectors = true)")
    with pytest.raises(InputError, match=r"needs plain Parquet files, but .* deletion vectors"):
        ranked(table, **settings)


def test_a_run_keeps_its_version_while_the_table_moves_on(spark, lofar, ranked, delta_table):
    table = delta_table()
    run = ranked(table, features="strong")
    spark.sql(f"DELETE FROM delta.`{table}` WHERE strong < 10")

    run = ranked(table, out=run.path, features="strong,weak")
    assert (run.record["input"]["version"], run.counts["reused"]) == (0, 1)
    assert_same_ranking(run, ranked(table, table_version=0, features="strong,weak", feeder="spark"))
    assert lofar("prepare", run.path).status == 0
    with pytest.raises(InputError, match="table_version was 0, and is now 1"):
        ranked(table, out=run.path, table_version=1)
    with pytest.raises(InputError, match="no version 7"):
        ranked(table, table_version=7)


def test_an_old_version_is_read_by_the_features_that_it_had(spark, ranked, logs, delta_table):
    table = delta_table(**{"delta.enableDeletionVectors": "true"})
    spark.sql(f"DELETE FROM delta.`{table}` WHERE noise < 10")
    spark.sql(f"ALTER TABLE delta.`{table}` DROP FEATURE deletionVectors")
    old, new = ranked(table, key="event", table_version=1), ranked(table, key="event")
    assert [run.record["feeder"]["name"] for run in (old, new)] == ["spark", "direct"]
    assert_same_ranking(old, new)
    assert_same_ranking(old, ranked(logs, key="event", where="noise >= 10"))


def test_a_change_data_feed_is_no_obstacle(spark, ranked, logs, delta_table):
    table = delta_table(**{"delta.enableChangeDataFeed": "true"})
    spark.sql(f"DELETE FROM delta.`{table}` WHERE noise < 10")
    run = ranked(table, key="event")
    assert run.record["feeder"]["name"] == "direct"
    assert_same_ranking(run, ranked(logs, key="event", where="noise >= 10"))


def test_a_table_that_delta_rs_has_deleted_from_is_ranked(ranked, tmp_path):
    """It writes the rows that remain as string views. `_metadata` is also a name of Spark's."""
    table = small_logs()
    table = with_columns(
        table, tags=table["tags"].cast(pa.list_(pa.string())), _metadata=table["strong"]
    )
    write_deltalake(tmp_path / "table", table)
    DeltaTable(tmp_path / "table").delete("noise < 10")
    clean = ranked(written(table, tmp_path / "clean.parquet"), key="event", where="noise >= 10")
    assert_same_ranking(ranked(tmp_path / "table", key="event"), clean)


def test_where_never_opens_the_partitions_that_it_leaves_out(ranked, delta_table):
    table = delta_table()
    spoiled = list(table.glob("day=day*2%*/*.parquet")) + list(table.glob("day=day*1%*/*.parquet"))
    assert len(spoiled) == 2
    for file in spoiled:
        file.write_bytes(b"spoiled")
    run = ranked(table, where="day = 'day 0/é'")
    assert (run.record["input_rows"], run.record["status"]) == (1000, "done")


def test_a_table_is_found_by_its_name_in_the_catalog(spark, ranked, delta_table):
    table = delta_table()
    spark.sql(f"CREATE TABLE default.delta_logs USING delta LOCATION '{table}'")
    run = ranked("default.delta_logs")
    assert (run.record["input"]["format"], run.record["feeder"]["name"]) == ("delta", "direct")
    assert_same_ranking(run, ranked(table))
    assert_same_ranking(ranked("default.delta_logs", run.path, k=7), ranked(table, k=7))


def test_a_delta_folder_is_never_read_as_bare_parquet(ranked, delta_table):
    table = delta_table()
    file = next(table.glob("day=*/*.parquet"))
    for part in (file, file.parent, table / "*" / "*.parquet", table.parent):
        with pytest.raises(InputError, match="files of the Delta table"):
            ranked(part, out=table.parent.with_name("elsewhere"), format="parquet")


def history_of(frame):
    rows = frame.toPandas().query("method == 'lofar'")
    return {run: dict(zip(g["feature"], g["score"], strict=True)) for run, g in rows.groupby("run")}


def test_a_retry_replaces_its_own_history_rows_and_no_others(spark, ranked, logs):
    history = "default.history"
    first = ranked(logs, history=history)
    second = ranked(logs, history=history, seed=1)
    second = ranked(logs, out=second.path, history=history, seed=1, features="weak,tags", k=4)
    table = spark.table(history)
    assert history_of(table) == {str(run.path): run.scores() for run in (first, second)}
    assert table.count() == 2 * (6 + 2)
    assert set(table.toPandas()["format_version"]) == {3}


def test_history_refuses_a_table_that_holds_something_else(ranked, logs, delta_table):
    with pytest.raises(InputError, match="not a table of rankings"):
        ranked(logs, history=str(delta_table()))


def test_two_runs_at_once_both_land_in_a_new_history(spark, logs, tmp_path):
    runs, history = [tmp_path / "one", tmp_path / "two"], tmp_path / "history"
    command = [
        BIN / "lofar",
        "rank",
        logs,
        "--label=click",
        "--methods=lofar,coverage",
        "--history",
        history,
    ]
    with ExitStack() as stack:
        drivers = [
            stack.enter_context(started([*command, "--out", run], run.with_suffix(".log")))
            for run in runs
        ]
        for run, driver in zip(runs, drivers, strict=True):
            assert driver.wait(600) == 0, run.with_suffix(".log").read_text()
    rows = spark.read.format("delta").load(str(history)).toPandas()
    assert rows["run"].value_counts().to_dict() == {str(run): 12 for run in runs}
