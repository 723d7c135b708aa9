"""The screen for affinities: whose residuals follow a history's principal components."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.fitting.terms import RANK, Arrays, Term
from lofar_spark.estimator.joint.screens.subsample import CELL_RIDGE
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, IdLists
from lofar_spark.metrics import Ints, Singles

_POWER_ITERATIONS = 4


def principal_components(history: Term) -> Singles:
    """[IDs, RANK], by subspace iteration. Pooled over a list, they are white.

    They need no label. They come from the IDs that lists hold together, so IDs that resemble each
    other get close vectors.
    """
    masses = history.masses()
    # As in correspondence analysis, but damped, or a few rare IDs would make each component.
    scales = (1 / (masses + masses[masses > 0].mean())).astype(np.float32)[:, None]
    vectors = np.random.default_rng(0).normal(size=(history.width, RANK)).astype(np.float32)
    pooled = centred(history.pooled(vectors))
    for _ in range(_POWER_ITERATIONS):
        vectors = scales * history.sums_by_id(pooled)
        pooled = centred(history.pooled(vectors))
        variances, axes = np.linalg.eigh(pooled.T.astype(np.float64) @ pooled / len(pooled))
        deviations = np.sqrt(variances.clip(1e-6 * variances[-1] + 1e-30))
        whitening = (axes / deviations).astype(np.float32)
        vectors, pooled = vectors @ whitening, pooled @ whitening
    return vectors


def centred(values: Singles) -> Singles:
    return np.asarray(values - values.mean(axis=0, dtype=np.float64).astype(np.float32))


def weighted_components(history: Term, ids: Ints, residuals: Singles) -> Arrays:
    """Each row's residual times its pooled components, and the `ids` in order, with their own."""
    vectors = principal_components(history)
    pooled, order = history.pooled(vectors), np.argsort(ids[: history.width])
    return {
        "weighted": centred(residuals[:, None] * centred(pooled)).ravel(),
        "ids": ids[order],
        "vectors": (vectors - pooled.mean(axis=0))[order].ravel(),
    }


def rows_by_id(candidate: IdLists) -> tuple[Ints, Ints]:
    """The occurrences in order of their IDs: those IDs, and their rows."""
    coded = candidate.coded
    lists, by_id = coded.explode(np.arange(len(coded.offsets) - 1)), np.argsort(coded.ids)
    keys = np.argsort(by_id)[lists.codes] << 32 | lists.rows
    keys = np.sort(keys[lists.codes != PLACEHOLDER_CODE])
    return coded.ids[by_id][keys >> 32], keys.astype(np.int32)


def affinity_score(history: Arrays, ids: Ints, rows: Ints) -> float:
    """The larger z-score of two tests of each ID's sum of weighted components.

    One is for overdispersion, and needs IDs that repeat. The other asks whether the sum points
    along the vector that the ID has in the histories, and so works for IDs that occur once.
    """
    weighted, vectors = (history[name].reshape(-1, RANK) for name in ("weighted", "vectors"))
    return max(_scores(weighted, history["ids"], vectors, ids, rows))


@compiled
def _scores(
    weighted: Singles, known: Ints, vectors: Singles, ids: Ints, rows: Ints
) -> tuple[float, float]:
    sums, squares = np.zeros(RANK, np.float32), np.zeros(RANK, np.float32)
    excess = variance = along = along_variance = 0.0
    start = place = 0
    for at in range(len(ids)):
        while place < len(known) and known[place] < ids[at]:
            place += 1
        row, is_known, product = rows[at], place < len(known) and known[place] == ids[at], 0.0
        for k in range(RANK):
            sums[k] += weighted[row, k]
            squares[k] += weighted[row, k] ** 2
            product += weighted[row, k] * vectors[place, k] if is_known else 0.0
        along, along_variance = along + product, along_variance + product**2
        if at + 1 == len(ids) or ids[at + 1] != ids[at]:
            weight, pairs = 1 / (squares.mean() + CELL_RIDGE), 1 - 1 / (at + 1 - start)
            for k in range(RANK):
                excess += weight * (sums[k] ** 2 - squares[k])
                variance += 2 * pairs * (weight * squares[k]) ** 2
            sums[:], squares[:], start = 0, 0, at + 1
    return excess / math.sqrt(variance + 1e-6), abs(along) / math.sqrt(along_variance + 1e-30)
