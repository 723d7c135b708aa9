"""LO-FAR for one feature, from ID lists to held-out quality (the paper's stages 3 to 6)."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

import numpy as np

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.aggregate import aggregate
from lofar_spark.estimator.background import Background
from lofar_spark.estimator.background_k import LateRows, k_by_late_rows, k_by_leaving_out
from lofar_spark.estimator.background_rates import LearnedCounts, rates_with_background
from lofar_spark.estimator.counts import IdCounts, count_ids
from lofar_spark.estimator.fractional_k import k_for_fractions
from lofar_spark.estimator.learning_curve import rise_on_doubling, unseen_share
from lofar_spark.estimator.lists import CodedLists, Exploded, IdLists
from lofar_spark.estimator.neighbors import pooled_by_frequency, pooled_by_id
from lofar_spark.estimator.profile import profile
from lofar_spark.estimator.rates import backed_off_rates, choose_k
from lofar_spark.estimator.results import FeatureScore, LabelScore, has_signal
from lofar_spark.estimator.rows import Folds, Rows, Target
from lofar_spark.metrics import Floats, Ints, evaluate, ne_difference


@dataclass(frozen=True)
class _Estimate:
    """The rate of each code, with the counts behind it and those of the `fit` rows alone."""

    k: int
    rates: Floats
    totals: IdCounts
    fit: IdCounts


def score_feature(
    lists: IdLists,
    rows: Rows,
    targets: Mapping[str, Target] | Folds,
    settings: EstimatorSettings,
    background: Background | None = None,
) -> FeatureScore:
    """How well each label can be predicted from this feature alone. Labels share the explosion."""
    if settings.neighbors == "id" and lists.hashed:
        raise InputError("'neighbors: id' needs IDs that are signed 64-bit integers.")
    coded = lists.coded
    fit = coded.explode(rows.fit)
    background = background and background.in_order_of(coded.ids)
    described = profile(coded, fit, rows, None if background is None else background.occurs())
    if isinstance(targets, Folds):
        scores = _score_out_of_fold(coded, targets, settings, background)
        return FeatureScore(described, scores, len(coded.ids) - 1)

    held_out, scores = coded.explode(rows.score), {}
    for label, target in targets.items():
        labels, more = target.fit_labels, background.of(label) if background else None
        if more is None and _is_plain(fit, target):
            counts = count_ids(fit, labels, target.fit_weights)
            found = _from_sample(coded.ids, counts, fit, labels, settings)
        else:
            chosen = settings
            if background and more and rows.is_late is not None and settings.k == "auto":
                late_lists = coded.explode(rows.fit[rows.is_late])
                late = LateRows(rows.is_late, late_lists, background.early(label))
                k = k_by_late_rows(fit, late, target, settings)
                chosen = settings.model_copy(update={"k": k or "auto"})
            found = _with_background(coded.ids, more, fit, labels, target, chosen)
        predictions = aggregate(found.rates, held_out, settings.aggregate)
        scores[label] = _label_score(predictions, target, found.k, found, fit, labels)
    return FeatureScore(described, scores, len(coded.ids) - 1)


def _score_out_of_fold(
    coded: CodedLists, folds: Folds, settings: EstimatorSettings, background: Background | None
) -> dict[str, LabelScore]:
    """A fold's rates come from the counts of all training rows, less its own."""
    training, count, scores = coded.explode(folds.rows), len(folds.bounds) - 1, {}
    for label, target in folds.targets.items():
        labels, weights = target.fit_labels, target.fit_weights
        totals, predictions, ks = count_ids(training, labels, weights), [], []
        for index, (start, stop) in enumerate(pairwise(folds.bounds.tolist())):
            fold, own, others = training.between(start, stop), slice(start, stop), labels.copy()
            others[own] = -1
            more = background.outside_fold(label, index, count) if background else None
            if more is None and _is_plain(training, target):
                counts = count_ids(fold, labels[own], None if weights is None else weights[own])
                found = _from_sample(coded.ids, totals - counts, training, others, settings)
            else:
                found = _with_background(coded.ids, more, training, others, target, settings)
            predictions.append(aggregate(found.rates, fold, settings.aggregate))
            ks.append(found.k)
        # The folds learn from equally many rows, so the last one's counts stand for all.
        k = median_low(ks)
        scores[label] = _label_score(
            np.concatenate(predictions), target, k, found, training, others
        )
    return scores


def _is_whole(lists: Exploded, target: Target) -> bool:
    """Whether each occurrence counts once, for a label of 0 or 1."""
    return lists.weights is None and target.fractions is None


def _is_plain(lists: Exploded, target: Target) -> bool:
    """Whether the paper's estimator applies as it stands."""
    return _is_whole(lists, target) and target.sampling_weights is None


def _from_sample(
    ids: Ints, counts: IdCounts, fit: Exploded, labels: Ints, settings: EstimatorSettings
) -> _Estimate:
    k = choose_k(counts, fit.tally, labels) if settings.k == "auto" else settings.k
    by_id = settings.neighbors == "id"
    pooled = pooled_by_id(counts, ids, k) if by_id else pooled_by_frequency(counts, k)
    return _Estimate(k, backed_off_rates(counts, pooled, k, counts.prior), counts, counts)


def _with_background(
    ids: Ints,
    background: IdCounts | None,
    fit: Exploded,
    labels: Ints,
    target: Target,
    settings: EstimatorSettings,
) -> _Estimate:
    counts = LearnedCounts.of(fit, labels, target, background)
    if settings.k != "auto":
        k = settings.k
    elif _is_whole(fit, target):
        k = k_by_leaving_out(counts, fit.tally, labels)
    else:
        k = k_for_fractions(counts, fit, labels, target)
    rates = rates_with_background(ids, counts, k, by_id=settings.neighbors == "id")
    return _Estimate(k, rates, counts.totals, counts.sampled)


def _label_score(
    predictions: Floats, target: Target, k: int, found: _Estimate, lists: Exploded, fit_labels: Ints
) -> LabelScore:
    outcomes = target.outcomes
    if len(outcomes.positive) < len(predictions):
        predictions = predictions.compress(target.scored)
    losses = outcomes.losses(predictions)
    gain, error = ne_difference(target.reference_losses, losses, outcomes)
    error, rise = float(np.hypot(error, target.weight_error)), 0.0
    if has_signal(gain, error) and _is_whole(lists, target):
        mean_length = int(found.fit.n.sum()) / np.count_nonzero(fit_labels >= 0)
        fit = found.fit
        if fit is found.totals and target.fit_weights is not None:
            fit = IdCounts.plain(fit.n, fit.p)
        rise = rise_on_doubling(found.totals, fit, float(gain * outcomes.entropy / mean_length))
    return LabelScore(
        score=gain,
        ne_se=error,
        k=k,
        quality=evaluate(predictions, outcomes, losses),
        weight_error=target.weight_error,
        unseen_share=unseen_share(found.totals, found.fit),
        rise_on_doubling=rise,
        segments=tuple(own.gain(target.reference_losses - losses) for own in target.segments),
    )
