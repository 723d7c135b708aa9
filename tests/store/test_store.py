import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.columns.recipes import Recipe
from lofar_spark.errors import InputError
from lofar_spark.runs.sample import read_sample
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import DataFile
from lofar_spark.storage import Location
from lofar_spark.store import columns, extraction, scans, tiles
from lofar_spark.store.arrow_reader import ArrowReader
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
def test_other_settings_joint_and_prepare_need_no_source(lofar, ranked, logs, feeder):
    settings = {"key": "event", "sample": 2000, "feeder": feeder}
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


def test_a_few_large_files_that_are_the_sample_are_not_copied(lofar, ranked, logs, monkeypatch):
    copied = ranked(logs, key="event")
    monkeypatch.setattr(columns, "_ALWAYS_COPIED_BYTES", 0)
    run = ranked(logs, key="event")
    assert_same_ranking(run, copied)
    assert not (run.path / "_lofar" / "columns").exists()
    assert (ranked(logs, sample=1000).path / "_lofar" / "columns").exists()

    written(small_logs(seed=1), logs / "0.parquet")
    ended = lofar("prepare", run.path)
    assert (ended.status, "0.parquet changed" in ended.err) == (2, True)


def test_the_tiling_changes_no_result(ranked, tmp_path, monkeypatch):
    logs = in_files(LOGS, tmp_path / "logs", 40)
    usual = ranked(logs, key="event", sample=140)
    for module in (tiles, extraction, scans):
        monkeypatch.setattr(module, "TILE_BYTES", 600)
    assert_same_ranking(ranked(logs, key="event", sample=140), usual)


@given(
    st.lists(st.integers(1, 10**6), min_size=1, max_size=30),
    st.lists(st.integers(0, 10**9), min_size=1, max_size=30),
    st.integers(1, 40),
    st.integers(1, 40),
)
def test_tiles_cover_each_column_of_each_file_once(rows, sizes, runs, tasks):
    files, names = ({str(i): n for i, n in enumerate(own)} for own in (rows, sizes))
    cut = tiles.cut_into_tiles(files, runs, {(name,): size for name, size in names.items()}, tasks)
    cells = [(file, name) for tile in cut for file in tile.files for name in tile.block]
    assert sorted(cells) == sorted((file, name) for file in files for name in names)


def test_a_scan_that_was_stopped_does_not_read_its_finished_tiles_again(ranked, logs, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    whole, folder = ranked(logs), logs.with_name("stopped")
    with monkeypatch.context() as patch:
        patch.setattr(scans.Scanner, "_gather", stop)
        with pytest.raises(KeyboardInterrupt):
            ranked(logs, folder)
    for file in logs.iterdir():
        damage_column(file, "strong")
    assert_same_ranking(ranked(logs, folder), whole)
    assert not list(folder.glob("_lofar/tiles/*"))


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
    reader = ArrowReader.of(files, {"strong": Recipe((("strong",),))})
    (batch,) = reader.batches(("strong",), [("", pa.table({"position": [3, 8]}))])
    assert (failures, batch.columns["strong"]) == ([], LOGS["strong"].take([3, 8]))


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
