import numpy as np
import pyarrow as pa
import pytest

from lofar_spark.errors import InputError
from lofar_spark.runs.sample import Role
from tests.ranked_runs import assert_same_ranking, small_logs, with_columns, written

LOGS = small_logs()
CLICK = LOGS["click"].to_numpy()
ROLE_NAMES = np.array(["fit", "score", "validation", "test"])


@pytest.fixture
def rank_table(ranked, tmp_path):
    def rank(table, **settings):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet"
        return ranked(written(table, file), **{"features": "strong,weak", **settings})

    return rank


def test_the_sample_has_the_asked_size_and_each_role_the_inputs_positive_rate(rank_table):
    label = rank_table(LOGS, sample=1000).record["labels"][0]
    assert sum(label["rows"].values()) == 1000
    for role, share in zip(ROLE_NAMES, (0.64, 0.16, 0.1, 0.1), strict=True):
        assert label["rows"][role] == pytest.approx(1000 * share, abs=2)
        assert label["positives"][role] == pytest.approx(1000 * share * CLICK.mean(), abs=1.5)


@pytest.mark.slow
def test_another_seed_draws_other_rows(rank_table):
    one, other = (set(rank_table(LOGS, sample=1000, seed=seed).sample.positions) for seed in (0, 1))
    assert len(one & other) == pytest.approx(1000 / 3, abs=60)


def test_under_time_the_roles_follow_one_another(rank_table):
    times = np.random.default_rng(0).permutation(len(LOGS))
    sample = rank_table(with_columns(LOGS, at=times), time="at").sample
    in_time_order = sample.roles[np.argsort(times[sample.positions])]
    assert np.bincount(in_time_order).tolist() == [1920, 480, 300, 300]
    assert (np.diff(in_time_order) >= 0).all()


@pytest.mark.slow
def test_every_spelling_of_time_gives_the_same_roles(ranked, tmp_path):
    seconds = (1_700_000_000 + 3600 * np.arange(len(LOGS))[::-1]).astype("datetime64[s]")
    iso = np.datetime_as_string(seconds)
    spellings = {
        "number": seconds.astype(np.int64),
        "nanoseconds": seconds.astype("datetime64[ns]"),
        "digits": seconds.astype(np.int64).astype(str),
        "iso": iso,
        "slashes": np.char.replace(np.char.replace(iso, "-", "/"), "T", " "),
    }
    file = written(with_columns(LOGS, **spellings), tmp_path / "logs.parquet")
    roles = [ranked(file, time=name, features="weak").sample.roles.tolist() for name in spellings]
    assert roles == [roles[0]] * len(spellings)
    assert roles[0][0] == Role.TEST


@pytest.mark.slow
def test_under_group_no_group_is_split_and_the_error_is_that_of_the_groups(rank_table):
    copies = pa.concat_tables([LOGS.slice(0, 600)] * 5)
    run = rank_table(copies, group="event")
    events = copies["event"].to_numpy()[run.sample.positions]
    assert len(set(zip(events, run.sample.roles, strict=True))) == 600
    assert run.of().loc["strong", "ne_se"] > 1.7 * rank_table(copies).of().loc["strong", "ne_se"]


@pytest.mark.slow
def test_a_split_column_gives_the_roles_and_train_is_divided(rank_table):
    given = np.array(["Train", "train ", "validation", "TEST"])[np.arange(len(LOGS)) % 4]
    sample = rank_table(with_columns(LOGS, part=given), split="part").sample
    assert np.bincount(sample.roles).tolist() == pytest.approx([1200, 300, 750, 750], abs=1)
    assert set(given[sample.positions[sample.roles == Role.TEST]]) == {"TEST"}


@pytest.mark.slow
def test_under_a_split_the_test_labels_change_no_ranking(rank_table):
    given = np.array(["train", "train", "validation", "test"])[np.arange(len(LOGS)) % 4]
    table = with_columns(LOGS, part=given)
    flipped = with_columns(table, click=np.where(given == "test", 1 - CLICK, CLICK))
    assert_same_ranking(*(rank_table(t, split="part", sample=1777) for t in (table, flipped)))


def test_rows_of_one_key_share_a_role_even_if_their_labels_differ(rank_table):
    keys = np.arange(len(LOGS)) // 3
    run = rank_table(with_columns(LOGS, event=keys), key="event")
    assert len(set(zip(keys[run.sample.positions], run.sample.roles, strict=True))) == 1000
    assert "repeat another's identity" in run.warnings


def test_every_spelling_of_a_label_gives_the_same_scores(rank_table):
    spellings = {
        "flag": CLICK == 1,
        "real": CLICK.astype(np.float32),
        "signed": 2 * CLICK - 1,
        "digit": CLICK.astype(str),
        "word": np.where(CLICK, "true", "False"),
        "answer": np.where(CLICK, " Yes", "no"),
    }
    run = rank_table(with_columns(LOGS, **spellings), label=[*spellings, "by_sql=click > 0"])
    plain = rank_table(LOGS).scores()
    assert [run.scores(label) for label in [*spellings, "by_sql"]] == [plain] * 7


def test_two_labels_give_the_same_result_in_either_order(rank_table):
    labels = ["click", "cheap=price < 0.3"]
    assert_same_ranking(*(rank_table(LOGS, label=order) for order in (labels, labels[::-1])))


def test_a_null_label_leaves_the_row_out_for_that_label_alone(rank_table):
    table = with_columns(LOGS, part=ROLE_NAMES[np.arange(len(LOGS)) % 3])
    both = rank_table(table, label=["click", "some=if(noise < 25, click, null)"], split="part")
    alone = rank_table(table, where="noise < 25", split="part")
    assert both.scores("some") == pytest.approx(alone.scores(), abs=1e-12)
    assert both.scores("click") == rank_table(table, split="part").scores()
    assert both.record["labels"][1]["unlabelled"] == (LOGS["noise"].to_numpy() >= 25).sum()


@pytest.mark.slow
def test_weights_undo_downsampling_that_differs_by_segment(rank_table):
    full = small_logs(40_000)
    keep_rate = np.where(full["click"], 1, np.where(full["noise"].to_numpy() % 2, 0.15, 0.8))
    kept = np.random.default_rng(1).random(len(full)) < keep_rate
    thinned = with_columns(full, w=1 / keep_rate).filter(kept)
    expected = rank_table(full, features="strong,noise").of()
    found = rank_table(thinned, features="strong,noise", weight="w").of()
    error = np.hypot(found["ne_se"], expected["ne_se"])
    assert (abs(found["score"] - expected["score"]) < 3 * error + 1e-3).all()
    assert rank_table(thinned, features="strong,noise").scores()["noise"] > 0.05


def test_a_feature_logged_only_lately_is_flagged_with_a_where_that_is_fair_to_it(rank_table):
    events = LOGS["event"].to_numpy()
    table = with_columns(
        LOGS,
        at=(1_700_000_000 + 60 * events).astype("datetime64[s]"),
        new=pa.array(LOGS["strong"].to_numpy(), mask=events < 2100),
        newest=pa.array(LOGS["strong"].to_numpy(), mask=events < 2900),
    )
    run = rank_table(table, time="at", features="new,newest,weak")
    assert "coverage_shift" in run.flags("new") & run.flags("newest") - run.flags("weak")
    advice = next(warning for warning in run.record["warnings"] if warning.startswith("'new'"))
    where = advice.partition("--where ")[2].removesuffix(".").strip('"')
    fair = rank_table(table, time="at", features="new,weak", where=where)
    assert fair.record["sample_rows"] == 900
    assert run.scores()["new"] < 0.01 < fair.scores()["new"]


@pytest.mark.slow
def test_a_positive_rate_that_drifts_gets_a_warning(rank_table):
    drifting = with_columns(
        LOGS, click=CLICK * ((np.arange(3000) < 2400) | (np.arange(3000) % 3 == 0))
    )
    assert "differs between roles" in rank_table(drifting, time="event").warnings
    assert "differs between roles" not in rank_table(LOGS, time="event").warnings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"label": "n=noise % 3"},
            r"(?s)has 3 values \(0, 1, 2\).*amount.*positive=\(noise % 3\) > 0",
        ),
        ({"label": "n=noise % 3 - 1"}, "has 3 values"),
        ({"label": "weak"}, 'positive=weak = "w5"'),
        ({"label": "event"}, "more than 10 values"),
        ({"label": "tags"}, "must be binary"),
        ({"label": "click > 0"}, "needs a name"),
        ({"label": "noise = 5"}, "NAME=noise = 5"),
        ({"label": "weak", "features": "price"}, "(?s)must be binary.*holds fractions"),
        ({"where": "to_number(weak, '999') > 1"}, r"fails on some rows, with [^\n]*[A-Z]\.\n"),
        ({"label": "n=nothing > 0"}, "cannot be computed.*nothing"),
        ({"label": "n=price > 2"}, "0 positive and 3,000 negative"),
        ({"label": "n=event = 5"}, "too rare to split"),
        ({"where": "price > 2"}, "no rows"),
        ({"where": "price >"}, "--where cannot be applied"),
        ({"weight": "weak"}, "'weak' is missing, negative or not a number in 3,000 rows"),
        ({"time": "weak"}, "must start with its year"),
        ({"time": "tags"}, "--time cannot use 'tags'"),
        ({"split": "weak"}, "not one of 'fit'"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(rank_table, settings, message):
    with pytest.raises(InputError, match=message):
        rank_table(LOGS, **{"features": "strong", **settings})
