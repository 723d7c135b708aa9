import gc
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from lofar_spark import InputError, LoFarSelector, Run, rank_features
from lofar_spark.config.rank import RankSettings
from lofar_spark.ranking import api
from lofar_spark.ranking.methods import METHODS
from lofar_spark.runs.rankings import is_trained
from lofar_spark.spark import folders
from tests.ranked_runs import small_logs, with_columns, written

LOGS = with_columns(small_logs(), twin=small_logs()["strong"])


@pytest.fixture
def file(tmp_path):
    return written(LOGS, tmp_path / "logs.parquet")


@pytest.fixture
def frame(spark, file):
    return spark.read.parquet(str(file))


def test_the_typed_keywords_are_the_settings():
    assert {*api.RankOptions.__annotations__, "label"} == {*RankSettings.model_fields, "base_score"}


@pytest.mark.slow
def test_a_dataframe_gets_the_joint_ranking_of_the_command(ranked, frame, file):
    settings = {"key": "event", "sample": 2000}
    found = rank_features(frame, "click", method="joint", **settings).toPandas()
    expected = ranked(file, methods="joint", **settings).ranking("joint")
    pd.testing.assert_frame_equal(found[["feature", "score"]], expected[["feature", "score"]])


def test_a_selector_by_joint_spends_no_place_on_a_copy(frame):
    selector = LoFarSelector(labelCol="click", budget=2, method="joint", options={"key": "event"})
    assert selector.fit(frame).selectedFeatures == ["strong", "tags"]


def test_a_run_ranks_selects_and_reports_and_its_scratch_folder_goes_with_it(frame):
    run = Run.rank(frame, label="click", methods=["joint"], key="event")
    assert set(run.ranking()["method"]) == {"joint"}
    assert set(run.ranking("lofar")["feature"][:2]) == {"strong", "twin"}
    assert run.select(budget=2).keep == ("strong", "tags")
    assert "The plan keeps 2 of 5," in Path(run.report()).read_text()
    folder = Path(run.path)
    del run
    gc.collect()
    assert not folder.exists()


@pytest.mark.slow
def test_a_kept_run_serves_the_commands_and_is_bound_to_its_rows(lofar, frame, file, tmp_path):
    out = tmp_path / "run"
    Run.rank(frame, label="click", key="event", out=out)
    with pytest.raises(InputError, match="holds a run on other rows"):
        Run.rank(frame.where("noise > 0"), label="click", key="event", out=out)
    by_path = Run.rank(file, label="click", key="event")
    file.unlink()
    assert lofar("prepare", out).status == 0
    assert Run.open(out).select(max_bytes="50%").keep == by_path.select(max_bytes="50%").keep
    assert json.loads((out / "selection.json").read_text())["keep"]
    with pytest.raises(InputError, match="is not a run folder"):
        Run.open(tmp_path)


def test_a_cluster_uses_a_scratch_folder_below_the_checkpoint_directory(
    frame, monkeypatch, tmp_path
):
    monkeypatch.setattr(api, "shares_our_disk", lambda _: False)
    monkeypatch.setattr(
        frame.sparkSession.sparkContext, "getCheckpointDir", lambda: f"file:{tmp_path}"
    )
    run = Run.rank(frame, "click", key="event", sample=2000)
    assert Path(run.path).parent == tmp_path
    assert run.ranking()["method"][0] == "joint"
    del run
    assert not list(tmp_path.glob("_lofar-*"))


@pytest.mark.slow
def test_with_no_shared_folder_lofar_learns_from_every_row_and_joint_asks_for_one(
    frame, monkeypatch, caplog, tmp_path
):
    settings = {"key": "event", "sample": 2000}
    shared = rank_features(frame, "click", **settings).drop("seconds").collect()
    monkeypatch.setattr(api, "shares_our_disk", lambda _: False)
    monkeypatch.setattr(folders, "_spark_directories", lambda _: [str(tmp_path)])
    monkeypatch.setattr(folders, "_can_use", lambda _: False)
    monkeypatch.setattr(api.log, "propagate", True)
    assert rank_features(frame, "click", **settings).drop("seconds").collect() == shared
    assert not list(tmp_path.glob("_lofar-*"))
    assert Run.rank(frame, "click", **settings).ranking()["method"][0] == "lofar"
    assert "the features are ranked by lofar" in caplog.text
    assert LoFarSelector(labelCol="click", budget=1).fit(frame).selectedFeatures == ["strong"]
    with pytest.raises(InputError, match="Name one with out="):
        rank_features(frame, "click", method="joint")


def test_the_callers_time_zone_changes_no_result_and_is_left_as_it_was(spark, ranked, tmp_path):
    minutes = pd.date_range("2026-03-07", periods=len(LOGS), freq="min", tz="UTC", unit="us")
    file = written(with_columns(LOGS, at=pa.array(minutes)), tmp_path / "logs.parquet")
    settings = {"key": "at", "where": "at >= '2026-03-07 12:00:00'", "features": "strong"}
    expected = ranked(file, **settings).scores()
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    try:
        found = rank_features(spark.read.parquet(str(file)), "click", **settings).collect()
        assert ranked(file, **settings).scores() == {"strong": found[0].score} == expected
        assert spark.conf.get("spark.sql.session.timeZone") == "America/Los_Angeles"
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")


def test_an_unknown_method_is_refused_with_those_that_there_are(frame):
    with pytest.raises(InputError, match="'lofar', 'coverage', 'joint', 'incremental'"):
        rank_features(frame, "click", method="xgb")
    with pytest.raises(InputError, match="needs --base-score"):
        rank_features(frame, "click", method="incremental")


def test_no_method_of_the_registry_is_taken_for_a_trained_one():
    assert not any(map(is_trained, METHODS))
