"""Background rows must give a feature neither a gain nor a loss that it has not earned."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.peers.assignment import FIT, SCORE
from benchmarks.peers.from_counts import score_from_counts
from tests.estimator.drawn_samples import Drawn
from tests.estimator.test_background import users
from tests.searches import drawn


def sessions(user_effect, session_effect, rows=400_000):
    """Each user has five sessions of 20 rows in a row, on average."""
    random, session = np.random.default_rng(0), np.arange(rows) // 20
    user = random.integers(rows // 100, size=rows // 20)[session]
    user_effects, session_effects = random.normal(size=(2, rows))
    logits = user_effect * user_effects[user] + session_effect * session_effects[session]
    return user, session, drawn(logits - 1.5)


def test_under_time_a_session_effect_takes_nothing_from_the_user():
    user, session, labels = sessions(0.5, 1)
    sample = Drawn.of(labels, 0.1, by_time=True)
    best = max(sample.scored(user, k=k).labels["y"].score for k in (16, 64, 128, 256, 1024))
    assert sample.scored(user).labels["y"].score > 0.6 * best > 0.002
    assert sample.scored(session).labels["y"].score == pytest.approx(0, abs=1e-3)


def test_under_time_a_user_with_only_session_effects_loses_nothing():
    user, _, labels = sessions(0, 1)
    found = Drawn.of(labels, 0.1, by_time=True).scored(user).labels["y"]
    assert found.score == pytest.approx(0, abs=1e-3)


def test_counts_by_time_are_summed_for_every_other_use():
    user, _, labels = sessions(0.5, 1, rows=20_000)
    sample = Drawn.of(labels, 0.1, by_time=True)
    parts, whole = sample.background(user), replace(sample, by_time=False).background(user)
    assert 0 < parts.early("y").n.sum() < whole.of("y").n.sum()
    np.testing.assert_equal(vars(parts.of("y")), vars(whole.of("y")))
    with pytest.raises(ValueError, match="not kept by time"):
        whole.early("y")


def test_a_constant_scores_zero_though_the_background_has_other_weights():
    """Negatives were kept at a half in the rows that are read, and at a twentieth in the rest."""
    kept = np.repeat([0.5, 0.05], 50_000)
    labels = drawn(-4 - np.log(kept))
    sample = Drawn.of(labels, 0.1, weights=np.where(labels == 1, 1, 1 / kept))
    found = replace(sample, others=sample.others[:20_000]).scored(np.zeros(len(labels), int))
    assert found.labels["y"].score == pytest.approx(0, abs=1e-9)


def test_users_that_are_all_new_lose_nothing_to_the_noise_of_a_small_pool():
    for seed in range(4):
        user, _, labels = users(300_000, 3000, -1.5, seed)
        sample = Drawn.of(labels, 0.05, seed=seed)
        user[sample.rows[len(sample.rows) * 4 // 5 :]] += 3000
        assert sample.scored(user).labels["y"].score == pytest.approx(0, abs=2e-3)


@pytest.mark.parametrize("k", [8, 64, 2048])
@pytest.mark.parametrize("with_background", [True, False])
def test_the_benchmarks_peers_get_the_same_score_from_counts(k, with_background):
    user, _, labels = users(100_000, 8000, -1.5)
    sample = Drawn.of(labels, 0.1)
    read = np.append(sample.rows, sample.others) if with_background else sample.rows
    ids = np.unique(user[sample.rows])
    n, p = (np.bincount(user[read], mass)[ids] for mass in (None, labels[read]))
    roles = np.where(sample.sample().roles == 0, FIT, SCORE)
    counts = [ids, n, p, len(read), labels[read].sum()]
    found = score_from_counts(counts, user[sample.rows], roles, labels[sample.rows], k)
    expected = sample.scored(user, with_background, k).labels["y"].score
    assert found == pytest.approx(expected, abs=1e-9, rel=0)
