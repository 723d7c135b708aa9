"""Real logs, and files that other projects wrote to test readers with."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from lofar_spark.config.rank import InspectConfig
from lofar_spark.ranking.inspection import inspect_input
from tests.ranked_runs import with_columns, written

PARQUET_ROWS = {
    "list_columns": 3,
    "null_list": 1,
    "old_list_structure": 1,
    "repeated_primitive_no_list": 4,
    "nested_lists.snappy": 3,
    "nullable.impala": 7,
    "nonnullable.impala": 1,
    "alltypes_plain": 8,
    "alltypes_tiny_pages": 7300,
    "datapage_v2.snappy": 5,
    "delta_encoding_optional_column": 100,
    "lz4_raw_compressed": 4,
}


@pytest.mark.parametrize(("name", "rows"), PARQUET_ROWS.items())
def test_every_kind_of_parquet_file_is_read(spark, shared_data, name, rows):
    file = shared_data / "formats" / "parquet" / f"{name}.parquet"
    found = inspect_input(InspectConfig(input=str(file)))
    assert found.rows_seen == rows
    assert list(found.previews) == pq.read_schema(file).names


@pytest.mark.slow
def test_kuairand_with_only_a_label_sets_the_other_outcomes_aside(ranked, shared_data):
    run = ranked(shared_data / "kuairand_pure.parquet", label="is_click")
    outcomes = "is_like is_follow is_comment is_forward is_hate is_profile_enter long_view"
    assert set(run.record["audit"]["doubts"]) == set(outcomes.split())
    assert {"video_id", "author_id", "tab"} <= set(run.of().index[:6])


def test_avazu_ranks_with_only_a_label(ranked, shared_data):
    run = ranked(shared_data / "avazu_20k.csv")
    assert len(run.scores()) == 22
    assert run.record["config"]["time"] == "hour"
    assert run.flags("id") == {"row_id", "no_signal"}
    assert run.of().loc["id", "vocabulary"] == run.record["labels"][0]["rows"]["fit"]


@pytest.mark.slow
def test_criteo_scores_the_same_as_text_and_as_parquet(ranked, shared_data, tmp_path):
    table = pq.read_table(shared_data / "criteo_10k.parquet")
    part = np.array(["train", "train", "train", "test"])[np.arange(len(table)) % 4]
    lines = (shared_data / "criteo_10k.tsv").read_text().splitlines()
    (tmp_path / "x.tsv").write_text(
        "".join(f"{a}\t{b}\n" for a, b in zip(lines, part, strict=True))
    )
    names = [*table.column_names, "part"]
    settings = {"label": "label", "split": "part", "dense": "I*"}
    as_text = ranked(tmp_path / "x.tsv", column_names=names, **settings)
    as_parquet = ranked(written(with_columns(table, part=part), tmp_path / "x.parquet"), **settings)
    assert len(as_text.scores()) == 26
    pd.testing.assert_frame_equal(as_text.ranking(), as_parquet.ranking(), check_exact=True)


def test_inspect_finds_the_outcomes_and_the_time_of_kuairand(spark, shared_data):
    found = inspect_input(InspectConfig(input=str(shared_data / "kuairand_pure.parquet")))
    assert {"is_click", "long_view", "is_like", "is_profile_enter"} <= set(found.guessed("outcome"))
    assert "is_video_author" not in found.guessed("outcome")
    assert found.guessed("time")[0] == "time_ms"
