"""A truncated or garbled file is made again, or named with the command that makes it."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from lofar_spark.errors import InputError
from lofar_spark.runs.column_files import is_whole, read_shard, write_column
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import DamagedError
from lofar_spark.storage import Location
from tests.damage import DAMAGES
from tests.made_runs import add_ranking, add_references, made_run
from tests.ranked_runs import small_logs, written

SCORES = {"a": 0.4, "b": 0.3}
damages = pytest.mark.parametrize("damage", DAMAGES)


@damages
def test_a_damaged_score_is_computed_again(ranked, tmp_path, damage):
    logs = written(small_logs(500), tmp_path / "logs.parquet")
    settings = {"features": "strong,weak", "exclude": "price"}
    run = ranked(logs, **settings)
    before = run.scores()
    damage(run.stored_scores()[0])

    again = ranked(logs, run.path, **settings)

    assert (again.counts["scored"], again.counts["reused"], again.scores()) == (1, 1, before)


@damages
def test_a_damaged_search_is_named(lofar, tmp_path, damage):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/run", tmp_path / "run")
    [file] = run.glob("_lofar/searches/*.json")
    damage(file)

    ended = lofar("select", run, "--max-bytes", "50%")

    assert ended.status == 2
    assert str(file) in ended.err
    assert "Run: lofar rank" in ended.err


@damages
@pytest.mark.parametrize(
    ("name", "remedy", "status"),
    [
        ("rankings/lofar.parquet", "lofar rank INPUT --out", 2),
        ("rankings/shuffle.parquet", "--methods shuffle", 0),
        ("retrains.parquet", "lofar-train retrain", 0),
        ("run.json", "Rank into a new folder", 2),
    ],
)
def test_select_and_report_name_a_damaged_file(lofar, tmp_path, damage, name, remedy, status):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "shuffle", SCORES)
    add_references(run, 0.9)
    damage(tmp_path / name)

    for ended in (lofar("select", run, "--budget", 1), lofar("report", run)):
        assert ended.status == status
        assert f"{name} is damaged" in ended.err
        assert remedy in ended.err


@damages
def test_a_damaged_selection_is_named_until_select_replaces_it(lofar, tmp_path, damage):
    run = made_run(tmp_path, SCORES)
    lofar("select", run, "--budget", 2)
    damage(tmp_path / "selection.json")

    for ended in (lofar("diff", run, run), lofar("select", run, "--budget", 2, "--previous", run)):
        assert "selection.json" in ended.err
        assert "lofar select" in ended.err
    assert lofar("select", run, "--budget", 2).status == 0
    assert lofar("diff", run, run).err == ""


def test_a_parquet_file_that_is_no_ranking_is_named(tmp_path):
    run = made_run(tmp_path, SCORES)
    written(small_logs(10), tmp_path / "rankings" / "lofar.parquet")

    with pytest.raises(InputError, match=r"lofar\.parquet is damaged"):
        RunFolder.at(run.root.url).read_ranking("lofar")


def test_no_flipped_byte_changes_a_shard_unnoticed(tmp_path):
    file, path = Location.parse(tmp_path / "column.arrow"), tmp_path / "column.arrow"
    values = np.random.default_rng(0).integers(0, 2**31, (20, 2)).tolist()
    write_column(file, pa.list_(pa.int32()), [pa.array(values, pa.list_(pa.int32()))])
    whole, noticed = path.read_bytes(), 0
    assert is_whole(file, 1)
    assert not is_whole(file, 2)

    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert read_shard(file, 0).to_pylist() == values
        except DamagedError:
            noticed += 1
    assert noticed >= 20 * 2 * 4
