"""LO-FAR for one feature, from ID lists to held-out quality (the paper's stages 3 to 6)."""

from collections.abc import Mapping
from itertools import pairwise
from statistics import median_low

import numpy as np

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.aggregate import aggregate
from lofar_spark.estimator.counts import IdCounts, count_ids
from lofar_spark.estimator.lists import CodedLists, Exploded, IdLists, encode
from lofar_spark.estimator.neighbors import pooled_by_frequency, pooled_by_id
from lofar_spark.estimator.profile import profile
from lofar_spark.estimator.rates import backed_off_rates, choose_k
from lofar_spark.estimator.results import FeatureScore, LabelScore
from lofar_spark.estimator.rows import Folds, Rows, Target
from lofar_spark.metrics import Floats, Ints, evaluate, ne_difference


def score_feature(
    lists: IdLists, rows: Rows, targets: Mapping[str, Target] | Folds, settings: EstimatorSettings
) -> FeatureScore:
    """How well each label can be predicted from this feature alone. Labels share the explosion."""
    if settings.neighbors == "id" and lists.hashed:
        raise InputError("'neighbors: id' needs IDs that are signed 64-bit integers.")
    coded = encode(lists)
    fit = coded.explode(rows.fit)
    if isinstance(targets, Folds):
        return FeatureScore(profile(coded, fit, rows), _score_out_of_fold(coded, targets, settings))

    held_out, scores = coded.explode(rows.score), {}
    for label, target in targets.items():
        counts = count_ids(fit, target.fit_labels, target.fit_weights)
        k, rates = _rates(coded.ids, counts, fit, target.fit_labels, settings)
        scores[label] = _judged(aggregate(rates, held_out, settings.aggregate), target, k)
    return FeatureScore(profile(coded, fit, rows), scores)


def _score_out_of_fold(
    coded: CodedLists, folds: Folds, settings: EstimatorSettings
) -> dict[str, LabelScore]:
    """A fold's rates come from the counts of all training rows, less its own."""
    training, scores = coded.explode(folds.rows), {}
    for label, target in folds.targets.items():
        labels, weights = target.fit_labels, target.fit_weights
        totals, predictions, ks = count_ids(training, labels, weights), [], []
        for start, stop in pairwise(folds.bounds.tolist()):
            fold, own, others = training.between(start, stop), slice(start, stop), labels.copy()
            others[own] = -1
            counts = count_ids(fold, labels[own], None if weights is None else weights[own])
            k, rates = _rates(coded.ids, totals - counts, training, others, settings)
            predictions.append(aggregate(rates, fold, settings.aggregate))
            ks.append(k)
        scores[label] = _judged(np.concatenate(predictions), target, median_low(ks))
    return scores


def _rates(
    ids: Ints, counts: IdCounts, fit: Exploded, labels: Ints, settings: EstimatorSettings
) -> tuple[int, Floats]:
    k = choose_k(counts, fit.tally, labels) if settings.k == "auto" else settings.k
    by_id = settings.neighbors == "id"
    pooled = pooled_by_id(counts, ids, k) if by_id else pooled_by_frequency(counts, k)
    return k, backed_off_rates(counts, pooled, k, counts.prior)


def _judged(predictions: Floats, target: Target, k: int) -> LabelScore:
    predictions, outcomes = predictions.compress(target.scored), target.outcomes
    gain, error = ne_difference(target.reference_losses, outcomes.losses(predictions), outcomes)
    return LabelScore(score=gain, ne_se=error, k=k, quality=evaluate(predictions, outcomes))
