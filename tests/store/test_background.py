"""The stored counts, against a plain count over the rows that the definition calls background."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from lofar_spark import rank_features
from lofar_spark.config.file import validated
from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError
from lofar_spark.estimator.lists import IdLists
from lofar_spark.ranking.job import rank
from lofar_spark.runs.sample import Role
from lofar_spark.sampling.folds import folds_of
from lofar_spark.scan import tiles
from lofar_spark.store.id_counter import IdCounter, distinct_count
from tests.background_logs import LOGS, ROWS, SPLITS, background_by_definition, events, store
from tests.ranked_runs import assert_same_ranking, in_files, with_columns, written
from tests.shaped_logs import shaped_logs


def ranked_with(folder, out, **settings):
    values = {"input": str(folder), "out": str(out), "label": "click", "sample": 600}
    # With no search, no row outside the sample is held out.
    values["methods"] = "lofar,coverage"
    return rank(validated(RankConfig, values | {"features": "tags,user"} | settings, "rank"))


def parts_by_definition(rows, sample, settings):
    """No weight is above those of `fit` rows, and under --time their last fifth starts a part."""
    fit = LOGS.take(events(sample)[sample.roles == Role.FIT]).to_pydict()
    heaviest, cut = max(fit["w"]), sorted(fit["moment"])[len(fit["moment"]) * 4 // 5]
    rows = [row | {"w": min(row["w"], heaviest)} for row in rows]
    if "time" not in settings:
        return [rows]
    return [[r for r in rows if r["moment"] < cut], [r for r in rows if r["moment"] >= cut]]


def counted(rows, feature, label, ids, is_weighted):
    """n, p, weighted n and weighted p for each of these IDs, and then for all others."""
    cells, code_of = [Counter() for _ in range(4)], {value: code for code, value in enumerate(ids)}
    for row in (row for row in rows if row[label] is not None):
        weight = row["w"] if is_weighted else 1
        for value in (row[feature] or [-1]) if feature == "tags" else [row[feature]]:
            for cell, add in zip(cells, [1, row[label], weight, weight * row[label]], strict=True):
                cell[code_of.get(value, len(ids))] += add
    return [[cell[code] for code in range(len(ids) + 1)] for cell in cells]


def stored_counts(outcome, feature, folds=None):
    store = outcome.context.store
    (background,) = store.map(
        "", lambda unit, read: read(*unit).background, [(feature,)], store.background(folds)
    )
    by_label = {
        label: np.array([[c.n, c.p, c.weighted_n, c.weighted_p] for c in parts])
        for label, parts in background.counts.items()
    }
    return background.ids.tolist(), by_label


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.parametrize("settings", SPLITS.values(), ids=SPLITS)
def test_counts_come_from_the_background_rows_and_no_other_label_moves_them(
    spark, tmp_path, settings, feeder
):
    logs, out = store(LOGS, tmp_path / "logs"), tmp_path / "run"
    outcome = ranked_with(logs, out, feeder=feeder, **settings)
    rows = background_by_definition(outcome.context.store.sample.load(), settings)
    assert 300 < len(rows) <= ROWS - 600
    assert outcome.record.labels[0].background_rows == len(rows)
    found = {feature: stored_counts(outcome, feature) for feature in ("tags", "user")}
    parts = parts_by_definition(rows, outcome.context.store.sample.load(), settings)
    for feature, (ids, by_label) in found.items():
        for label, counts in by_label.items():
            expected = [counted(part, feature, label, ids, "weight" in settings) for part in parts]
            np.testing.assert_allclose(counts, expected, rtol=1e-12)

    # The folder keeps its sample and roles, and counts again after every other label is flipped.
    click, is_background = (
        LOGS["click"].to_numpy(),
        np.isin(range(ROWS), [r["event"] for r in rows]),
    )
    store(
        with_columns(LOGS, click=np.where(is_background, click, 1 - click)).select(
            LOGS.column_names
        ),
        logs,
    )
    for name in ("counts", "background", "rows", "scores"):
        shutil.rmtree(out / "_lofar" / name, ignore_errors=name == "rows")
    again = ranked_with(logs, out, feeder=feeder, **settings)
    np.testing.assert_array_equal(
        stored_counts(again, "user")[1]["click"], found["user"][1]["click"]
    )
    assert again.scores.results == outcome.scores.results


def test_with_groups_and_folds_a_row_is_counted_in_the_fold_of_its_group(spark, tmp_path):
    logs = store(LOGS, tmp_path / "logs")
    outcome = ranked_with(logs, tmp_path / "run", group="user", folds=3)
    sample = outcome.context.store.sample.load()
    users, folds = LOGS["user"].to_numpy()[events(sample)], folds_of(sample, 3)
    ids, by_label = stored_counts(outcome, "user", folds=3)
    others = Counter(np.delete(LOGS["user"].to_numpy(), events(sample)))
    for fold, own in enumerate(np.split(users[folds.rows], folds.bounds[1:-1])):
        expected = [others[user] if user in own else 0 for user in ids]
        assert by_label["click"][fold, 0, :-1].tolist() == expected
    held_out = sum(others[user] for user in set(users[sample.roles > Role.SCORE]))
    assert by_label["click"][:, 0].sum() == ROWS - 600 - held_out


def test_heavy_rows_that_the_sample_missed_do_not_move_a_score(ranked, tmp_path):
    random = np.random.default_rng(0)
    real, weights = random.integers(4, size=20_000), np.ones(20_000)
    click = random.random(len(real)) < 0.1 + 0.2 * real
    heavy = weights.copy()
    heavy[np.flatnonzero(click & (real == 0))[:3]] = 1e5
    table = pa.table({"row": range(len(real)), "real": real, "click": click, "w": weights})
    logs = in_files(with_columns(table, heavy=heavy), tmp_path / "logs", 2)
    settings = {"features": "real", "key": "row", "sample": 1500}
    even, uneven = (ranked(logs, weight=name, **settings) for name in ("w", "heavy"))
    assert uneven.sample.weights.max() == 1
    assert uneven.of()["score"]["real"] == pytest.approx(even.of()["score"]["real"])
    assert even.of()["score"]["real"] > 0.1


def test_a_number_of_rows_takes_whole_files_and_leaves_the_others_unread(ranked, tmp_path):
    logs = in_files(LOGS, tmp_path / "logs", 10)
    settings = {"features": "tags,user", "sample": 500, "learn_from": 1100}
    run = ranked(logs, **settings)
    learned, unread = run.record["labels"][0]["background_rows"], run.record["unread_rows"]
    assert 1200 - 250 < learned < 1200
    assert learned + unread == ROWS - 500
    assert_same_ranking(run, ranked(logs, feeder="spark", **settings))


def test_a_folder_keeps_what_it_learns_from(ranked, tmp_path):
    logs, settings = in_files(LOGS, tmp_path / "logs", 2), {"features": "tags", "sample": 500}
    run = ranked(logs, learn_from="sample", **settings)
    assert (run.record["unread_rows"], run.record["labels"][0]["background_rows"]) == (3500, 0)
    assert ranked(logs, run.path, **settings).record["config"]["learn_from"] == "sample"
    with pytest.raises(InputError, match="learn_from was 'sample', and is now 'all'"):
        ranked(logs, run.path, learn_from="all", **settings)
    assert (
        ranked(logs, sample_by="row_group", **settings).record["config"]["learn_from"] == "sample"
    )


def test_a_dataframe_has_no_files_to_cap_the_rows_by(spark):
    frame = spark.range(400).selectExpr("id", "id % 2 as click")
    with pytest.raises(InputError, match="takes whole Parquet files, but the input is a DataFrame"):
        rank_features(frame, label="click", sample=100, learn_from=200)


def test_the_vocabulary_is_that_of_all_rows(ranked, tmp_path):
    run = ranked(in_files(LOGS, tmp_path / "logs", 2), features="event,user,tags", sample=300)
    distinct = {"event": ROWS, "user": len(LOGS["user"].unique()), "tags": 10}
    assert run.of()["source_vocabulary"].to_dict() == pytest.approx(distinct, rel=0.02)


@pytest.mark.parametrize("distinct", [0, 1, 50, 20_000, 60_000, 3_000_000])
def test_the_sketch_counts_consecutive_ids_within_three_percent(distinct):
    counter, ids = IdCounter(np.array([-1]), 1, 3, None), np.tile(np.arange(distinct), 2)
    lists = IdLists(np.array([0, len(ids)], np.int32), ids)
    counter.add(lists, [np.zeros(1, np.int8)], None)
    assert distinct_count(counter.registers) == pytest.approx(distinct, rel=0.03)


def test_counts_go_past_2_to_the_32():
    counter = IdCounter(np.array([-1, 7]), 1, 3, None)
    counter.counts[0, 1, 2] = 2**32 - 1
    counter.add(IdLists(np.array([0, 3], np.int32), np.array([7, 7, 7])), [np.int8([2])], None)
    assert counter.counts[0, 1].tolist() == [0, 0, 2**32 + 2]


def test_a_map_whose_counters_do_not_fit_in_memory_is_counted_in_turns(
    monkeypatch, ranked, tmp_path
):
    file = written(shaped_logs(3000).select(["click", "lists"]), tmp_path / "logs.parquet")
    at_once = ranked(file, sample=1000)
    monkeypatch.setattr(tiles, "TILE_BYTES", 1000)
    assert_same_ranking(ranked(file, sample=1000), at_once)
