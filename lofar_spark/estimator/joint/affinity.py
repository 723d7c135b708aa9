"""An affinity: the low-rank product of two features' pooled vectors, as in matrix factorisation."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.id_space import MIN_HISTORY_LENGTH
from lofar_spark.estimator.joint.prediction import Prediction
from lofar_spark.estimator.joint.slope import score_test
from lofar_spark.estimator.joint.tastes import centred, taste_vectors
from lofar_spark.estimator.joint.terms import RANK, Term, frequent_codes, packed
from lofar_spark.estimator.lists import PLACEHOLDER, PLACEHOLDER_CODE, IdLists, encode
from lofar_spark.metrics import Ints, Singles

MAX_PASSES = 4
# Chosen on the `score` rows of MovieLens-1M and of generated logs.
_RATE, _DAMPING, _DECAY = 0.1, 0.3, 0.05
_TASTE_START, _RANDOM_START = 0.3, 0.03
_PASSES_TO_TAKE_OFF, _PROMISING_Z, _WORTH_A_PASS = 2, 2.0, 1.03
# On KuaiRand, a user's ID leaves 6% of the variance of their likes, and a video's ID leaves 99%.
_OWNERS_VARIANCE = 0.25

_Side = tuple[Ints, Ints, Singles, Singles, Singles]
"""A term's offsets, codes and shares, then each ID's vector and its sum of squared gradients."""


def candidate_term(lists: IdLists, left_ids: Ints, fit_rows: int) -> tuple[Term, Ints]:
    """The right side of an affinity, and each of its IDs' code on the left, or -1.

    An ID that is rare here keeps a code of its own if the left side knows it.
    """
    coded = encode(lists)
    exploded = coded.explode(np.arange(len(lists.offsets) - 1, dtype=np.int32))
    _, on_left, known = np.intersect1d(left_ids, coded.ids, assume_unique=True, return_indices=True)
    left_codes = np.full(len(coded.ids), -1)
    left_codes[known], left_codes[PLACEHOLDER_CODE] = on_left, -1
    kept = np.union1d(frequent_codes(exploded, fit_rows), known)
    term = Term.unpacked(packed(exploded, kept))
    return term, np.append(left_codes[kept], -1)[: term.width]


def is_owner(scalar: Term, history: Term, history_ids: Ints) -> bool:
    """Whether the rows of one ID hold much the same list, as a user's rows hold their history.

    The product of the two is then that ID's own effect as it drifts, and no resemblance. Lists that
    are empty, or have only rare IDs, are alike in any rows and do not count.
    """
    if scalar.mean_share < 1:
        return False
    known = np.flatnonzero(history_ids[: history.width] != PLACEHOLDER)
    vectors = np.zeros((history.width, RANK), np.float32)
    vectors[known] = np.random.default_rng(0).normal(size=(len(known), RANK))
    pooled = history.pooled(vectors)
    if len(rows := np.flatnonzero(pooled.any(axis=1))) < 2:
        return False
    lists, scalar = pooled[rows], scalar.of_rows(rows)
    lists = centred(lists / np.linalg.norm(lists, axis=1, keepdims=True))
    counts = np.bincount(scalar.codes, minlength=scalar.width)
    means = scalar.sums_by_id(lists) / counts.clip(1)[:, None]
    within = np.square(lists - means[scalar.codes]).sum()
    freedom = len(rows) - np.count_nonzero(counts)
    return bool(within < _OWNERS_VARIANCE * freedom * lists.var(axis=0).sum())


def affinity_inputs(left: Term, right: Term, left_codes: Ints, before: Prediction) -> Singles:
    """Each scored row's product, standardised. It is learned from the fitted rows' residuals.

    The fitted rows get 0: their products are overfitted, and would distort the terms that follow.
    """
    training, random = before.training, np.random.default_rng(0)
    rows = np.flatnonzero(training.weights[: training.fit_rows])
    curvature = float(before.fit_derivatives[1][rows].mean())
    vectors = _start(left, right, left_codes, before)
    sides = [
        (
            t.offsets,
            t.codes,
            t.shares,
            own,
            np.full(t.width, _DAMPING * curvature * t.mean_share**2, np.float32),
        )
        for t, own in zip((left, right), vectors, strict=True)
    ]

    def attempt() -> tuple[float, Singles]:
        inputs = _products(left.pooled(vectors[0]), right.pooled(vectors[1]), training.fit_rows)
        return score_test(inputs, before)[0], inputs

    attempts, outcomes = [attempt()], (before.logits, training.labels, training.weights)
    for done in range(1, MAX_PASSES + 1):
        _adagrad_pass(random.permutation(rows), *outcomes, sides[0], sides[1], _DECAY * curvature)
        wanted = max(_PROMISING_Z, *(_WORTH_A_PASS * z for z, _ in attempts))
        attempts.append(attempt())
        if done >= _PASSES_TO_TAKE_OFF and attempts[-1][0] < wanted:
            break
    return max(attempts, key=lambda found: found[0])[1]


def _start(
    left: Term, right: Term, left_codes: Ints, before: Prediction
) -> tuple[Singles, Singles]:
    """A history starts at its taste, and a candidate at the vector that its ID has in histories.

    That serves candidates too rare to learn from labels. One Newton step sets its length.
    """
    if left.mean_share > 1 / MIN_HISTORY_LENGTH:
        at_random = np.random.default_rng(0).normal(0, _RANDOM_START, (left.width, RANK))
        return at_random.astype(np.float32), np.zeros((right.width, RANK), np.float32)
    residuals, curvatures = before.fit_derivatives
    fitted = [term.first(len(residuals)) for term in (left, right)]
    tastes = np.float32(_TASTE_START) * taste_vectors(fitted[0])
    tastes -= fitted[0].pooled(tastes).mean(axis=0, dtype=np.float64).astype(np.float32)
    alike = tastes[left_codes] * (left_codes >= 0)[:, None]
    products = np.einsum("ij,ij->i", fitted[0].pooled(tastes), fitted[1].pooled(alike))
    length = (products @ residuals) / (np.square(products) @ curvatures + 1e-30)
    return tastes, np.float32(length) * alike


def _products(left: Singles, right: Singles, fit_rows: int) -> Singles:
    """Both sides are centred, so that the product cannot stand in for one feature's own effects."""
    products = np.einsum("ij,ij->i", centred(left[fit_rows:]), centred(right[fit_rows:]))
    products = (products - products.mean()) / (products.std() + 1e-20)
    return np.concatenate([np.zeros(fit_rows, np.float32), products.astype(np.float32)])


@compiled
def _adagrad_pass(
    rows: Ints,
    logits: Singles,
    labels: Singles,
    weights: Singles,
    left: _Side,
    right: _Side,
    decay: float,
) -> None:
    one, other = np.empty(RANK, np.float32), np.empty(RANK, np.float32)
    for row in rows:
        _pool(left, row, one)
        _pool(right, row, other)
        logit = logits[row]
        for k in range(RANK):
            logit += one[k] * other[k]
        residual = weights[row] * (labels[row] - 1 / (1 + math.exp(-logit)))
        pull = weights[row] * decay
        for k in range(RANK):
            one[k], other[k] = (
                residual * other[k] - pull * one[k],
                residual * one[k] - pull * other[k],
            )
        _step(left, row, one)
        _step(right, row, other)


@compiled
def _pool(side: _Side, row: int, pooled: Singles) -> None:
    offsets, codes, shares, vectors, _ = side
    pooled[:] = 0
    for at in range(offsets[row], offsets[row + 1]):
        code, share = np.uint32(codes[at]), shares[at]
        for k in range(RANK):
            pooled[k] += share * vectors[code, k]


@compiled
def _step(side: _Side, row: int, gradient: Singles) -> None:
    """Row-wise Adagrad, which keeps one sum of squared gradients for each ID."""
    offsets, codes, shares, vectors, squares = side
    square = np.float32(0)
    for k in range(RANK):
        square += gradient[k] * gradient[k] / np.float32(RANK)
    for at in range(offsets[row], offsets[row + 1]):
        code, share = np.uint32(codes[at]), shares[at]
        squares[code] += share * share * square
        length = np.float32(_RATE) * share / np.sqrt(squares[code])
        for k in range(RANK):
            vectors[code, k] += length * gradient[k]
