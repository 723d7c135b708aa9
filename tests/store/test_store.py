import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.columns.recipes import Recipe
from lofar_spark.errors import InputError
from lofar_spark.ranking import setup
from lofar_spark.runs.sample import read_sample
from lofar_spark.sampling import readers
from lofar_spark.scan import arrow_reader, runner, tiles
from lofar_spark.scan.arrow_reader import ArrowReader, Span
from lofar_spark.scan.batches import ROW
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import DataFile
from lofar_spark.storage import Location
from tests.ranked_runs import (
    assert_same_ranking,
    damage_column,
    in_files,
    small_logs,
    with_columns,
    written,
)

LOGS = small_logs()


@pytest.fixture
def logs(tmp_path):
    return in_files(LOGS, tmp_path / "logs", 3)


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_other_settings_joint_and_prepare_need_no_source(lofar, ranked, logs, feeder):
    settings = {"key": "event", "sample": 2000, "feeder": feeder, "held_out": 1000}
    changed = settings | {"k": 7, "methods": "lofar,coverage,joint", "dense": "noise"}
    run, fresh = ranked(logs, **settings), ranked(logs, **changed)
    shutil.rmtree(logs)
    assert_same_ranking(ranked(logs, run.path, **changed), fresh)
    pd.testing.assert_frame_equal(run.ranking("joint"), fresh.ranking("joint"))
    assert lofar("prepare", run.path).status == 0


def test_an_added_feature_reads_only_its_own_column_of_the_sampled_files(lofar, ranked, logs):
    run, whole = ranked(logs, features="strong"), ranked(logs, features="strong,weak")
    for name in ("strong", "price", "click"):
        damage_column(logs / "0.parquet", name)
    written(small_logs(seed=1), logs / "newer.parquet")
    ended = lofar("rank", logs, "--label", "click", "--features", "strong,weak", "--out", run.path)
    assert "leaves out the newer 'newer.parquet'" in ended.err
    assert_same_ranking(run, whole)
    assert lofar("prepare", run.path).status == 0

    (logs / "1.parquet").unlink()
    with pytest.raises(InputError, match=r"1\.parquet was part of the input, and is gone"):
        ranked(logs, run.path, features="tags")
    assert_same_ranking(run, whole)


def test_an_input_that_was_written_anew_is_refused_by_rank_but_not_by_prepare(lofar, ranked, logs):
    run = ranked(logs, features="strong")
    for file in logs.glob("*.parquet"):
        file.rename(logs / f"other-{file.name}")
    with pytest.raises(InputError, match="has changed since it was sampled"):
        ranked(logs, run.path, features="strong")
    assert lofar("prepare", run.path).status == 0


def test_a_run_without_its_listing_still_finds_the_files_that_it_sampled(lofar, ranked, logs):
    run = ranked(logs, features="strong")
    shutil.rmtree(run.path / "_lofar" / "columns")
    next(run.path.glob("_lofar/source-*.json")).unlink()
    written(small_logs(seed=1), logs / "0-newer.parquet")
    assert lofar("prepare", run.path).status == 0


def test_a_column_that_is_read_where_it_is_needed_ranks_as_a_shuffled_one(
    ranked, logs, monkeypatch
):
    shuffled, sent = ranked(logs, key="event"), []
    monkeypatch.setattr(readers, "_SENT_QUICKLY", 0)
    monkeypatch.setattr(runner, "_pieces", _recording(runner._pieces, sent))
    assert_same_ranking(ranked(logs, key="event"), shuffled)
    assert {own.columns for _, _, analyzers, _ in sent for own in analyzers.values()} == {()}


def _recording(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_the_tiling_changes_no_result(ranked, tmp_path, monkeypatch, feeder):
    logs = in_files(LOGS, tmp_path / "logs", 8)
    usual = ranked(logs, key="event", sample=140)
    monkeypatch.setattr(tiles, "TILE_BYTES", 600)
    monkeypatch.setattr(runner, "COLUMNS_IN_A_BLOCK", 3)
    monkeypatch.setattr(arrow_reader, "_ROWS_IN_A_RUN", 1000)
    assert_same_ranking(ranked(logs, key="event", sample=140, feeder=feeder), usual)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        *((own, 1 << 30) for own in ("8g", "8GB", "8192", f"{8 << 30}b")),
        *((own, tiles.TILE_BYTES) for own in (None, "0", "0g")),
    ],
)
def test_the_limit_on_pythons_memory_is_read_as_spark_reads_it(limit, expected):
    spark = SimpleNamespace(conf={"spark.executor.pyspark.memory": limit})
    assert tiles.tile_bytes(spark) == expected


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=30), st.integers(1, 40))
def test_even_parts_keep_every_item_in_order(sizes, count):
    parts = tiles.even_parts(dict(enumerate(sizes)), count)
    assert len(parts) <= count
    assert [item for part in parts for item in part] == list(range(len(sizes)))


def test_a_job_that_was_stopped_does_not_read_its_finished_blocks_again(ranked, logs, monkeypatch):
    run_block, blocks = runner._run_block, []

    def stop_at_the_second(spark, groups):
        if blocks:
            raise KeyboardInterrupt
        blocks.extend(own.columns[0] for group in groups for _, own in group.scans)
        return run_block(spark, groups)

    whole, folder = ranked(logs), logs.with_name("stopped")
    with monkeypatch.context() as patch:
        patch.setattr(runner, "COLUMNS_IN_A_BLOCK", 3)
        patch.setattr(runner, "_run_block", stop_at_the_second)
        with pytest.raises(KeyboardInterrupt):
            ranked(logs, folder)
    assert "strong" in blocks
    for file in logs.iterdir():
        damage_column(file, "strong")
    assert_same_ranking(ranked(logs, folder), whole)


def test_damaged_files_of_the_store_are_made_again(lofar, ranked, logs):
    settings = {"features": "strong", "exclude": "price", "sample": 1000}
    run, whole = ranked(logs, **settings), ranked(logs, k=5, **settings)
    for file in [*run.path.glob("_lofar/sample-*"), *run.path.glob("_lofar/source-*")]:
        file.write_bytes(file.read_bytes()[:200])
    read_sample.cache_clear()
    ended = lofar("prepare", run.path)
    assert (ended.status, "sample-" in ended.err, "is damaged" in ended.err) == (2, True, True)
    assert_same_ranking(ranked(logs, run.path, k=5, **settings), whole)

    (file,) = run.path.glob("_lofar/columns/*")
    file.write_bytes(file.read_bytes()[:200])
    assert f"{file} was damaged" in ranked(logs, run.path, k=6, **settings).of()["error"].item()
    assert ranked(logs, run.path, k=6, **settings).counts["scored"] == 1


def test_a_passing_read_error_is_retried_and_not_blamed_on_the_feature(tmp_path, monkeypatch):
    file = written(LOGS, tmp_path / "logs.parquet")
    read_row_group, failures = pq.ParquetFile.read_row_group, [OSError("connection reset")] * 2

    def flaky(*arguments, **options):
        if failures:
            raise failures.pop()
        return read_row_group(*arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", flaky)
    files = {"": DataFile(StoredFile(Location.parse(file), 0, None))}
    spans, recipes = [Span(file="", start=3, rows=2)], {"strong": Recipe((("strong",),))}
    reader = ArrowReader(files, spans, lambda _: {ROW: np.array([3, 8])}, dict, recipes)
    (batch,) = reader.batches([("strong",)], spans)
    assert (failures, batch.columns["strong"]) == ([], LOGS["strong"].take([3, 8]))


def test_one_large_row_group_comes_in_small_batches_although_a_read_fails(tmp_path, monkeypatch):
    history = pa.ListArray.from_arrays(np.arange(2001) * 50, np.arange(100_000))
    file = written(pa.table({"history": history}), tmp_path / "logs.parquet")
    iter_batches, failures = pq.ParquetFile.iter_batches, [OSError("connection reset")]

    def flaky(*arguments, **options):
        for number, batch in enumerate(iter_batches(*arguments, **options)):
            if number == 3 and failures:
                raise failures.pop()
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", flaky)
    for name in ("BATCH_BYTES", "_LOCAL_STEP_BYTES"):
        monkeypatch.setattr(arrow_reader, name, 20_000)
    files = {"": DataFile(StoredFile(Location.parse(file), 0, None))}
    spans, rows = [Span(file="", start=0, rows=1000)], np.arange(0, 2000, 2)
    recipes = {"history": Recipe((("history",),))}
    reader = ArrowReader(files, spans, lambda _: {ROW: rows}, dict, recipes)
    columns = [batch.columns["history"] for batch in reader.batches([("history",)], spans)]
    assert not failures
    assert max(column.nbytes for column in columns) < 60_000
    assert pa.chunked_array(
        c for own in columns for c in own.chunks
    ).combine_chunks() == history.take(rows)


@pytest.mark.slow
def test_long_histories_get_a_smaller_sample_unless_one_is_asked_for(ranked, tmp_path, monkeypatch):
    monkeypatch.setattr(setup, "_IDS_IN_A_SAMPLE", 25_000)
    monkeypatch.setattr(setup, "_LEAST_SAMPLE", 100)
    history = pa.ListArray.from_arrays(
        np.arange(len(LOGS) + 1) * 20, np.arange(20 * len(LOGS)) % 99
    )
    file = written(with_columns(LOGS, history=history), tmp_path / "logs.parquet")
    run = ranked(file)
    assert len(run.sample) == 1000
    assert ranked(file, run.path).counts["scored"] == 0
    assert [len(ranked(file, **own).sample) for own in ({"sample": 2500}, {"list_cap": 5})] == [
        2500,
        3000,
    ]


def test_lists_of_texts_rank_alike_as_views_in_dictionaries_and_delta_encoded(ranked, tmp_path):
    table = small_logs(40_000).select(["click", "tags"])
    texts = [[f"tag {tag}" for tag in row] for row in table["tags"].to_pylist()]
    kinds = {"plain": pa.string(), "delta": pa.string(), "views": pa.string_view()}
    table = with_columns(table, **{n: pa.array(texts, pa.list_(k)) for n, k in kinds.items()})
    encodings = {"delta.list.element": "DELTA_BYTE_ARRAY"}
    options = {"use_dictionary": ["plain.list.element"], "column_encoding": encodings}
    scores = ranked(written(table, tmp_path / "logs.parquet", **options), sample=9000).scores()
    assert list(scores.values()) == pytest.approx([scores["tags"]] * 4, abs=1e-12)
    assert np.isfinite(scores["tags"])
