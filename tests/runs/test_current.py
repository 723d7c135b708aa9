"""Results that no longer match the run's settings are left out, and named."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from lofar_spark.runs.current import Results, current_rankings
from lofar_spark.runs.fingerprints import NETWORK_INPUTS, Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from tests.made_runs import (
    add_ranking,
    add_references,
    add_retrains,
    change_record,
    fingerprint_of,
    made_run,
    table,
    written,
)

SCORES = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}
CHECKED = "Checked by a retrain"
LARGE = {"name": "a", "rows": 50_000_000, "dim": 64, "features": ("a",)}
CHANGES = {
    Input.SAMPLE: {"sample_id": "another"},
    Input.FEATURES: {"columns": {"features": ("a", "b", "c", "d", "e")}},
    Input.DENSE: {"columns": {"dense": ("price",)}},
    Input.LISTS: {"config": {"list_cap": 1}},
    Input.TABLES: {"tables": (table("a", 10),)},
    Input.ESTIMATOR: {"config": {"k": 4}},
    Input.BASE_SCORE: {"config": {"base_score": ("model",)}},
}


def page_of(lofar, run):
    assert lofar("report", run).status == 0
    return Path(f"{run}/report.html").read_text()


def retrained(run):
    add_references(run, 0.9)
    add_retrains(run, "lofar", {("a", "b"): 0.91})
    return run


def with_tables(run, *tables):
    made = (table("any", 1).model_copy(update={"bytes_per_value": 4} | t) for t in tables)
    change_record(run, tables=tuple(made))
    return run


@pytest.fixture
def format_1(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "format-1" / "run"
    return RunFolder.at(shutil.copytree(stored, tmp_path / "old"))


@pytest.mark.parametrize("changed", CHANGES)
def test_a_change_shows_in_its_own_input_and_in_no_other(tmp_path, changed):
    run = made_run(tmp_path, SCORES)
    fingerprint = fingerprint_of(run, *Input)
    change_record(run, **CHANGES[changed])

    assert fingerprint.changed_in(run.read_record()) == [changed]
    assert fingerprint.key("a") != Fingerprint.of(run.read_record(), Input).key("a")


def test_an_older_trained_ranking_does_not_bring_an_excluded_leak_back(lofar, tmp_path):
    run = made_run(tmp_path, {"leak": 0.9} | SCORES)
    fingerprint = fingerprint_of(run, *NETWORK_INPUTS)
    add_ranking(run, "shuffle", {"leak": 0.9} | SCORES, fingerprint=fingerprint)
    lofar("select", run, "--budget", 2)
    assert (tmp_path / "export" / "shuffle.csv").exists()
    made_run(tmp_path, SCORES)

    ended = lofar("select", run, "--budget", 2)

    selection = json.loads((tmp_path / "selection.json").read_text())
    assert (selection["keep"], selection["drop"]) == (["a", "b"], ["c", "d"])
    assert not (tmp_path / "export" / "shuffle.csv").exists()
    remedy = f"lofar-train rank {run} --methods shuffle"
    assert remedy in ended.err
    assert remedy in lofar("diff", run, run).err
    assert "rankings/shuffle.parquet was made before" in page_of(lofar, run)
    for command in (["select", run, "--budget", 2], ["diff", run, run]):
        refused = lofar(*command, "--method", "shuffle")
        assert (refused.status, remedy in refused.err) == (2, True)


def test_a_stale_joint_ranking_gives_way_to_lofar(lofar, tmp_path):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "joint", SCORES | {"d": 0.9}, fingerprint=fingerprint_of(run, Input.DENSE))
    assert list(current_rankings(run)) == ["joint", "lofar"]
    change_record(run, **CHANGES[Input.DENSE])

    ended = lofar("select", run, "--budget", 1)

    assert list(current_rankings(run)) == ["lofar"]
    assert (tmp_path / "export" / "keep.txt").read_text() == "a\n"
    assert "rankings/joint.parquet was made before the run's dense inputs changed" in ended.err
    assert "Run: lofar rank" in ended.err


def test_a_stale_lofar_ranking_does_not_give_way_to_coverage(lofar, tmp_path):
    run = made_run(tmp_path, SCORES, method="coverage")
    add_ranking(run, "lofar", SCORES, fingerprint=fingerprint_of(run, Input.ESTIMATOR))
    change_record(run, **CHANGES[Input.ESTIMATOR])

    for command in (["select", run, "--budget", 1], ["report", run], ["diff", run, run]):
        ended = lofar(*command)
        assert (ended.status, "rankings/lofar.parquet was made" in ended.err) == (2, True)


def test_a_staged_ranking_lasts_while_its_first_stage_picks_the_same_candidates(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "bsn@lofar-2", {"b": 2, "a": 1})
    add_ranking(run, "shuffle@bsn@lofar-2-1", {"b": 1})
    made_run(tmp_path, SCORES | {"b": 0.5})
    assert len(current_rankings(run)) == 3

    made_run(tmp_path, SCORES | {"c": 0.5})

    left_out = Results.of(run).rankings.left_out
    assert list(left_out) == ["bsn@lofar-2", "shuffle@bsn@lofar-2-1"]
    assert left_out["bsn@lofar-2"].command.endswith("--methods bsn --candidates lofar:2")


@pytest.mark.parametrize("changed", [Input.FEATURES, Input.DENSE, Input.LISTS, Input.TABLES])
def test_a_retrain_under_other_settings_checks_nothing(lofar, tmp_path, changed):
    run = retrained(
        made_run(tmp_path, SCORES | {"e": 0.0} if changed is Input.FEATURES else SCORES)
    )
    assert CHECKED in lofar("select", run, "--budget", 2).out
    assert CHECKED in page_of(lofar, run)

    if changed is Input.FEATURES:
        made_run(tmp_path, SCORES)
    else:
        change_record(run, **CHANGES[changed])

    page, ended = page_of(lofar, run), lofar("select", run, "--budget", 2)
    assert CHECKED not in page + ended.out
    assert f"{changed} changed" in page
    assert f"lofar-train retrain {run} --budgets 2" in ended.err
    assert lofar("select", run, "--retain-gain", 0.5).status == 2


def test_retrains_of_sets_that_a_ranking_no_longer_picks_decide_nothing(lofar, tmp_path):
    run = retrained(made_run(tmp_path, SCORES))
    add_retrains(run, "lofar", {("a", "b", "c"): 0.9})
    made_run(tmp_path, SCORES | {"c": 0.35})

    ended = lofar("select", run, "--retain-gain", 0.5)

    assert (ended.status, "--budgets 2" in ended.err) == (2, True)
    assert CHECKED in lofar("select", run, "--budget", 3).out


@pytest.mark.parametrize(
    "change",
    [{"rows": 1_000, "dim": 4}, {"rows": 1_000}, {"pooling": "mean"}, {"features": ("a", "c")}],
)
def test_a_retrain_does_not_check_other_tables_that_are_given_to_select(lofar, tmp_path, change):
    run = retrained(with_tables(made_run(tmp_path / "run", SCORES), LARGE))
    command = "select", run, "--budget", 2, "--tables"
    assert CHECKED in lofar(*command, written(tmp_path / "same.json", [LARGE])).out

    other = written(tmp_path / "other.json", [LARGE | change])
    ended = lofar(*command, other)

    assert CHECKED not in ended.out + page_of(lofar, run)
    assert "NE for 'click' rises by 1.11%" in ended.out
    assert "Not checked: the retrain had other tables." in ended.out
    assert "--tables FILE" in ended.out
    assert "other tables" in lofar("select", run, "--retain-gain", 0.5, "--tables", other).err

    retrained(with_tables(run, LARGE | change))
    assert CHECKED in page_of(lofar, run)


@pytest.mark.parametrize(
    ("shape", "is_checked"),
    [({"rows": 10**6}, True), ({"rows": 10}, False), ({"rows": 10**6, "dim": 64}, False)],
)
def test_a_default_table_checks_only_a_listed_one_that_trains_alike(
    lofar, tmp_path, shape, is_checked
):
    run = retrained(made_run(tmp_path / "run", SCORES))
    tables = written(tmp_path / "tables.json", [{"name": "t", "features": "a"} | shape])

    assert (CHECKED in lofar("select", run, "--budget", 2, "--tables", tables).out) == is_checked


@pytest.mark.parametrize("changed", [Input.LISTS, Input.TABLES, Input.ESTIMATOR])
def test_a_selection_is_stale_even_if_the_order_stays(lofar, tmp_path, changed):
    run = made_run(tmp_path, SCORES)
    lofar("select", run, "--budget", 3)
    assert "top 3" in lofar("diff", run, run).out
    change_record(run, **CHANGES[changed])

    compared = lofar("diff", run, run)

    assert "This is a suggestion" in page_of(lofar, run)
    assert "top 1" in compared.out
    assert f"selection.json was made before the run's {changed} changed" in compared.err


def test_format_1_results_stay_current_when_run_json_is_written_again(format_1):
    change_record(format_1)

    results = Results.of(format_1)

    assert results.record.format_version == 3
    assert list(results.rankings.current) == ["coverage", "joint", "lofar"]
    stored = pq.read_table(f"{format_1}/retrains.parquet")
    assert results.retrains.current.select(stored.column_names) == stored
    assert results.selection.current.keep == ("device_bought_cities", "page_liked_keywords")


def test_format_1_results_keep_the_fingerprints_of_their_own_settings(format_1):
    dense = format_1.read_record().columns.dense
    for _ in range(2):
        change_record(format_1, columns={"dense": dense[:1]})
        results = Results.of(format_1)
        assert list(results.rankings.left_out) == ["joint"]
        assert (len(results.retrains.current), results.selection.current) == (0, None)

    change_record(format_1, columns={"dense": dense})
    results = Results.of(format_1)
    assert results.rankings.left_out == results.retrains.left_out == {}
    assert results.selection.current


def test_what_was_already_stale_in_format_1_is_left_out(format_1):
    features = dict.fromkeys([*format_1.read_record().columns.features, "leak"], 0.1)
    add_ranking(format_1, "shuffle", features, format_version=1)
    add_ranking(format_1, "bsn", dict(list(features.items())[:3]), format_version=1)

    assert set(Results.of(format_1).rankings.left_out) == {"shuffle", "bsn"}


def test_format_1_results_whose_settings_are_lost_are_left_out(format_1):
    change_record(format_1)
    format_1.private("format-1").delete()

    assert current_rankings(format_1) == {}
