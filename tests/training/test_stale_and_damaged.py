import json
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest

from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.config.tables import Table
from lofar_spark.preparing.job import write_shards
from lofar_spark.runs.current import Results
from lofar_spark.runs.manifest import column_file, column_key
from lofar_spark.runs.shards import Shards
from tests.damage import DAMAGES, garbled
from tests.made_runs import add_ranking, change_record
from tests.training.planted import TableFeeder, planted_logs, prepared, write_ranking

COLUMNS, CLICK = planted_logs(600)
ORDER = ["strong_id", "strong_list", "noise_few"]
TABLE = pa.table({name: COLUMNS[name] for name in [*ORDER, "price"]})
RETRAIN = "--budgets", 1, "--methods", "lofar"


@pytest.fixture
def run(tmp_path):
    shards = prepared(tmp_path / "run", TABLE.to_pydict(), {"click": CLICK}, dense=["price"])
    write_ranking(shards, "lofar", ORDER)
    return shards.run


def prepare(run, **settings):
    write_shards(PrepareConfig(run=str(run), **settings), nullcontext(TableFeeder(TABLE)))


def private_files(run, pattern="**/*"):
    files = sorted(Path(f"{run}/_lofar").glob(pattern))
    return {file: file.read_bytes() for file in files if file.is_file()}


def figures(run):
    return run.read_retrains().drop_columns(["seconds", "gpu_seconds"]).to_pylist()


def test_a_stale_ranking_is_neither_retrained_nor_a_first_stage(run, lofar_train, capsys):
    lofar_train("rank", run, "--methods", "shuffle")
    change_record(run, config={"list_cap": 1})
    prepare(run)
    capsys.readouterr()

    assert lofar_train("retrain", run, "--budgets", 1) == 0
    assert "shuffle" not in run.read_retrains()["method"].to_pylist()
    assert lofar_train("retrain", run, "--budgets", 1, "--methods", "shuffle") == 2
    assert lofar_train("rank", run, "--methods", "sfs", "--candidates", "shuffle:2") == 2
    assert capsys.readouterr().err.count(f"Run: lofar-train rank {run} --methods shuffle") == 3

    lofar_train("rank", run, "--methods", "shuffle")
    assert lofar_train("retrain", run, "--budgets", 1, "--methods", "shuffle") == 0
    assert not Results.of(run).retrains.left_out


def test_other_table_shapes_make_only_what_has_embeddings_stale(run, lofar_train):
    lofar_train("rank", run, "--methods", "shuffle,lasso")
    lofar_train("retrain", run, *RETRAIN)
    change_record(run, tables=(Table(name="t", rows=1_000, dim=4, features=("strong_id",)),))

    results = Results.of(run)

    assert list(results.rankings.current) == ["lasso", "lofar"]
    assert "tables changed" in results.retrains.left_out["retrains"].problem
    assert results.shards


def test_another_min_count_makes_all_that_was_trained_stale(run, lofar_train):
    lofar_train("rank", run, "--methods", "shuffle")
    lofar_train("retrain", run, *RETRAIN)
    prepare(run, min_count=30)
    results = Results.of(run)
    assert (list(results.rankings.left_out), len(results.retrains.current)) == (["shuffle"], 0)

    prepare(run)
    results = Results.of(run)
    assert (list(results.rankings.left_out), len(results.retrains.current)) == ([], 3)


def test_retraining_a_stale_selection_warns(run, lofar, lofar_train, capsys):
    lofar("select", run, "--budget", 1)
    lofar_train("retrain", run, "--selection", run)
    assert "lofar select again" not in capsys.readouterr().err

    change_record(run, config={"k": 4})

    assert lofar_train("retrain", run, "--selection", run) == 0
    assert "estimator settings changed. Run lofar select again" in capsys.readouterr().err


@pytest.mark.parametrize("list_cap", [None, 1])
def test_format_1_shards_tell_whether_rank_ran_again_after_training(run, list_cap):
    add_ranking(run, "shuffle", dict.fromkeys(ORDER, 1.0), format_version=1)
    change_record(run, config={"list_cap": list_cap})
    for file in (run.record_file, run.private("shards.json")):
        document = json.loads(file.read_bytes()) | {"format_version": 1}
        document.pop("fingerprint", None)
        file.write_bytes(json.dumps(document).encode())

    before = Results.of(run).rankings.current.keys()
    prepare(run)

    assert before == Results.of(run).rankings.current.keys()
    assert ("shuffle" in before) == (list_cap is None)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("pattern", ["shards/*", "tables/*", "dense/*", "shards.json"])
def test_prepare_makes_each_damaged_file_again(run, damage, pattern):
    before = private_files(run)
    for file in private_files(run, pattern):
        damage(file)
        assert private_files(run) != before
        prepare(run)
        assert private_files(run) == before
    assert private_files(run, pattern)


def test_training_names_a_garbled_shard_and_the_command_that_mends_it(run, lofar_train, capsys):
    table = Shards.of(run).manifest.tables[0]
    file = column_file(run, column_key(table.key, table.features[0]))
    garbled(Path(file.url))

    assert lofar_train("retrain", run, *RETRAIN) == 2
    assert f"{file} is damaged.\n  Run: lofar prepare {run}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "pattern", ["_lofar/retrains/*.json", "_lofar/retrains/*.arrow", "retrains.parquet"]
)
def test_a_damaged_retrain_is_made_again(run, lofar_train, pattern):
    lofar_train("retrain", run, *RETRAIN)
    before = figures(run)
    for damage in DAMAGES:
        damage(min(Path(str(run)).glob(pattern)))
        assert lofar_train("retrain", run, *RETRAIN) == 0
        assert figures(run) == before


def test_a_damaged_search_and_its_ranking_are_made_again(run, lofar_train):
    lofar_train("rank", run, "--methods", "shuffle")
    before = run.read_ranking("shuffle").table
    for damage in DAMAGES:
        [search] = private_files(run, "searches/*")
        damage(search)
        damage(Path(f"{run}/rankings/shuffle.parquet"))
        assert lofar_train("rank", run, "--methods", "shuffle") == 0
        assert run.read_ranking("shuffle").table == before
