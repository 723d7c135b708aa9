"""Labels that are shares or amounts."""

import numpy as np
import pyarrow as pa
import pytest

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.score import score_feature
from lofar_spark.runs.sample import Sample, SampleFacts
from lofar_spark.runs.targets import rows_and_targets
from tests.searches import by_name, searched

ROWS = 6000
RANDOM = np.random.default_rng(0)
IDS = {name: RANDOM.integers(0, 300, ROWS) for name in ("strong", "weak", "noise")}
EFFECTS = RANDOM.normal(size=300)
LOGITS = EFFECTS[IDS["strong"]] + 0.4 * EFFECTS[IDS["weak"]] - 2
TRIALS = RANDOM.integers(1, 30, ROWS)
CLICKS = RANDOM.binomial(TRIALS, 1 / (1 + np.exp(-LOGITS)))
ROLES = (np.arange(ROWS) >= ROWS * 4 // 5).astype(np.int8)
ROW_OF_TRIAL = np.repeat(np.arange(ROWS), TRIALS)
IS_CLICK = np.concatenate([np.arange(n) < c for n, c in zip(TRIALS, CLICKS, strict=True)])


def sample_of(outcomes, roles=ROLES, **more):
    facts = SampleFacts(input_rows=len(roles), unlabelled={}, cutoffs={})
    return Sample(
        facts, {"y": (outcomes > 0).astype(np.int8)}, roles, np.arange(len(roles)), **more
    )


def scored(ids, sample, k="auto"):
    found = score_feature(
        id_lists(pa.array(ids)), *rows_and_targets(sample), EstimatorSettings(k=k)
    )
    return found.labels["y"]


@pytest.mark.parametrize("feature", IDS)
def test_clicks_out_of_impressions_score_as_the_expanded_rows(feature):
    shares = sample_of(CLICKS, values={"y": CLICKS / TRIALS}, trials={"y": TRIALS.astype(float)})
    rows = IDS[feature][ROW_OF_TRIAL], sample_of(IS_CLICK, ROLES[ROW_OF_TRIAL])
    expanded = scored(*rows, k=256)
    assert scored(IDS[feature], shares, 256).score == pytest.approx(
        expanded.score, abs=expanded.ne_se
    )
    # A row leaves with all its trials, so K is chosen at least as well as from expanded rows.
    assert scored(IDS[feature], shares).score > scored(*rows).score - expanded.ne_se


def test_a_row_id_costs_nothing_where_the_rate_goes_with_the_trials():
    trials = np.ceil(RANDOM.lognormal(1, 1.5, 200_000))
    clicks = RANDOM.binomial(trials.astype(int), 1 / (1 + np.exp(2 + 0.3 * np.log(trials))))
    roles = (np.arange(len(trials)) % 5 == 0).astype(np.int8)
    sample = sample_of(clicks, roles, values={"y": clicks / trials}, trials={"y": trials})
    assert scored(np.arange(len(trials)), sample).score == pytest.approx(0, abs=1e-3)


def test_joint_finds_a_cross_in_a_share_and_none_in_an_amount_that_is_a_product():
    random = np.random.default_rng(2)
    ids = {name: random.integers(0, 8, 40_000) for name in "ab"}
    trials = np.ceil(random.lognormal(2, 1.4, 40_000))
    rates = 1 / (1 + np.exp(2 - 0.3 * (-1.0) ** (ids["a"] + ids["b"])))
    shares = random.binomial(trials.astype(int), rates) / trials
    assert [found.kind for found in searched(ids, shares, weights=trials).interactions] == ["cross"]

    effects = random.normal(0, 0.8, (2, 8))
    logs = effects[0, ids["a"]] + effects[1, ids["b"]] + 0.3 * random.normal(size=40_000)
    assert not searched(ids, logs.argsort().argsort() / 40_000).interactions


def test_joint_gives_a_share_the_gains_of_the_expanded_rows():
    found = by_name(searched(IDS, CLICKS / TRIALS, weights=TRIALS.astype(float)))
    expanded = searched({n: ids[ROW_OF_TRIAL] for n, ids in IDS.items()}, IS_CLICK.astype(np.int8))
    assert list(found) == list(IDS)
    for entry in expanded.entries:
        assert found[entry.feature].score == pytest.approx(entry.score, abs=2 * entry.ne_se + 1e-3)


def test_only_the_order_of_an_amount_counts_and_only_fit_rows_set_its_quantiles():
    amounts = LOGITS + np.random.default_rng(1).normal(size=ROWS)
    plain, stretched = (sample_of(a, values={"y": a}) for a in (amounts, np.exp(3 * amounts)))
    assert scored(IDS["strong"], plain) == scored(IDS["strong"], stretched)
    assert scored(IDS["weak"], plain).score > 2 * scored(IDS["weak"], plain).ne_se

    moved, fit = amounts + 100 * ROLES, np.flatnonzero(ROLES == 0)
    assert (sample_of(moved, values={"y": moved}).truth("y", fit) == plain.truth("y", fit)).all()
