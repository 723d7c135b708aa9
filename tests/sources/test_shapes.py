"""Each shape of a column ranks as its clean twin does, or gets a warning that names a setting."""

import json

import numpy as np
import pyarrow as pa
import pytest
import yaml
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from lofar_spark import InputError, LoFarSelector, rank_features
from lofar_spark.runs.dense_inputs import dense_inputs_of
from lofar_spark.runs.folder import RunFolder
from lofar_spark.store import survey
from tests.ranked_runs import (
    assert_same_ranking,
    in_files,
    rank_into,
    small_logs,
    with_columns,
    written,
)
from tests.shaped_logs import COLUMNS, LISTS, TWINS_OF_CLEAN, TWINS_OF_WEIGHTED, shaped_logs

LABELS = ["click", "rate=share(clicks, impressions)", "time=amount(watch)"]
SETTINGS = {"columns": COLUMNS, "sample": 3000, "label": LABELS}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return in_files(shaped_logs(), tmp_path_factory.mktemp("shapes") / "logs", 3)


@pytest.fixture(scope="module")
def run(spark, logs):
    return rank_into(logs.parent / "run", logs, **SETTINGS)


@pytest.mark.parametrize("label", ["click", "rate", "time"])
def test_each_shape_scores_as_its_clean_twin(run, label):
    scores = run.scores(label)
    assert set(scores) == {"clean", "weighted", "lists.36", *TWINS_OF_CLEAN, *TWINS_OF_WEIGHTED}
    for original, twins in (("clean", TWINS_OF_CLEAN), ("weighted", TWINS_OF_WEIGHTED)):
        assert scores[original] > 3 * run.of(label)["ne_se"][original]
        assert {t: scores[t] for t in twins} == pytest.approx(
            dict.fromkeys(twins, scores[original])
        )
    assert "no_signal" in run.flags("lists.36", label)
    assert "rank.columns" not in run.warnings


def test_what_holds_no_ids_is_skipped_with_the_reason(run):
    skipped = run.record["columns"]["skipped"]
    assert "index that pandas saved" in skipped["__index_level_0__"]
    assert "embeddings" in skipped["embedding_vector"]
    assert "only if --features names it" in skipped["embedding"]
    assert skipped["slot10"] == "it is part of 'slots'"


@pytest.mark.slow
def test_spark_reads_each_shape_as_the_direct_reader_does(run, ranked, logs):
    assert_same_ranking(run, ranked(logs, feeder="spark", **SETTINGS))


@pytest.mark.slow
def test_joint_takes_each_shape_for_a_copy_and_ranks_the_dense_inputs(ranked, logs):
    run = ranked(logs, methods="joint", **SETTINGS)
    provenance = RunFolder.at(run.path).read_ranking("joint").provenance
    for label, rows in run.ranking("joint").groupby("label"):
        first, second, *_ = rows["feature"]
        covers = dict(zip(rows["feature"], rows["covered_by"].fillna(rows["feature"]), strict=True))
        for twins in (["clean", *TWINS_OF_CLEAN], ["weighted", *TWINS_OF_WEIGHTED]):
            assert {covers[twin] for twin in twins} in ({first}, {second})
        best, level, again = dense_inputs_of(provenance, label)
        assert ({best.name, again.name}, level.name) == ({"bid", "bid_again"}, "level")
        assert again.score < 0.1 * again.alone


def test_a_missing_setting_is_named_and_titles_and_times_get_no_advice(ranked, tmp_path):
    table = shaped_logs(2000)
    numbers = table["slot1"].to_pylist()
    table = with_columns(
        table.select(["click", "caret_text", "control_text", "weighted_text", "left_padded"]),
        title=[f"The {'Very ' * (n % 3)}Long Road, Part {n} (19{n:02})" for n in numbers],
        when=[f"2026-01-01 10:{n % 60:02}:00" for n in numbers],
        category=[["Home, Garden", "Arts and Crafts", "Toys"][n % 3] for n in numbers],
    )
    run = ranked(written(table, tmp_path / "logs.parquet"))
    advice = [
        w.partition("rank.columns: ")[2].partition(". If it was")[0] for w in run.record["warnings"]
    ]
    assert {k: v for entry in filter(None, advice) for k, v in yaml.safe_load(entry).items()} == {
        "caret_text": COLUMNS["caret_text"],
        "control_text": COLUMNS["control_text"],
        "weighted_text": COLUMNS["weighted_text"],
        "left_padded": {"padding": "0"},
    }
    assert "--padding 0" in run.warnings


def test_inspect_proposes_the_settings_that_the_shapes_need(spark, lofar, tmp_path):
    table = shaped_logs(2000)
    table = table.select(sorted(table.column_names, key=lambda name: (len(name), name)))
    slots = {f"item{n}": table[f"slot{n}"] for n in (1, 2, 3)}
    fields = {f"C{n}": np.random.default_rng(n).integers(0, 5, 2000) for n in (1, 2, 3)}
    file = written(with_columns(table, **slots, **fields), tmp_path / "logs.parquet")
    assert "lists.35" in lofar("inspect", file, "--write-config", tmp_path / "first.yaml").out
    columns = yaml.safe_load((tmp_path / "first.yaml").read_text())["rank"]["columns"]
    assert columns["item_list"] == {"from": "item1..item3", "padding": "0"}
    assert columns["weighted_text"] == COLUMNS["weighted_text"]
    assert "C_list" not in columns


def test_a_map_of_numbers_is_kept_as_undecided_until_it_is_called_features(ranked, lofar, tmp_path):
    table = shaped_logs(3000)
    numbers = [[(7, seconds)] for seconds in table["watch"].to_pylist()]
    table = with_columns(
        table.select(["click", "clean"]),
        numbers=pa.array(numbers, pa.map_(pa.int32(), pa.float64())),
    )
    run = ranked(file := written(table, tmp_path / "logs.parquet"))
    assert "weight_size" in run.flags("numbers")
    assert "values: features" in run.warnings
    assert lofar("select", run.path, "--budget", 1).status == 0
    assert json.loads((run.path / "selection.json").read_text())["undecided"] == ["numbers"]
    again = ranked(file, run.path, columns={"numbers": {"values": "features"}})
    assert again.record["columns"]["dense"] == ["numbers.7"]


def test_a_key_that_only_one_late_row_has_is_a_feature_and_the_source_may_go(ranked, tmp_path):
    table, kind = small_logs().select(["click", "tags"]), pa.map_(pa.string(), LISTS)
    maps = [[("a.b", tags)] for tags in table["tags"].to_pylist()]
    maps[-1].append(("late", [1]))
    written(table[:10], tmp_path / "logs" / "old.parquet")
    file = written(with_columns(table, m=pa.array(maps, kind)), tmp_path / "logs" / "new.parquet")
    run = ranked(file.parent, features="m")
    assert set(run.scores()) == {"m.a.b", "m.late"}
    file.unlink()
    assert set(ranked(file.parent, run.path, features="m.a*", k=8).scores()) == {"m.a.b"}


def test_a_map_with_too_many_keys_is_a_list_of_them(ranked, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "MAX_KEYS", 10)
    table = small_logs().select(["click", "strong"])
    maps = pa.array([[(v, [1])] for v in table["strong"].to_pylist()], pa.map_(pa.int64(), LISTS))
    run = ranked(written(with_columns(table, seen=maps), tmp_path / "logs.parquet"))
    assert run.scores()["seen"] == run.scores()["strong"]
    assert "values: ignored" in run.warnings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"caret_txt": {"separator": "^"}}}, "Did you mean 'caret_text'"),
        ({"columns": {"both": {"from": "click,slot1"}}}, "'click' cannot be part of the list"),
        ({"columns": {"both": {"from": "clean,slot1"}}}, "joins single IDs"),
        ({"features": "lists.53"}, "no such column"),
        ({"label": "clicks"}, r"share\(clicks, TRIALS\)"),
        ({"label": "watch"}, r"amount\(watch\)"),
        ({"label": "r=share(impressions, clicks)"}, "not a share from 0 to 1"),
        ({"label": "r=amount(0 * watch)"}, "same value"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(ranked, logs, settings, message):
    with pytest.raises(InputError, match=message):
        ranked(logs, **settings)


def test_maps_in_json_lines_keep_their_values(ranked, tmp_path):
    table = shaped_logs(2000).select(["click", "clean", "weighted", "lists"])
    table = with_columns(table, event=np.arange(2000))
    lines = (
        row | {name: dict(row[name]) for name in ("weighted", "lists")} for row in table.to_pylist()
    )
    (tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run, twin = (
        ranked(file, key="event")
        for file in (tmp_path / "logs.jsonl", written(table, tmp_path / "logs.parquet"))
    )
    assert run.scores() == twin.scores()


@pytest.mark.slow
def test_the_selector_leaves_vectors_alone_unless_named_and_drops_keys_of_maps(spark):
    logs = small_logs(1500).to_pylist()
    rows = [
        (
            r["click"],
            Vectors.sparse(20, {r["strong"]: 1.0}),
            {"s": [r["strong"]], "n": [r["noise"]]},
        )
        for r in logs
    ]
    frame = spark.createDataFrame(rows, ["label", "features", "ids"])
    pruned = LoFarSelector(budget=1).fit(frame).transform(frame)
    assert pruned.columns == frame.columns
    assert pruned.select(F.map_keys("ids")).distinct().collect() == [(["s"],)]
    scores = dict(rank_features(frame, label="label").select("feature", "score").collect())
    assert scores["features"] == scores["ids.s"] > max(scores["ids.n"], 0)
