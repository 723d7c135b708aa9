from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from lofar_spark.errors import InputError
from lofar_spark.estimator.joint.search import Search
from lofar_spark.ranking.searching import scratch
from lofar_spark.runs.folder import RunFolder
from lofar_spark.storage import Location
from tests.ranked_runs import Run, damage_column, small_logs, with_columns, written
from tests.searches import signs

SETTINGS = {"key": "event", "methods": "joint"}


def logs():
    table = small_logs(6000)
    strong = table["strong"].to_numpy()
    model = expit(-0.8 + 1.2 * signs(strong))
    return with_columns(table, twin=[f"t{value}" for value in strong], model=model)


@pytest.fixture
def file(tmp_path):
    return written(logs(), tmp_path / "logs.parquet")


def test_joint_ranks_a_copy_last_and_alike_by_both_feeders(ranked, file):
    run = ranked(file, exclude="model", **SETTINGS)
    found = run.ranking("joint").set_index("feature")
    assert list(found.index) == ["strong", "tags", "weak", "noise", "twin"]
    assert found["covered_by"].dropna().to_dict() == {"twin": "strong"}
    assert list(run.of().index[:2]) == ["strong", "twin"]
    assert not (run.path / "_lofar" / "scratch").exists()
    lofar, joint = (RunFolder.at(run.path).read_ranking(m).provenance for m in ("lofar", "joint"))
    assert joint.timing.cpu_seconds > lofar.timing.cpu_seconds

    other = ranked(file, exclude="model", feeder="spark", **SETTINGS)
    pd.testing.assert_frame_equal(other.ranking("joint"), run.ranking("joint"), check_exact=True)


def test_a_search_is_reused_until_its_features_change(ranked, file):
    run = ranked(file, features="strong,weak", exclude="model", **SETTINGS)
    before = run.files()
    assert ranked(file, run.path, features="strong,weak", exclude="model", **SETTINGS).files() == (
        before
    )
    # The ranking is kept up to date, though this command does not name it.
    ranked(file, run.path, key="event", features="strong,weak,tags", exclude="model")
    assert list(run.ranking("joint")["feature"]) == ["strong", "tags", "weak"]


@pytest.mark.slow
def test_a_failed_feature_comes_last_and_joins_on_a_rerun(ranked, file):
    mend = damage_column(file, "strong")
    run = ranked(file, features="strong,weak", exclude="model", **SETTINGS)
    found = run.ranking("joint")
    assert found[["feature", "status"]].values.tolist() == [["weak", "ok"], ["strong", "failed"]]
    mend()
    ranked(file, run.path, features="strong,weak", exclude="model", **SETTINGS)
    assert list(run.ranking("joint")["feature"]) == ["strong", "weak"]


def test_a_failed_search_withholds_no_other_ranking(spark, lofar, file, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError("the search needs more")

    run = Run(tmp_path / "run")
    command = ["rank", file, "--label", "click", "--methods", "joint", "--out", run.path]
    with monkeypatch.context() as patch:
        patch.setattr(Search, "run", fail)
        ended = lofar(*command, "--features", "strong,weak", "--exclude", "model")
    assert (ended.status, run.record["status"]) == (3, "partial")
    assert "joint failed, and is tried again on a rerun: MemoryError" in ended.err
    assert list(run.of().index) == ["strong", "weak"]
    assert lofar("select", run.path, "--budget", 1).status == 0
    assert lofar(*command, "--features", "strong,weak", "--exclude", "model").status == 0
    assert list(run.ranking("joint")["feature"]) == ["strong", "weak"]


def test_searches_that_overlap_on_an_object_store_keep_apart(tmp_path, monkeypatch):
    run = RunFolder.at(tmp_path)
    monkeypatch.setattr(Location, "is_local", False)
    with scratch(run, "one") as first:
        Path(first.folder.url).mkdir(parents=True)
        first.put("term", {"codes": np.arange(3)})
        with scratch(run, "other") as second:
            Path(second.folder.url).mkdir()
            second.put("term", {"codes": np.arange(5)})
        assert first.get("term")["codes"].tolist() == [0, 1, 2]
    assert not first.folder.parent.files(recursive=True)


def test_validation_and_test_rows_do_not_touch_the_ranking(ranked, tmp_path):
    roles = np.tile(["fit", "fit", "score", "validation", "test"], 1200)
    table = with_columns(logs(), role=roles).select(["event", "role", "click", "strong", "price"])
    is_held_out = np.isin(roles, ["validation", "test"])
    changed = {name: table[name].to_numpy() for name in ("click", "strong", "price")}
    changed = {name: np.where(is_held_out, own[::-1], own) for name, own in changed.items()}
    one, other = (
        ranked(written(rows, tmp_path / f"{name}.parquet"), split="role", **SETTINGS)
        for name, rows in (("one", table), ("other", with_columns(table, **changed)))
    )
    pd.testing.assert_frame_equal(one.ranking("joint"), other.ranking("joint"), rtol=1e-4)


def test_a_dense_input_that_leaks_the_label_is_left_out_of_the_model(ranked, tmp_path):
    table = small_logs().select(["event", "click", "weak", "price"])
    table = with_columns(table, dwell=table["click"].to_numpy() + table["price"].to_numpy())
    run = ranked(written(table, tmp_path / "logs.parquet"), **SETTINGS)
    assert "'dwell' is undecided. It may leak the label 'click'" in run.warnings
    without = ranked(tmp_path / "logs.parquet", exclude="dwell", **SETTINGS)
    assert run.ranking("joint").equals(without.ranking("joint"))


def test_a_base_score_ranks_what_to_add_and_is_never_an_input(ranked, file):
    labels = ["click", "odd=weak = 'w1'"]
    run = ranked(file, key="event", label=labels, base_score="click=model")
    found = run.ranking("incremental").set_index("feature")
    assert (set(found["label"]), found.index[0]) == ({"click"}, "tags")
    assert abs(found.loc["strong", "score"]) < 0.002

    ranked(file, run.path, key="event", label=labels)
    assert run.record["columns"]["skipped"]["model"] == "it is the base score"
    pd.testing.assert_frame_equal(run.ranking("incremental").set_index("feature"), found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_score": "modle"}, "Did you mean 'model'"),
        ({"base_score": "strong"}, "'strong' is a bigint"),
        ({"base_score": "logit"}, "values outside 0 to 1"),
        ({"base_score": "clik=model"}, "no such label"),
        ({"base_score": ["model", "price"]}, "two columns"),
        ({"base_score": "model", "label": ["click", "odd=strong = 1"]}, "Say which label"),
    ],
)
def test_a_bad_base_score_is_refused_before_any_scoring(ranked, tmp_path, settings, message):
    file = written(with_columns(logs(), logit=np.linspace(-2, 2, 6000)), tmp_path / "logs.parquet")
    with pytest.raises(InputError, match=message):
        ranked(file, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_movielens_does_not_spend_two_of_four_places_on_the_movie(ranked, shared_data):
    run = ranked(shared_data / "ml1m.parquet", label="label", sample=200_000, methods="joint")
    assert {"title", "movie_id"} <= set(run.of().index[:4])
    assert len({"title", "movie_id"} & set(run.ranking("joint")["feature"][:4])) == 1
