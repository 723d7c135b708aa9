"""An affinity: the low-rank product of two features' pooled vectors, as in matrix factorisation."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.id_space import MIN_HISTORY_LENGTH
from lofar_spark.estimator.joint.fitting.prediction import Prediction
from lofar_spark.estimator.joint.fitting.slope import score_test
from lofar_spark.estimator.joint.fitting.terms import RANK, SHARES, Term, frequent_codes
from lofar_spark.estimator.joint.screens.affinities import centred, principal_components
from lofar_spark.estimator.lists import PLACEHOLDER, PLACEHOLDER_CODE, IdLists, places_of
from lofar_spark.metrics import Ints, Singles

_MIN_PASSES, _MAX_PASSES = 2, 4
_PROMISING_Z, _MIN_RISE_OF_Z = 2.0, 1.03
"""After the first passes, another is made only if z is this high and the last raised it so much."""
_RATE, _DAMPING, _DECAY = 0.1, 0.3, 0.05
_COMPONENT_SCALE, _RANDOM_SCALE = 0.3, 0.03
"""All of these were chosen on the `score` rows of MovieLens-1M and of generated logs."""
_OWNERS_VARIANCE = 0.25
"""On KuaiRand, a user's ID leaves 6% of the variance of their likes, and a video's leaves 99%."""

_Side = tuple[Ints, np.ndarray, np.ndarray, Singles, Singles]
"""A term's offsets, marks and codes, then each ID's vector and its sum of squared gradients."""


def candidate_term(lists: IdLists, left_ids: Ints, fit_rows: int) -> tuple[Term, Ints]:
    """The right side of an affinity, and each of its IDs' code on the left, or -1.

    An ID that is rare here keeps a code of its own if the left side knows it.
    """
    coded, exploded = lists.coded, lists.coded.explode(np.arange(len(lists.offsets) - 1))
    left_codes = places_of(coded.ids, left_ids)
    known = np.flatnonzero(left_codes < len(left_ids))
    kept = np.union1d(frequent_codes(exploded, fit_rows), known)
    term, has_vector = Term.of(exploded, kept), np.isin(kept, known) & (kept != PLACEHOLDER_CODE)
    return term, np.append(np.where(has_vector, left_codes[kept], -1), -1)[: term.width]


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
    lists, scalar = pooled[rows], scalar.take(rows)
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
    curvature = float(before.fitted.derivatives[1][rows].mean())
    terms, vectors = (left, right), _start(left, right, left_codes, before)
    squares = [np.full(t.width, _DAMPING * curvature * t.mean_share**2, np.float32) for t in terms]
    scored = [term.between(training.fit_rows, term.rows) for term in terms]

    def attempt() -> tuple[float, Singles]:
        inputs = _products(
            scored[0].pooled(vectors[0]), scored[1].pooled(vectors[1]), training.fit_rows
        )
        return score_test(inputs, before)[0], inputs

    attempts = [attempt()]
    for done in range(1, _MAX_PASSES + 1):
        # The rows are copied in their new order, so that the pass does not wait for memory.
        order = random.permutation(rows)
        outcomes = before.logits[order], training.labels[order], training.weights[order]
        shuffled = zip((term.take(order) for term in terms), vectors, squares, strict=True)
        sides = [(t.offsets, t.marks, t.codes, own, sums) for t, own, sums in shuffled]
        _adagrad_pass(*outcomes, _DECAY * curvature, *sides)
        wanted = max(_PROMISING_Z, *(_MIN_RISE_OF_Z * z for z, _ in attempts))
        attempts.append(attempt())
        if done >= _MIN_PASSES and attempts[-1][0] < wanted:
            break
    return max(attempts, key=lambda found: found[0])[1]


def _start(
    left: Term, right: Term, left_codes: Ints, before: Prediction
) -> tuple[Singles, Singles]:
    """A history starts at its principal components, and a candidate at those of the same ID.

    That serves candidates too rare to learn from labels. One Newton step sets its length.
    """
    if left.mean_share > 1 / MIN_HISTORY_LENGTH:
        at_random = np.random.default_rng(0).normal(0, _RANDOM_SCALE, (left.width, RANK))
        return at_random.astype(np.float32), np.zeros((right.width, RANK), np.float32)
    residuals, curvatures = before.fitted.derivatives
    fitted = [term.between(0, len(residuals)) for term in (left, right)]
    vectors = np.float32(_COMPONENT_SCALE) * principal_components(fitted[0])
    vectors -= fitted[0].pooled(vectors).mean(axis=0, dtype=np.float64).astype(np.float32)
    alike = vectors[left_codes] * (left_codes >= 0)[:, None]
    products = np.einsum("ij,ij->i", fitted[0].pooled(vectors), fitted[1].pooled(alike))
    length = (products @ residuals) / (np.square(products) @ curvatures + 1e-30)
    return vectors, np.float32(length) * alike


def _products(left: Singles, right: Singles, fit_rows: int) -> Singles:
    """Both sides are centred, so that the product cannot stand in for one feature's own effects."""
    products = np.einsum("ij,ij->i", centred(left), centred(right))
    products = (products - products.mean()) / (products.std() + 1e-20)
    return np.concatenate([np.zeros(fit_rows, np.float32), products.astype(np.float32)])


@compiled
def _adagrad_pass(
    logits: Singles, labels: Singles, weights: Singles, decay: float, left: _Side, right: _Side
) -> None:
    one, other = np.empty(RANK, np.float32), np.empty(RANK, np.float32)
    for row in range(len(logits)):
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
    offsets, marks, codes, vectors, _ = side
    pooled[:] = 0
    for at in range(offsets[row], offsets[row + 1]):
        code, share = codes[at], SHARES[marks[at]]
        for k in range(RANK):
            pooled[k] += share * vectors[code, k]


@compiled
def _step(side: _Side, row: int, gradient: Singles) -> None:
    """Row-wise Adagrad, which keeps one sum of squared gradients for each ID."""
    offsets, marks, codes, vectors, squares = side
    square = np.float32(0)
    for k in range(RANK):
        square += gradient[k] * gradient[k] / np.float32(RANK)
    for at in range(offsets[row], offsets[row + 1]):
        code, share = codes[at], SHARES[marks[at]]
        squares[code] += share * share * square
        length = np.float32(_RATE) * share / np.sqrt(squares[code])
        for k in range(RANK):
            vectors[code, k] += length * gradient[k]
