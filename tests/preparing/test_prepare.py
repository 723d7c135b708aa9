import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.errors import InputError
from lofar_spark.preparing import job
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import RARE_ROW, column_file, column_key
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from tests.awkward_logs import FEATURES, awkward_logs
from tests.ranked_runs import rank_into, small_logs, with_columns, written

ROWS = 3000
SPLIT = np.resize(["train"] * 6 + ["validation"] * 2 + ["test"] * 2, ROWS)


def prepare(run, **settings):
    job.prepare(PrepareConfig(run=str(run.path), shard_rows=700, **settings))
    return Shards.of(RunFolder.at(run.path))


def stored(shards, name):
    """A column's values in the order of the input's rows, read back from the shards."""
    manifest = shards.manifest
    keys = {feature: table.key for table in manifest.tables for feature in table.features}
    keys |= {column.name: column.key for column in manifest.dense}
    by_position = {}
    for shard in (shard for own in manifest.order.shards.values() for shard in own):
        positions = shards.sample.positions[shards.read(manifest.order.key, shard).to_numpy()]
        values = shards.read(column_key(keys[name], name), shard).to_pylist()
        by_position.update(zip(positions.tolist(), values, strict=True))
    return [by_position[position] for position in range(len(by_position))]


def files_of(shards):
    return {name: info.mtime_ns for name, info in shards.run.private("shards").files().items()}


@pytest.fixture(scope="module")
def odd_logs(tmp_path_factory):
    rows, big = np.arange(ROWS), 2**53
    table = with_columns(
        small_logs(ROWS),
        split=SPLIT,
        big=pa.array([(big + 1, big + 2, None)[row % 3] for row in rows]),
        blank=pa.array([(None, [], [None], [-1], [5])[row % 5] for row in range(ROWS)]),
        late=np.where(SPLIT == "train", rows % 3, 100 + rows % 3),
        left=rows % 4,
        right=rows % 4 + 2,
        drifting=np.where(rows % 7 == 0, np.nan, np.where(SPLIT == "train", rows, 1e6 * rows)),
    )
    return written(table, tmp_path_factory.mktemp("odd") / "logs.parquet")


@pytest.fixture(scope="module")
def odd(spark, odd_logs):
    tables = odd_logs.with_name("tables.yaml")
    tables.write_text(yaml.safe_dump([{"name": "t", "rows": 9, "features": ["left", "right"]}]))
    features = "event,strong,tags,big,blank,late,left,right"
    settings = {"split": "split", "features": features, "tables": str(tables)}
    return prepare(rank_into(odd_logs.with_name("run"), odd_logs, **settings))


def test_shards_hold_the_samples_rows_shuffled_and_in_their_roles(odd):
    for split in Split:
        numbers = odd.manifest.order.shards[split]
        rows = np.concatenate([odd.read(odd.manifest.order.key, n).to_numpy() for n in numbers])
        positions = odd.sample.positions[rows]
        assert sorted(positions) == np.flatnonzero(split == SPLIT).tolist()
        assert abs(np.corrcoef(positions, np.arange(len(rows)))[0, 1]) < 0.15


def test_each_row_keeps_its_own_list(odd):
    # The placeholder sorts first, so tag 0 has row 2.
    expected = [[tag + 2 for tag in tags] or [1] for tags in small_logs(ROWS)["tags"].to_pylist()]
    assert stored(odd, "tags") == expected


def test_ids_above_2_to_the_53_stay_distinct_beside_nulls(odd):
    assert stored(odd, "big") == [[2], [3], [1]] * (ROWS // 3)


def test_every_way_to_have_no_id_is_the_same_row(odd):
    assert stored(odd, "blank") == [[1], [1], [1], [1], [2]] * (ROWS // 5)


def test_rare_ids_and_those_that_training_never_saw_have_a_row_each(odd):
    unseen = {f: table.unseen_row for table in odd.manifest.tables for f in table.features}
    events = np.ravel(stored(odd, "event"))
    assert set(events[SPLIT != "train"]) == {unseen["event"]} != {RARE_ROW}
    assert np.mean(events[SPLIT == "train"] == RARE_ROW) == pytest.approx(0.9, abs=0.01)
    assert [row == [unseen["late"]] for row in stored(odd, "late")] == (SPLIT != "train").tolist()


def test_features_of_one_table_share_a_vocabulary(odd):
    assert stored(odd, "left")[:4] == [[1], [2], [3], [4]]
    assert stored(odd, "right")[:4] == [[3], [4], [5], [6]]


def test_sizes_are_estimated_from_the_vocabulary_that_the_ranking_shows(odd):
    shown = odd.run.read_ranking("lofar").of("click").set_index("feature")["vocabulary"]
    alone = {t.features[0]: t.vocabulary for t in odd.manifest.tables if len(t.features) == 1}
    assert alone == shown.drop(["left", "right"]).to_dict()


def test_dense_columns_are_scaled_by_training_rows_alone(odd):
    values = np.array(stored(odd, "drifting"))
    assert np.isnan(values).tolist() == (np.arange(ROWS) % 7 == 0).tolist()
    assert np.nanmean(values[SPLIT == "train"]) == pytest.approx(0, abs=0.01)
    assert np.nanstd(values[SPLIT == "train"]) == pytest.approx(1, abs=0.02)
    assert np.nanmin(values[SPLIT != "train"]) > 5


def test_both_feeders_write_the_same_shards(odd, odd_logs, ranked):
    other = prepare(ranked(odd_logs, split="split", features="tags,big", feeder="spark"))
    for name in ("tags", "big", "price"):
        assert stored(other, name) == stored(odd, name)


def test_only_what_is_new_or_lost_is_encoded_again(ranked, tmp_path):
    logs = written(small_logs(), tmp_path / "logs.parquet")
    run = ranked(logs, features="strong")
    before = files_of(prepare(run))
    ranked(logs, run.path, features="strong,tags")
    with pytest.raises(InputError, match="Run: lofar prepare"):
        Shards.of(RunFolder.at(run.path))
    shards = prepare(run)
    assert before.items() < files_of(shards).items()
    assert len(files_of(shards)) == len(before) + 1

    tags = stored(shards, "tags")
    column_file(shards.run, column_key(shards.manifest.tables[1].key, "tags")).delete()
    assert stored(prepare(run), "tags") == tags

    logs.unlink()
    assert prepare(run).manifest.tables == shards.manifest.tables


def test_every_column_that_cannot_be_encoded_is_named_in_one_message(tmp_path):
    pytest.importorskip("torch")
    from tests.training.planted import prepared

    table = small_logs()
    columns = {"fine": table["strong"], "huge": np.full(ROWS, 1e18), "price": table["price"]}
    with pytest.raises(InputError, match=r"(?s)'huge' cannot be prepared.*'price' cannot be"):
        prepared(tmp_path, columns, {"click": table["click"]})


def test_a_dense_column_that_reveals_the_label_enters_no_shard(ranked, lofar, tmp_path):
    table = small_logs()
    watched = table["click"].to_numpy() * np.random.default_rng(0).uniform(1, 60, ROWS)
    logs = written(with_columns(table, watched=watched), tmp_path / "logs.parquet")
    run = ranked(logs, features="strong,tags")
    ended = lofar("prepare", run.path)
    assert ended.status == 0
    assert "Prepared 2 features in 2 tables" in ended.out
    assert [own.name for own in Shards.of(RunFolder.at(run.path)).manifest.dense] == ["price"]


def test_changing_the_test_rows_labels_changes_no_ranking(ranked, tmp_path):
    pytest.importorskip("torch")
    from lofar_training.config import ModelConfig, TrainRankConfig
    from lofar_training.ranking import rank
    from lofar_training.workers import started

    table = with_columns(small_logs(ROWS), split=SPLIT)
    click, runs = table["click"].to_numpy(), []
    tuned = [{"steps": 20}, {"steps": 30}]
    config = TrainRankConfig(run="-", settings={"bsn": tuned, "shufflegate": tuned})
    for version, labels in enumerate([click, np.where(SPLIT == "test", 1 - click, click)]):
        logs = written(with_columns(table, click=labels), tmp_path / f"{version}" / "logs.parquet")
        runs.append(ranked(logs, split="split"))
        with started() as workers:
            rank(prepare(runs[-1]), workers, ModelConfig(max_epochs=1), config)

    assert runs[0].record["labels"] != runs[1].record["labels"]
    for method in ("lofar", "coverage", "shuffle", "bsn", "shufflegate"):
        pd.testing.assert_frame_equal(*(run.ranking(method) for run in runs), check_exact=True)


@pytest.mark.slow
def test_every_awkward_column_passes_through_prepare_training_and_select(ranked, lofar, tmp_path):
    pytest.importorskip("torch")
    from lofar_training.cli import main

    logs = written(awkward_logs(), tmp_path / "logs.parquet")
    run = ranked(logs, features=FEATURES, exclude="clicked again", trust="past 2^53")
    assert lofar("prepare", run.path).status == 0
    assert lofar("select", run.path, "--budget", 1).status == 0
    with pytest.raises(SystemExit) as ended:
        main(
            [
                "retrain",
                str(run.path),
                "--selection",
                f"{run.path}/selection.json",
                "--repeats",
                "1",
            ]
        )
    assert not ended.value.code
    retrains = pd.read_parquet(run.path / "retrains.parquet").set_index("method")
    assert set(retrains.loc["all_features", "features"]) == set(run.scores())
    # Only IDs that stay distinct past 2^53 can tell the labels apart.
    assert list(retrains.loc["selection", "features"]) == ["past 2^53"]
    assert retrains.loc["selection", "auc"] > 0.99
