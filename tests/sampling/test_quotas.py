import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lofar_spark.sampling.quotas import favouring_positives, proportional
from lofar_spark.sampling.strata import Strata
from tests.ranked_runs import written

ONE, TWO = Strata(["a"]), Strata(["a", "b"])
NO, YES = 1, 2


def test_strata_give_back_what_was_encoded():
    values, split = [np.array([1, 0, -1, -1]), np.array([-1, 1, 0, -1])], np.array([4, 0, 2, 3])
    strata = TWO.encode(values, split)
    assert [own.tolist() for own in TWO.decode(strata).values()] == [v.tolist() for v in values]
    assert TWO.split(strata).tolist() == split.tolist()
    assert (TWO.label_part(strata) == 0).tolist() == [False, False, False, True]


def test_a_billion_rows_at_one_positive_in_a_thousand_give_a_twentieth_of_the_sample():
    quotas = favouring_positives({NO: 999_000_000, YES: 1_000_000}, 1_000_000, ONE)
    assert quotas.rows == {NO: 950_000, YES: 50_000}


@pytest.mark.parametrize("counts", [{NO: 8000, YES: 2000}, {NO: 990, YES: 10}])
def test_a_common_label_or_a_large_sample_is_drawn_in_proportion(counts):
    assert favouring_positives(counts, 200, ONE) == proportional(counts, 200)


@given(st.lists(st.integers(1, 10**7), min_size=4, max_size=4), st.floats(0.001, 0.99))
def test_weights_undo_the_favouring_which_leaves_nine_positives_in_ten(rows, share):
    counts = dict(zip([4, 5, 7, 8], [rows[0] + 10**6, *rows[1:]], strict=True))
    size = int(share * sum(counts.values()))
    quotas = favouring_positives(counts, size, TWO)
    assert sum(quotas.rows.values()) == size
    rate = quotas.rows[4] / counts[4]
    for stratum, weight in quotas.weights.items():
        assert quotas.rows[stratum] <= counts[stratum] / 10
        assert quotas.rows[stratum] * weight == pytest.approx(rate * counts[stratum], rel=0.03)


def test_a_favoured_sample_has_the_sources_rate_by_weight_and_no_warning(ranked, tmp_path):
    random = np.random.default_rng(0)
    table = pa.table({"click": random.random(200_000) < 0.01, "a": random.integers(0, 9, 200_000)})
    file = written(table, tmp_path / "logs.parquet")
    run, plain = (ranked(file, sample=4000, learn_from=rows) for rows in ("all", "sample"))
    labels, rate = run.sample.labels["click"], table["click"].to_numpy().mean()
    assert labels.sum() > 4.5 * plain.sample.labels["click"].sum()
    assert np.average(labels, weights=run.sample.weights) == pytest.approx(rate)
    assert plain.sample.weights is None
    assert "weight" not in run.warnings
