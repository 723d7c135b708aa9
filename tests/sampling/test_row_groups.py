import numpy as np
import pyarrow as pa
import pytest

from lofar_spark import rank_features
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.errors import InputError
from lofar_spark.preparing.job import prepare
from tests.ranked_runs import (
    assert_same_ranking,
    damage_column,
    small_logs,
    with_columns,
    written,
)

LOGS = small_logs(6000)
GROUP_ROWS = 250
NAMES = ["a b", "c+d", "e%20f", "é", "day=1/g", "day=2/g"]
BY_GROUP = {"sample_by": "row_group", "sample": 900, "features": "strong,tags"}


def stored(table, folder):
    for index, name in enumerate(NAMES):
        rows = table.slice(1000 * index, 1000)
        written(rows, folder / f"{name}.parquet", row_group_size=GROUP_ROWS)
    return folder


@pytest.fixture
def logs(tmp_path):
    return stored(LOGS, tmp_path / "logs")


def events(run):
    """Each sampled row's place in `LOGS`."""
    sample = run.sample
    firsts = [1000 * NAMES.index(name.removesuffix(".parquet")) for name in sample.facts.files]
    return np.array(firsts)[sample.files] + sample.positions


def groups(run):
    return set(events(run) // GROUP_ROWS)


@pytest.mark.slow
def test_the_seed_picks_just_enough_row_groups_and_the_draw_in_them_is_stratified(ranked, logs):
    run, again, other = (ranked(logs, seed=seed, **BY_GROUP) for seed in (0, 0, 1))
    assert (len(run.sample), len(groups(run))) == (900, 4)
    assert "4 of 24 row groups" in run.warnings
    assert events(run).tolist() == events(again).tolist()
    assert groups(run) != groups(other)

    click = LOGS["click"].to_numpy()
    in_groups = np.isin(np.arange(len(LOGS)) // GROUP_ROWS, list(groups(run)))
    assert run.sample.labels["click"].tolist() == click[events(run)].tolist()
    assert click[events(run)].sum() == pytest.approx(0.9 * click[in_groups].sum(), abs=1)


@pytest.mark.slow
def test_what_was_not_drawn_is_not_read(ranked, logs):
    whole = ranked(logs, **BY_GROUP)
    drawn = groups(whole)
    files = {index: logs / f"{name}.parquet" for index, name in enumerate(NAMES)}
    unused = [file for index, file in files.items() if all(g // 4 != index for g in drawn)]
    partly_used = [file for i, file in files.items() if 4 * i not in drawn and file not in unused]
    assert unused
    assert partly_used
    for file in unused:
        damage_column(file, "click")
    assert_same_ranking(ranked(logs, feeder="spark", **BY_GROUP), whole)
    for file in partly_used:
        damage_column(file, "strong")
    assert_same_ranking(ranked(logs, **BY_GROUP), whole)
    with pytest.raises(InputError, match="damaged"):
        ranked(logs, sample=900)


def test_more_row_groups_are_taken_when_where_and_null_labels_leave_too_few_rows(ranked, tmp_path):
    click = pa.array(LOGS["click"].to_numpy(), mask=np.arange(len(LOGS)) % 2 == 0)
    logs = stored(with_columns(LOGS, click=click), tmp_path / "logs")
    run = ranked(logs, where="noise < 25", **BY_GROUP)
    assert len(run.sample) == 900
    assert 12 < len(groups(run)) < 24
    assert set(events(run) // 1000) == set(range(len(NAMES)))
    assert (LOGS["noise"].to_numpy()[events(run)] < 25).all()


@pytest.mark.parametrize("size", ["all", 5900])
@pytest.mark.slow
def test_a_sample_that_needs_every_row_group_is_the_sample_by_row(ranked, logs, size):
    by_group = ranked(logs, **BY_GROUP | {"sample": size})
    assert_same_ranking(
        by_group, ranked(logs, sample=size, learn_from="sample", features=BY_GROUP["features"])
    )
    assert "row groups" not in by_group.warnings


@pytest.mark.slow
def test_both_feeders_prepare_the_same_rows_although_keys_recur_elsewhere(ranked, tmp_path):
    logs = stored(with_columns(LOGS, event=np.arange(len(LOGS)) % 1000), tmp_path / "logs")
    runs = [ranked(logs, feeder=f, key="event", **BY_GROUP) for f in ("direct", "spark")]
    assert_same_ranking(*runs)
    added = []
    for run in runs:
        before = run.files()
        prepare(PrepareConfig(run=str(run.path)))
        files = run.files()
        added.append({n: files[n] for n in files if n not in before and not n.endswith(".json")})
    assert len(added[0]) > 2
    assert added[0] == added[1]


@pytest.mark.slow
def test_columns_may_be_named_as_the_bounds_of_a_row_group_are(ranked, tmp_path):
    named = with_columns(LOGS, file=LOGS["strong"], start=LOGS["weak"], stop=LOGS["noise"])
    logs, settings = stored(named, tmp_path / "logs"), BY_GROUP | {"features": "file,start,stop"}
    run = ranked(logs, **settings)
    assert (len(run.sample), len(groups(run))) == (900, 4)
    assert_same_ranking(ranked(logs, feeder="spark", **settings), run)


def test_a_lone_file_and_a_text_file_can_be_sampled_by_row_group(ranked, tmp_path):
    file = written(LOGS, tmp_path / "logs.parquet", row_group_size=GROUP_ROWS)
    assert len(set(ranked(file, **BY_GROUP).sample.positions // GROUP_ROWS)) == 4
    (tmp_path / "text").mkdir()
    for index in range(6):
        rows = LOGS.slice(1000 * index, 1000).select(["click", "strong"]).to_pandas()
        rows.to_csv(tmp_path / "text" / f"{index}.csv", index=False)
    assert "1 of 6 row groups" in ranked(tmp_path / "text", **BY_GROUP | {"features": ()}).warnings


def test_a_folder_is_bound_to_the_way_of_sampling(ranked, logs):
    run = ranked(logs, **BY_GROUP)
    assert ranked(logs, run.path, **BY_GROUP).counts["reused"] == 2
    with pytest.raises(InputError, match="sample_by was 'row_group'"):
        ranked(logs, run.path, **BY_GROUP | {"sample_by": "row"})


def test_a_dataframe_has_no_row_groups(spark):
    frame = spark.range(10).selectExpr("id", "id % 2 as click")
    with pytest.raises(InputError, match="needs plain Parquet files, but the input is a DataFrame"):
        rank_features(frame, label="click", sample_by="row_group")
