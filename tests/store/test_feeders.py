import numpy as np
import pyarrow as pa
import pytest
from chispa import assert_df_equality

from lofar_spark import rank_features
from lofar_spark.scan.spark_reader import SCAN_WIDTH
from tests.ranked_runs import assert_same_ranking, in_files, small_logs, with_columns, written

LOGS = with_columns(small_logs(), w=np.random.default_rng(0).uniform(0.5, 2, 3000))


@pytest.fixture
def ranking_frame(spark):
    return lambda run: spark.read.parquet(f"{run.path}/rankings/lofar.parquet").drop("seconds")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sample": 1200, "label": ["click", "dear=if(noise < 30, price > 0.5, null)"]},
        {"key": "event", "sample": 2000, "weight": "w", "where": "noise > 3"},
        {"key": "noise", "time": "event"},
    ],
)
def test_both_feeders_give_the_same_ranking(ranked, ranking_frame, tmp_path, settings):
    logs = in_files(LOGS, tmp_path / "logs", 3)
    direct, through_spark = (ranked(logs, feeder=f, **settings) for f in ("auto", "spark"))
    assert [run.record["feeder"]["name"] for run in (direct, through_spark)] == ["direct", "spark"]
    assert_df_equality(ranking_frame(direct), ranking_frame(through_spark))


@pytest.mark.slow
def test_files_too_wide_for_one_scan_rank_the_same_through_spark(ranked, tmp_path):
    columns = {f"f{n}": LOGS["noise"].to_numpy() % (n + 2) for n in range(2 * SCAN_WIDTH)}
    logs = in_files(with_columns(LOGS, **columns), tmp_path / "logs", 2)
    runs = (ranked(logs, feeder=f, key="noise", sample=2000) for f in ("direct", "spark"))
    assert_same_ranking(*runs)


def test_with_a_key_neither_files_nor_row_order_matter(ranked, tmp_path):
    narrow_key = with_columns(LOGS, event=LOGS["event"].cast(pa.int32())).sort_by("click")
    layouts = in_files(LOGS, tmp_path / "one", 1), in_files(narrow_key, tmp_path / "many", 200)
    assert_same_ranking(*(ranked(logs, key="event", sample=2500) for logs in layouts))


def test_the_order_and_the_choice_of_features_change_no_score(ranked, ranking_frame, tmp_path):
    logs = written(LOGS, tmp_path / "logs.parquet")
    backwards = written(LOGS.select(LOGS.column_names[::-1]), tmp_path / "backwards.parquet")
    run = ranked(logs, features="strong,tags,weak")
    assert_df_equality(
        ranking_frame(run), ranking_frame(ranked(backwards, features="weak,tags,strong"))
    )
    assert ranked(logs, features="tags").scores() == {"tags": run.scores()["tags"]}


@pytest.mark.parametrize("settings", [{}, {"key": "event", "sample": 2000}])
@pytest.mark.slow
def test_a_dataframe_ranks_the_same_under_any_partitioning(spark, tmp_path, settings):
    frame = spark.read.parquet(str(written(LOGS, tmp_path / "logs.parquet")))
    shuffled = frame.repartition(7, "noise").select(frame.columns[::-1])
    one, other = (rank_features(df, label="click", **settings) for df in (frame, shuffled))
    assert_df_equality(one.drop("seconds"), other.drop("seconds"))


def test_with_a_key_a_dataframe_ranks_as_its_files_do(spark, ranked, ranking_frame, tmp_path):
    logs = written(LOGS, tmp_path / "logs.parquet")
    found = rank_features(spark.read.parquet(str(logs)), label="click", key="event").drop("seconds")
    assert_df_equality(found, ranking_frame(ranked(logs, key="event")), ignore_nullable=True)
