"""Faint features on logs with a known answer. The model of the clear features is the true one."""

from dataclasses import replace

import numpy as np
import pytest

from lofar_spark.estimator.joint.arrays import SearchArrays, Stored
from lofar_spark.estimator.joint.fitting.prediction import Training
from lofar_spark.estimator.joint.judging.covariance import covariance_of
from lofar_spark.estimator.joint.judging.faint import with_faint_features
from lofar_spark.estimator.joint.judging.tasks import JudgingTasks
from lofar_spark.estimator.joint.results import Entry, JointResult, ScreenSize
from lofar_spark.estimator.lists import IdLists
from lofar_spark.estimator.pooled_counts import add_pooled_counts, no_pooled_counts
from lofar_spark.estimator.results import has_signal
from lofar_spark.estimator.rows import FIRST_BLOCK, TEACHING, PooledRows
from tests.searches import ArrayStore, drawn, signs

ROWS, SAMPLED = 1_000_000, 50_000
FIT = SAMPLED * 4 // 5


def covariance(ids, labels, blocks=None):
    """The first rows are the sample. In it and after it, the last fifth of the rows judge."""
    place = np.arange(len(ids))
    judges = np.where(place < SAMPLED, place >= FIT, place >= (4 * len(ids) + SAMPLED) // 5)
    blocks = place % 4 if blocks is None else blocks
    slots = np.where(judges, FIRST_BLOCK + blocks, TEACHING).astype(np.int8)
    rows = PooledRows(slots, labels, np.ones(len(ids)), labels.astype(float))
    coded = IdLists(np.arange(len(ids) + 1, dtype=np.int32), ids.astype(np.int64)).coded
    known = coded.codes[:SAMPLED].max() + 1
    others, counted = coded.codes[SAMPLED:].clip(max=known), no_pooled_counts(known + 1)
    outside = PooledRows(*(own[SAMPLED:] for own in rows))
    add_pooled_counts(counted, coded.offsets[: len(others) + 1], others, None, outside)
    lists = replace(coded.explode(np.arange(SAMPLED)), code_count=known)
    return covariance_of(lists, PooledRows(*(own[:SAMPLED] for own in rows)), counted)


def judged(features, known, unknown):
    """`known` is the model's logit, and `unknown` what the features add to it."""
    labels, store = drawn(known + unknown), ArrayStore()
    arrays, chances = SearchArrays(store, "y"), 1 / (1 + np.exp(-known[:SAMPLED]))
    store[(Stored.PROBABILITIES, "p")] = {"probabilities": chances}
    training = Training.of(labels[:SAMPLED], np.ones(SAMPLED), None, FIT)
    model, tasks = arrays.put_training(training, "p"), JudgingTasks(arrays)
    for name, ids in features.items():
        found, effects = covariance(ids, labels)
        figures = np.array(list(vars(found).values()))
        store[Stored.JUDGED, name, "y"] = {"covariance": figures, "effects": effects}
    measured = dict(zip(features, tasks.measure(model, model, list(features)), strict=True))
    unseen = tuple(Entry(name, 0, 3e-4, 0, None, ()) for name in features)
    result = JointResult(unseen, (), 0.5 / training.base_loss, ScreenSize(0, 0), 0)
    result = with_faint_features(result, measured, tasks.correlations)
    return {entry.feature: entry for entry in result.entries}


def true_gain(known, unknown):
    chances = 1 / (1 + np.exp(-known - unknown))
    before, after = (np.logaddexp(0, z) - chances * z for z in (known, known + unknown))
    rate = chances.mean()
    return (before - after).mean() / -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_faint_gain_is_measured_and_noise_and_a_copy_get_none(random):
    strong, faint, noise = random.integers(0, 40, (3, ROWS))
    known, unknown = 0.5 * signs(strong) - 1, 0.08 * signs(faint)
    found = judged({"a": faint, "b": faint + 100, "noise": noise}, known, unknown)
    assert found["a"].score == pytest.approx(true_gain(known, unknown), abs=2 * found["a"].ne_se)
    assert has_signal(found["a"].score, found["a"].ne_se)
    assert (found["b"].covered_by, found["noise"].judged_on) == ("a", "source")
    assert found["noise"].score + 2 * found["noise"].ne_se < 5e-5


def test_ids_that_the_sample_mostly_lacks_stand_for_the_others(random):
    ids = random.integers(0, 100_000, ROWS)
    labels = drawn(0.6 * signs(ids))
    found, _ = covariance(ids, labels)
    effect = np.tanh(0.3) / 2
    learned = effect**2 / (effect**2 + (0.25 - effect**2) / 8)
    assert found.value == pytest.approx(effect * learned**0.5, rel=0.06)


@pytest.mark.parametrize("own_effect", [-0.06, -0.1, -0.2])
def test_an_effect_that_opposes_the_model_is_never_shown_to_be_nothing(random, own_effect):
    flag = random.integers(0, 2, ROWS)
    known = 0.1 * signs(flag) + random.normal(-1, 0.5, ROWS)
    entry = judged({"flag": flag}, known, own_effect * signs(flag))["flag"]
    top = entry.score + 2 * entry.ne_se
    assert entry.judged_on == "sample" or top > true_gain(known, own_effect * signs(flag))


def test_features_that_share_only_what_the_model_has_do_not_cover_each_other(random):
    shared, one, other = random.integers(0, 2, (3, ROWS))
    known, unknown = 0.14 * signs(shared) - 1, 0.11 * signs(one) + 0.1 * signs(other)
    found = judged({"one": 2 * shared + one, "other": 2 * shared + other}, known, unknown)
    assert {entry.judged_on for entry in found.values()} == {"source"}
    total = sum(entry.score for entry in found.values())
    assert total == pytest.approx(true_gain(known, unknown), rel=0.4)
    assert all(has_signal(entry.score, entry.ne_se) for entry in found.values())


def test_the_sample_keeps_the_last_word_where_it_matters_that_an_id_is_new(random):
    is_new = random.random(ROWS) < 0.2
    ids = np.where(is_new, 100 + np.arange(ROWS), random.integers(0, 100, ROWS))
    assert judged({"id": ids}, np.full(ROWS, -1.0), 0.1 * is_new)["id"].judged_on == "sample"


def test_ids_that_lie_together_outside_the_sample_are_not_judged(random):
    assert covariance(np.arange(ROWS) // 5000, drawn(np.zeros(ROWS))) is None


def test_errors_allow_for_sessions(random):
    sessions, scores = np.arange(200_000) // 50, []
    for seed in range(40):
        flags, effects = random.integers(0, 2, 4000), random.normal(size=4000)
        found, _ = covariance(flags[sessions], drawn(effects[sessions], seed), sessions % 4)
        scores.append(found.value / found.error)
    assert np.mean(np.abs(scores) > 4) <= 0.05
    assert np.median(np.abs(scores)) < 1
