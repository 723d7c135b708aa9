import os

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.comparisons import signal_held
from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.sources.generated import LABELS, AdLogs
from lofar_spark.storage import Location
from tests.ranked_runs import (
    Run,
    assert_same_ranking,
    damage_column,
    small_logs,
    with_columns,
    written,
)


@pytest.fixture
def logs(tmp_path):
    return written(small_logs(), tmp_path / "logs.parquet")


def test_a_run_holds_its_record_and_both_rankings(ranked, logs):
    run = ranked(logs, key="event")
    assert run.of().index.tolist() == ["strong", "tags", "weak", "noise"]
    assert run.of()["rank"].tolist() == [1, 2, 3, 4]
    assert run.flags("noise") == {"no_signal"}
    # All but `tags` are always there, and then the more even spread of IDs comes first.
    assert run.ranking("coverage")["feature"].tolist() == ["noise", "strong", "weak", "tags"]
    record = run.record
    assert (record["format_version"], record["status"]) == (3, "done")
    assert record["columns"]["dense"] == ["price"]
    assert set(record["columns"]["skipped"]) == {"event", "click"}
    assert all(stage["wall_seconds"] > 0 for stage in record["stages"].values())
    assert (pq.read_table(run.path / "rankings/lofar.parquet")["seconds"].to_numpy() > 0).all()


def test_running_again_scores_only_what_is_new(ranked, logs):
    run = ranked(logs, features="strong,weak")
    run = ranked(logs, out=run.path, features="strong,weak,tags,noise")
    assert run.counts == {"scored": 2, "reused": 2, "failed": 0}
    before = run.files()
    run = ranked(logs, out=run.path, features="strong,weak,tags,noise")
    assert run.counts == {"scored": 0, "reused": 4, "failed": 0}
    assert run.files() == before
    assert_same_ranking(run, ranked(logs, features="strong,weak,tags,noise"))


@pytest.mark.parametrize("change", [{"k": 3}, {"aggregate": "max"}, {"list_separator": "w"}])
@pytest.mark.slow
def test_other_settings_never_reuse_a_score(ranked, logs, change):
    run = ranked(logs, out=ranked(logs).path, **change)
    assert run.counts["reused"] == 0
    assert_same_ranking(run, ranked(logs, **change))


def test_a_ranking_that_is_no_longer_asked_for_does_not_go_stale(ranked, logs):
    run = ranked(logs, out=ranked(logs, features="weak").path, features="tags", methods="lofar")
    assert run.ranking("coverage")["feature"].tolist() == ["tags"]


def test_a_folder_refuses_another_sample_by_name_and_keeps_what_it_has(ranked, logs):
    run = ranked(logs)
    before = run.record
    for change in ({"seed": 1}, {"where": "noise > 1"}, {"label": "y=price > 0.5"}, {"sample": 99}):
        with pytest.raises(InputError, match=f"{next(iter(change))} was .*, and is now"):
            ranked(logs, out=run.path, **change)
    os.utime(logs, ns=(0, 0))
    with pytest.raises(InputError, match=r"logs\.parquet, has changed"):
        ranked(logs, out=run.path)
    assert run.record == before


@pytest.mark.slow
def test_a_failed_feature_stops_no_other_and_is_tried_again(spark, lofar, ranked, logs, tmp_path):
    mend = damage_column(logs, "weak")
    run = Run(tmp_path / "run")
    ended = lofar("rank", logs, "--label", "click", "--out", run.path)
    assert (ended.status, run.record["status"]) == (3, "partial")
    assert "'weak' failed" in ended.err
    assert run.of()["status"].tolist() == ["ok"] * 4 + ["failed"]
    assert run.of().loc["weak", "error"]

    mend()
    ended = lofar("rank", logs, "--label", "click", "--out", run.path)
    assert (ended.status, run.record["status"]) == (0, "done")
    assert "1 feature scored, 4 reused, 0 failed" in ended.out
    assert_same_ranking(run, ranked(logs))


def test_a_second_rank_on_a_busy_folder_is_refused_and_harms_nothing(ranked, logs):
    run = ranked(logs)
    with RunFolder.at(run.path).exclusive("rank"), pytest.raises(InputError, match="at work in"):
        ranked(logs, out=run.path, k=5)
    assert ranked(logs, out=run.path).counts["reused"] == 5


def test_a_newer_format_is_refused_with_the_way_out(ranked, logs):
    run = ranked(logs)
    file = run.path / "run.json"
    file.write_text(file.read_text().replace('"format_version": 3', '"format_version": 99'))
    with pytest.raises(InputError, match="Upgrade lofar-spark"):
        ranked(logs, out=run.path)


@pytest.mark.slow
def test_the_top_features_hold_the_planted_signal(ranked, tmp_path):
    logs = AdLogs(rows=1_000_000, features=50, seed=1)
    logs.write(Location.parse(tmp_path / "logs"))
    order = ranked(tmp_path / "logs", label=LABELS).of("click").index.tolist()
    for budget in (5, 10, 21):
        assert signal_held(logs.truth(), order[:budget]) >= 0.9
    assert signal_held(logs.truth(), order[-10:]) < 0.1


@pytest.mark.slow
def test_a_catalog_table_goes_through_spark_and_is_bound_to_its_rows(spark, ranked, logs):
    spark.read.parquet(str(logs)).write.saveAsTable("default.plain_logs")
    run = ranked("default.plain_logs", key="event")
    assert run.record["feeder"] == {"name": "spark", "reason": "the input is a catalog table"}
    assert_same_ranking(run, ranked(logs, key="event"))
    spark.read.parquet(str(logs)).limit(1).write.insertInto("default.plain_logs")
    with pytest.raises(InputError, match="has changed"):
        ranked("default.plain_logs", out=run.path, key="event")
    spark.sql("DROP TABLE default.plain_logs")
    assert ranked("default.plain_logs", out=run.path, key="event", k=5).counts["scored"] == 4


def test_jobs_are_named_in_sparks_ui(spark, ranked, logs):
    ranked(logs)
    jobs = spark.sparkContext._jsc.sc().statusStore().jobsList(None)
    names = {jobs.apply(index).description().toString() for index in range(min(jobs.size(), 8))}
    assert {"Some(lofar: Drawing the sample)", "Some(lofar: Scoring features)"} <= names


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_a_segment_gets_its_own_gain_and_its_column_stays_an_input(ranked, tmp_path, feeder):
    random, logs = np.random.default_rng(0), small_logs(20_000)
    days, niche = random.integers(1200, size=len(logs)), random.integers(4, size=len(logs))
    click = np.where(days < 60, niche % 2 == (random.random(len(logs)) < 0.9), logs["click"])
    file = written(with_columns(logs, days=days, niche=niche, click=click), tmp_path / "x.parquet")
    segments = ["new=days < 60", "none=days < 0"]
    run = ranked(file, segment=segments, dense="days", methods="joint", key="event", feeder=feeder)

    assert "days" in run.record["columns"]["dense"]
    assert "The segment 'none' has under 10" in run.warnings
    for method in ("lofar", "joint"):
        row = run.ranking(method).set_index("feature").loc["niche"]
        [new] = row["segments"]
        assert (new["name"], new["share"]) == ("new", pytest.approx(0.05, abs=0.01))
        assert new["gain"] > max(5 * row["score"], 3 * new["error"])


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        ("weak > 1", "needs a name"),
        ("a=nope > 1", "cannot be computed"),
        ("a=noise", "true or false"),
    ],
)
def test_a_segment_that_is_no_named_condition_is_refused(ranked, tmp_path, segment, message):
    with pytest.raises(InputError, match=message):
        ranked(written(small_logs(), tmp_path / "x.parquet"), segment=segment)
