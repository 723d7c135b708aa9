"""`lofar prepare --rows`, against the rows that the definition of the background gives."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

from lofar_spark import Run
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.errors import InputError
from lofar_spark.preparing import job
from lofar_spark.preparing.encoding import Stage, stages_of
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import column_key
from lofar_spark.runs.sample import Role, Split
from lofar_spark.runs.shards import Shards
from tests.background_logs import LOGS, ROWS, SPLITS, background_by_definition, events, store
from tests.ranked_runs import in_files, rank_into, with_columns

# With a `min_count` of 1, an embedding row of `serial` is one more than the rank of its event.
NUMBERED = with_columns(LOGS, serial=LOGS["event"], price=np.arange(ROWS) + 500.5)


def prepare(run, rows="all"):
    job.prepare(PrepareConfig(run=str(run.path), rows=rows, shard_rows=500, min_count=1))
    return Shards.of(RunFolder.at(run.path))


def mixed_shards(shards):
    """Each shard of training rows as a table, with every column, the labels and the weights."""
    manifest, tables = shards.manifest, []
    keys = {f: column_key(table.key, f) for table in manifest.tables for f in table.features}
    keys |= {column.name: column_key(column.key, column.name) for column in manifest.dense}
    for shard in shards.numbers(Split.TRAIN):
        columns = {name: shards.read(key, shard) for name, key in keys.items()}
        for label in shards.record.label_names:
            _, columns[label], columns["weight"] = shards.rows(label, shard)
        tables.append(pa.table(columns))
    return tables


def mixed_rows(shards):
    return pa.concat_tables(mixed_shards(shards))


def ranked_logs(folder, name="run", **settings):
    logs = store(NUMBERED, folder / "logs")
    settings = {"features": "tags,serial", "dense": "price", "sample": 600} | settings
    return rank_into(folder / name, logs, methods=["coverage"], **settings)


@pytest.mark.parametrize(
    ("split", "feeder"), [*((name, "direct") for name in SPLITS), ("time", "spark")]
)
@pytest.mark.slow
def test_training_rows_are_the_samples_and_the_background_and_no_held_out_row(
    spark, tmp_path, split, feeder
):
    settings = SPLITS[split]
    run = ranked_logs(tmp_path, feeder=feeder, **settings)
    sample, rows = run.sample, mixed_rows(prepare(run))
    background = [row["event"] for row in background_by_definition(sample, settings)]
    wanted = LOGS.take(sorted([*background, *events(sample)[sample.roles <= Role.SCORE]]))

    rows = rows.take(np.argsort(rows["price"].to_numpy()))
    # Half of the `score` rows rehearse their new ID as an unseen one, which has the last row.
    is_own = np.ravel(rows["serial"].to_pylist()) == np.arange(len(wanted)) + 1
    assert set(np.ravel(rows["serial"].to_pylist())[~is_own]) == {len(wanted) + 1}
    assert (~is_own).sum() == (stages_of(sample) == Stage.REHEARSAL).sum()
    assert 0.35 < (~is_own).sum() / (sample.roles == Role.SCORE).sum() < 0.65
    assert rows["click"].to_pylist() == wanted["click"].to_pylist()
    assert [len(tags) for tags in rows["tags"].to_pylist()] == [
        max(len(tags), 1) for tags in wanted["tags"].to_pylist()
    ]
    assert (np.diff(rows["price"].to_numpy()) > 0).all()
    if "weight" in settings:
        assert rows["like"].to_pylist() == wanted["like"].fill_null(-1).to_pylist()
        assert np.corrcoef(rows["weight"], wanted["w"])[0, 1] > 0.95


@pytest.mark.slow
def test_both_readers_mix_the_same_shards(spark, tmp_path):
    direct, through_spark = (
        mixed_shards(prepare(ranked_logs(tmp_path, feeder, feeder=feeder), 2000))
        for feeder in ("direct", "spark")
    )
    assert direct == through_spark
    assert sum(map(len, direct)) == pytest.approx(2000, abs=100)


@pytest.fixture(scope="module")
def sorted_and_rare(spark, tmp_path_factory):
    """Logs in the order of their rare label, of which the sample favours the positives."""
    folder, rows = tmp_path_factory.mktemp("rare"), np.arange(40_000)
    table = pa.table({"click": (rows < 800).astype(np.int8), "user": rows % 9_000})
    return rank_into(
        folder / "run", in_files(table, folder / "logs", 4), sample=1000, features="user"
    )


def test_each_shard_is_a_fair_draw_and_weights_undo_the_favoured_positives(sorted_and_rare):
    assert sorted_and_rare.sample.labels["click"].mean() == 0.05
    shards = prepare(sorted_and_rare)
    assert max(np.mean(shard["click"]) for shard in mixed_shards(shards)) < 0.06
    assert shards.manifest.mixed.labels["click"].positive_rate == pytest.approx(0.02, rel=0.01)


def test_an_id_that_only_background_rows_repeat_gets_a_row_of_its_own(sorted_and_rare):
    def rare_share(rows):
        job.prepare(PrepareConfig(run=str(sorted_and_rare.path), rows=rows, shard_rows=500))
        shards = Shards.of(RunFolder.at(sorted_and_rare.path))
        (table,), (shard,) = shards.manifest.tables, shards.manifest.order.shards["test"]
        rows = shards.read(column_key(table.key, "user"), shard).values.to_numpy()
        return np.mean(rows == table.unseen_row)

    assert rare_share(None) > 0.9
    assert rare_share("all") == 0


def test_only_a_damaged_column_is_mixed_again_and_whole_ones_need_no_source(spark, tmp_path):
    run = ranked_logs(tmp_path)
    shards = prepare(run)
    before, (table, _) = mixed_rows(shards), shards.manifest.tables
    file = next((run.path / "_lofar/mixed" / column_key(table.key, "serial")).iterdir())
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"lofar prepare .* --rows all"):
        mixed_rows(shards)

    others = {f: f.stat().st_mtime_ns for f in file.parent.parent.glob("*/*.arrow")}
    assert mixed_rows(prepare(run)) == before
    assert {f.parent for f, time in others.items() if f.stat().st_mtime_ns != time} == {file.parent}

    shutil.rmtree(tmp_path / "logs")
    assert mixed_rows(prepare(run)) == before
    with pytest.raises(InputError, match="logs"):
        prepare(run, 2000)
    assert mixed_rows(Shards.of(RunFolder.at(run.path))) == before


@pytest.mark.slow
def test_rows_are_refused_for_a_dataframe_and_ignored_if_the_sample_is_everything(spark, tmp_path):
    whole = ranked_logs(tmp_path, sample="all")
    assert prepare(whole).manifest.mixed is None

    frame = spark.read.parquet(str(tmp_path / "logs")).select("click", "tags", "event")
    run = Run.rank(frame, label="click", key="event", sample=600, out=tmp_path / "frame")
    with pytest.raises(InputError, match="DataFrame that it ranked"):
        prepare(run)


@pytest.mark.parametrize("split", [{}, {"group": "user"}, {"time": "serial"}])
@pytest.mark.slow
def test_the_source_gives_held_out_rows_that_nothing_learns_from(spark, tmp_path, split):
    rows = np.arange(20_000)
    table = pa.table(
        {
            "click": rows % 50 == 0,
            "user": rows // 7,
            "serial": rows,
            "id": rows,
            "price": rows + 0.5,
        }
    )
    settings = {"features": "id", "dense": "price", "sample": 1000, "held_out": 1000} | split
    shards = prepare(rank_into(tmp_path / "run", in_files(table, tmp_path / "logs", 2), **settings))
    (ids,), (price,) = shards.manifest.tables, shards.manifest.dense

    def column(unit, name, numbers):
        return pa.chunked_array(
            shards.read(column_key(unit.key, name), n) for n in numbers
        ).to_pylist()

    seen = column(price, "price", shards.numbers(Split.TRAIN))
    for role in (Split.VALIDATION, Split.TEST):
        outcomes = shards.measured("click", role).outcomes
        assert len(outcomes.weights) == pytest.approx(1_100, rel=0.15)
        assert outcomes.positive_rate == pytest.approx(0.02, abs=0.012)
        assert set(np.ravel(column(ids, "id", shards.added(role)))) == {ids.unseen_row}
        seen += column(price, "price", shards.added(role))
    # Prices are scaled and clipped, and only the lowest come out alike.
    unclipped = [value for value in seen if value > min(seen)]
    assert len(set(unclipped)) == len(unclipped)
