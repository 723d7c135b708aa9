import math

import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.estimator.joint.fitting.effects import fit_term, refit_term
from lofar_spark.estimator.joint.fitting.newton import sigmoid
from lofar_spark.estimator.joint.fitting.prediction import Prediction, Training
from lofar_spark.estimator.joint.fitting.terms import Term, frequent_codes
from lofar_spark.estimator.joint.screens.crosses import cross_scores
from lofar_spark.estimator.joint.screens.subsample import MAX_VISITS, screen_size
from lofar_spark.estimator.lists import IdLists, encode
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.sources.generated import AdLogs
from tests.searches import by_name, drawn, searched, signs

ROWS = 30_000


def ids(vocabulary, seed, rows=ROWS):
    return np.random.default_rng([7, seed]).integers(0, vocabulary, rows)


def true_gain(logits, labels, without=None):
    """The fall in NE from knowing these logits, on the rows that `searched` scores."""
    scored, rate = slice(len(labels) * 4 // 5, None), labels.mean()
    without = np.full(len(labels), math.log(rate / (1 - rate))) if without is None else without
    losses = [np.logaddexp(0, -signs(labels) * known)[scored].mean() for known in (without, logits)]
    return (losses[0] - losses[1]) / -(rate * math.log(rate) + (1 - rate) * math.log(1 - rate))


def test_effects_converge_to_those_of_a_ridge_logistic_regression():
    random = np.random.default_rng(0)
    lists = [random.integers(0, 6, random.integers(1, 5)).tolist() for _ in range(2000)]
    labels, weights = drawn([signs(row).mean() - 1 for row in lists]), random.uniform(0.5, 2, 2000)
    training = Training.of(labels, weights, None, 1600)
    exploded = encode(id_lists(pa.array(lists))).explode(np.arange(2000))
    term = Term.of(exploded, frequent_codes(exploded, 1600))
    before = Prediction(training, random.normal(-1, 0.3, 2000).astype(np.float32))
    fit = fit_term(term, before)
    for _ in range(30):
        fit = refit_term(term, fit)

    means = np.array([np.bincount(row, minlength=6) / len(row) for row in lists])

    def logits(parameters):
        return before.logits.astype(float) + parameters[0] + means @ parameters[1:]

    def loss(parameters):
        losses = training.weights * np.logaddexp(0, -signs(labels) * logits(parameters))
        return losses[:1600].sum() + fit.effects.ridge * np.square(parameters[1:]).sum() / 2

    expected = logits(minimize(loss, np.zeros(7)).x)
    assert fit.prediction.logits == pytest.approx(expected, abs=1e-3)


def test_the_sigmoid_is_precise_in_both_tails():
    logits = np.linspace(-30, 30, 6001, dtype=np.float32)
    assert sigmoid(logits) == pytest.approx(expit(logits.astype(float)), rel=1e-4, abs=0)


@pytest.mark.parametrize("vocabulary", [5, 70_000])
def test_a_term_takes_the_weighted_mean_of_each_list(vocabulary):
    random = np.random.default_rng(0)
    offsets = np.append(0, random.integers(0, 20, ROWS).cumsum()).astype(np.int32)
    weights = random.uniform(1e-6, 1, offsets[-1]).astype(np.float32)
    coded = IdLists(offsets, ids(vocabulary, 0, offsets[-1]), weights=weights).coded
    lists, effects = coded.explode(np.arange(ROWS)), random.uniform(1, 2, len(coded.ids))
    expected, order = aggregate(effects, lists, "mean"), random.permutation(ROWS)
    term = Term.unpacked(Term.of(lists, np.arange(len(effects))).packed())
    assert term.times(effects) == pytest.approx(expected, rel=5e-4)
    assert term.take(order).times(effects) == pytest.approx(expected[order], rel=5e-4)


def test_the_screen_for_crosses_does_not_depend_on_the_side_that_a_feature_is_on():
    buckets = np.array([ids(3, 0), ids(32, 1), ids(32, 2) * ids(2, 3)], np.int8)
    residuals = np.random.default_rng(0).normal(0.1 * signs(buckets[0] + buckets[1]))
    scores = cross_scores(buckets, buckets, residuals.astype(np.float32), is_same=False)
    assert scores == pytest.approx(scores.T)
    assert scores[0, 1] > 10 > 3 > abs(scores[0, 2])


def test_candidates_far_behind_are_scored_given_the_final_model():
    item = ids(2, 0, 4000)
    features = {f"copy{n}": item + 2 * n + 1 for n in range(70)}
    features |= {f"other{n}": ids(2, n + 1, 4000) + 2 * n + 200 for n in range(70)}
    logits = 0.3 * signs(item) + sum(0.6 * signs(features[f"other{n}"]) for n in range(5))
    found = searched(features, drawn(logits)).entries
    copies = [entry.score for entry in found if entry.feature.startswith("copy")]
    assert copies[0] > 0
    assert copies[1:] == [0] * 69


def test_scores_are_the_gains_given_the_features_above():
    a, b = ids(20, 0), ids(10, 1)
    first, both = -1 + signs(a), -1 + signs(a) + 0.5 * signs(b)
    labels = drawn(both)
    found = searched({"b": b, "a": a, "noise": ids(50, 2)}, labels).entries
    assert [entry.feature for entry in found] == ["a", "b", "noise"]
    assert found[0].score == pytest.approx(true_gain(first, labels), abs=0.003)
    assert found[1].score == pytest.approx(true_gain(both, labels, first), abs=0.003)
    assert abs(found[2].score) < 5e-4


@pytest.mark.parametrize("seed", [0, 1])
def test_no_copy_comes_before_a_signal_and_the_planted_pair_is_in_the_top_fifth(seed):
    logs = AdLogs(60_000, 40, seed, copies=3)
    table, truth = next(logs.tables()), {feature.name: feature for feature in logs.truth()}
    features = {name: table[name].combine_chunks() for name in truth}
    found = searched(features, table["click"].to_numpy()).entries

    first_of = {}
    for entry in found:
        first_of.setdefault(truth[entry.feature].origin, entry.feature)
    copies = [entry for entry in found if entry.feature not in first_of.values()]
    assert copies == list(found[-6:])
    assert all(entry.covered_by < entry.feature for entry in copies)
    assert all(entry.covered_by == first_of[truth[entry.feature].origin] for entry in copies)
    pair = [(at, entry) for at, entry in enumerate(found) if truth[entry.feature].kind == "pair"]
    assert pair[0][0] + 1 == pair[1][0] < 0.21 * 40
    assert [entry.paired_with for _, entry in pair] == [(truth[e.feature].twin,) for _, e in pair]


def test_a_coarser_feature_is_covered_by_the_finer_one():
    item, other = ids(40, 0), ids(5, 1)
    labels = drawn(-1 + 0.7 * signs(item // 10) + 0.5 * signs(item) + 0.2 * signs(other))
    found = by_name(searched({"category": item // 10, "item": item, "other": other}, labels))
    assert list(found) == ["item", "other", "category"]
    assert [entry.covered_by for entry in found.values()] == [None, None, "item"]
    assert found["category"].alone > 10 * found["other"].alone


def test_a_pair_enters_after_a_member_that_is_strong_alone():
    a, b, weak = ids(6, 0), ids(4, 1), ids(8, 2)
    labels = drawn(signs(a // 2) + 0.5 * signs(a) * signs(b) + 0.2 * signs(weak))
    found = by_name(searched({"a": a, "b": b, "weak": weak}, labels))
    assert list(found) == ["a", "b", "weak"]
    assert found["b"].paired_with == ("a",)


def test_features_that_only_add_up_form_no_pair():
    features = {f"f{n}": ids(4 + n, n) for n in range(30)}
    labels = drawn(-2 + sum(signs(features[f"f{n}"]) / (n + 1) for n in range(10)))
    assert not any(entry.paired_with for entry in searched(features, labels).entries)


def test_a_feature_that_repeats_a_dense_input_adds_nothing():
    age, weak = np.random.default_rng(0).normal(size=ROWS), ids(8, 1)
    labels = drawn(age + 0.2 * signs(weak))
    features = {"age_range": np.digitize(age, [-1, 0, 1]), "weak": weak}
    assert searched(features, labels).entries[0].feature == "age_range"
    found = searched(features, labels, dense={"age": age}).entries
    assert found[0].feature == "weak"
    assert abs(found[1].score) < 5e-4


@pytest.mark.parametrize(
    "logged",
    [
        lambda logits: expit(logits),
        lambda logits: expit(2 * logits + 1),
        lambda logits: np.where(np.arange(ROWS) % 100, expit(logits), np.nan),
        lambda logits: (logits > -1).astype(float),
    ],
    ids=["calibrated", "miscalibrated", "some missing", "zeros and ones"],
)
def test_only_a_new_signal_adds_to_a_base_score(logged):
    old, new = ids(20, 0), ids(10, 1)
    model = -1 + signs(old)
    labels = drawn(model + 0.3 * signs(new))
    found = searched({"old": old, "new": new}, labels, base_score=logged(model)).entries
    assert found[0].feature == "new"
    assert found[0].score == pytest.approx(
        true_gain(model + 0.3 * signs(new), labels, model), abs=0.002
    )
    assert abs(found[1].score) < 1e-3


def test_an_effect_that_does_not_last_ranks_below_a_weak_one_that_does():
    fading, weak = ids(10, 0), ids(10, 1)
    labels = drawn(signs(fading) * (np.arange(ROWS) < ROWS * 4 // 5) + 0.2 * signs(weak))
    assert searched({"fading": fading, "weak": weak}, labels).entries[0].feature == "weak"


def test_features_without_signal_gain_nothing_and_cover_nothing():
    features = {
        "row_id": np.arange(ROWS),
        "constant": np.zeros(ROWS, int),
        "empty": pa.array([[]] * ROWS, pa.list_(pa.int64())),
    }
    result = searched(features, drawn(np.full(ROWS, -2.0)))
    assert [entry.score for entry in result.entries] == pytest.approx([0] * 3, abs=1e-5)
    assert not any(entry.covered_by for entry in result.entries)


def test_a_search_in_which_every_feature_has_failed_is_empty():
    assert searched({}, drawn(np.zeros(100))).entries == ()


def test_weights_undo_the_downsampling_of_negatives():
    a = ids(10, 0, 200_000)
    labels = drawn(-3 + signs(a))
    kept = (labels == 1) | (np.arange(len(a)) % 10 == 0)
    whole = searched({"a": a}, labels).entries[0]
    weights = np.where(labels[kept], 1.0, 10.0)
    assert searched({"a": a[kept]}, labels[kept], weights=weights).entries[0].score == (
        pytest.approx(whole.score, abs=0.005)
    )


def test_rows_without_a_label_count_for_nothing():
    a, b = ids(10, 0), ids(10, 1)
    labels, known = drawn(signs(a) + 0.4 * signs(b)), np.arange(ROWS) % 3 == 0
    without = searched({"a": a[known], "b": b[known]}, labels[known]).entries
    found = searched({"a": a, "b": b}, np.where(known, labels, -1)).entries
    assert [e.score for e in found] == pytest.approx([e.score for e in without], rel=1e-3)


def test_a_long_list_scores_as_a_single_id_with_as_much_signal():
    history, single = ids(50, 0, ROWS * 200).reshape(ROWS, 200), ids(50, 1)
    from_history = signs(history).mean(axis=1) * 200**0.5
    labels = drawn(-1 + 0.5 * from_history + 0.5 * signs(single))
    lists = pa.FixedSizeListArray.from_arrays(history.ravel(), 200)
    found = by_name(searched({"history": lists, "single": single}, labels))
    assert found["history"].alone == pytest.approx(found["single"].alone, rel=0.2)


def test_sixteen_times_the_features_take_only_a_few_more_rounds():
    def rounds(count):
        features = {f"f{n}": ids(2, n, 8000) + 2 * n for n in range(count)}
        result = searched(features, drawn(0.25 * sum(map(signs, features.values()))))
        assert all(entry.score > 0 for entry in result.entries[: count // 2])
        return result.rounds

    assert rounds(64) <= rounds(4) + 8


@pytest.mark.parametrize("features", [1, 2, 475, 1500, 10_000])
def test_the_screen_stays_under_its_cap(features):
    size = screen_size(features, 32_000_000)
    assert math.comb(size.features, 2) * size.rows <= MAX_VISITS
    assert size.rows >= 10_000
    assert size.features == min(features, 1414)
