from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.columns import id_limit
from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.columns import ListFormat
from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.score import score_feature
from lofar_spark.runs.record import LabelSummary
from lofar_spark.runs.sample import Role, Sample, SampleFacts
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.checks import sample_warnings
from lofar_spark.sampling.folds import folds_of
from tests.estimator import oracle
from tests.ranked_runs import small_logs, with_columns, written


def sample_of(labels, **arrays):
    facts = SampleFacts(input_rows=len(labels), unlabelled={}, cutoffs={})
    roles = np.resize(np.array([Role.FIT] * 3 + [Role.SCORE, Role.TEST], np.int8), len(labels))
    identities = np.random.default_rng(0).permutation(len(labels))
    return Sample(facts, {"y": labels.astype(np.int8)}, roles, identities, identities, **arrays)


@pytest.mark.parametrize("k", ["auto", 5])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_counts_by_subtraction_give_what_refitting_each_fold_gives(k, is_weighted):
    random = np.random.default_rng(0)
    lists = [random.zipf(1.5, random.integers(4)).clip(max=40).tolist() for _ in range(400)]
    labels = np.array([random.random() < (0.7 if 1 in row else 0.2) for row in lists], np.int8)
    weights = random.uniform(0.5, 2, 400) if is_weighted else np.ones(400)
    sample = sample_of(labels, weights=weights if is_weighted else None)
    folds, rows = folds_of(sample, 4), rows_and_targets(sample)[0]
    found = score_feature(id_lists(pa.array(lists)), rows, folds, EstimatorSettings(k=k))

    # Weights have mean 1 over all training rows, so each fold's own mean must be near enough.
    table = [oracle.Row(lists[i], int(labels[i]), weights[i], None) for i in folds.rows]
    losses, sizes = [], []
    for start, stop in zip(folds.bounds, folds.bounds[1:], strict=False):
        fit, held_out = table[:start] + table[stop:], table[start:stop]
        losses.append(oracle.score(fit, held_out, k, "frequency", "mean")["log_loss"])
        sizes.append(sum(row.weight for row in held_out))
    assert sorted(folds.rows) == np.flatnonzero(sample.roles != Role.TEST).tolist()
    assert found.labels["y"].quality.log_loss == pytest.approx(
        np.average(losses, weights=sizes), abs=1e-3 if is_weighted else 1e-9
    )


def test_a_group_stays_in_one_fold():
    groups = np.arange(600) % 37
    folds = folds_of(sample_of(np.arange(600) % 2, groups=groups), 5)
    by_fold = [set(groups[rows]) for rows in np.split(folds.rows, folds.bounds[1:-1])]
    assert (len(by_fold), sum(map(len, by_fold))) == (5, 37)


def test_a_class_that_one_fold_has_to_itself_is_refused():
    with pytest.raises(InputError, match="one fold has all the rows of a class"):
        folds_of(sample_of(np.arange(100) == 0), 5)


def test_folds_tighten_the_errors_and_reuse_no_plain_score(ranked, tmp_path):
    file = written(small_logs(), tmp_path / "logs.parquet")
    run = ranked(file, key="event")
    plain = run.of()
    assert ranked(file, run.path, key="event", folds=5).counts["reused"] == 0
    assert list(run.of().index) == list(plain.index)
    ratios = (run.of()["ne_se"] / plain["ne_se"])[:3]
    assert ratios.tolist() == pytest.approx([5**-0.5] * 3, rel=0.25)


def test_the_warning_of_few_positives_counts_the_rows_that_are_scored():
    sample, rows = sample_of(np.arange(10) % 2), dict.fromkeys(map(str, Role), 5000)
    positives = dict.fromkeys(rows, 600)
    label = LabelSummary(name="y", expression="y", rows=rows, positives=positives, unlabelled=0)
    (warning,) = sample_warnings(sample, [label], None)
    assert "only 600 positive rows" in warning
    assert "--folds" in warning
    assert list(sample_warnings(sample, [label], 5)) == []
    (by_time,) = sample_warnings(replace(sample, times=np.arange(10.0)), [label], None)
    assert "--folds" not in by_time


def test_folds_are_refused_with_a_split_by_time(ranked, tmp_path):
    with pytest.raises(InputError, match="folds would learn from the future"):
        ranked(tmp_path / "logs.parquet", time="event", folds=5)


@given(
    st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=8), min_size=1),
    st.integers(1, 9),
)
def test_a_cap_keeps_the_first_or_the_last_ids_of_each_list(rows, cap):
    column = pa.array(rows, pa.list_(pa.int64()))
    whole = [[v for v in row or [] if v is not None] for row in rows]
    for signed, kept in ((cap, slice(cap)), (-cap, slice(-cap, None))):
        lists = id_lists(column, ListFormat(cap=signed))
        found = [part.tolist() for part in np.split(lists.ids, lists.offsets[1:-1])]
        assert found == [row[kept] for row in whole]


def test_the_cap_that_a_refusal_names_gets_under_the_limit(monkeypatch):
    monkeypatch.setattr(id_limit, "MAX_IDS_PER_FEATURE", 7)
    column = pa.array([[1] * 9, [2] * 9])
    with pytest.raises(InputError, match="--list-cap 3"):
        id_lists(column)
    assert len(id_lists(column, ListFormat(cap=3)).ids) == 6


def test_a_cap_decides_which_end_of_a_history_is_ranked(ranked, tmp_path):
    table = small_logs()
    history = [[99] * 5 + [value] for value in table["strong"].to_pylist()]
    file = written(with_columns(table, history=history), tmp_path / "logs.parquet")
    run = ranked(file, features="history,strong", list_cap=-1)
    assert run.scores()["history"] == run.scores()["strong"] > 0.1
    assert ranked(file, run.path, features="history", list_cap=5).scores()["history"] == (
        pytest.approx(0, abs=1e-9)
    )
